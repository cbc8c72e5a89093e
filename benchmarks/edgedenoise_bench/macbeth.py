"""The Macbeth chart's reference colours and the CIEDE2000 colour difference, both from colour-science."""

import functools
import warnings
from types import ModuleType

import numpy as np

from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.errors import import_optional

CHART_NAME = "ColorChecker24 - After November 2014"


@functools.cache
def _import_colour_science() -> ModuleType:
    with warnings.catch_warnings(), np.printoptions():  # The import changes the warning filters and print options.
        warnings.simplefilter("ignore")
        return import_optional("colour", "bench")


def get_patch_names() -> list[str]:
    return list(_import_colour_science().CCS_COLOURCHECKERS[CHART_NAME].data)


def get_linear_srgb() -> Array:
    """Return the (24, 3) patches, row by row from dark skin. Cyan is out of gamut, so its red is negative."""
    colour_science = _import_colour_science()
    chart = colour_science.CCS_COLOURCHECKERS[CHART_NAME]
    xyz = colour_science.xyY_to_XYZ(list(chart.data.values()))
    return np.asarray(colour_science.XYZ_to_sRGB(xyz, chart.illuminant, "Bradford", apply_cctf_encoding=False))


def compute_ciede2000(first: Array, second: Array) -> Array:
    """Return the CIEDE2000 difference between `first` and `second`, both (..., 3) linear sRGB."""
    colour_science = _import_colour_science()
    labs = (
        colour_science.XYZ_to_Lab(colour_science.sRGB_to_XYZ(rgb, apply_cctf_decoding=False)) for rgb in (first, second)
    )
    return np.asarray(colour_science.delta_E(*labs, method="CIE 2000"))
