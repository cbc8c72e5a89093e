"""Artefacts that PSNR does not reveal, on simulated flat patches with the profile's own noise model."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.frames.frame import RawFrame
from edgedenoise_runtime.physics import bayer, simulation
from edgedenoise_runtime.sensor import Sensor

from . import flat_fields
from .flat_fields import INTERIOR, MARGIN, SIZE, compute_rms
from .methods import Method

GAINS_DB = (0, 15, 32, 45, 60, 63)
# The spacing is odd, so that defective pixels fall on every position of a block.
DEFECT_POSITIONS = np.s_[MARGIN:-MARGIN:31, MARGIN:-MARGIN:31]
GREEN_IMBALANCE = 0.02
# Maps a noisy mosaic in 0..1 to float32 sRGB in 0..255.
Render = Callable[[Array], Array]


@dataclass(frozen=True)
class Artefacts:
    """The field names are the JSON keys of `eval`, and docs/benchmarks.md defines them."""

    gain_db: int
    shift: float
    pattern: float
    border_ratio: float
    stuck_pixels: float
    row_noise_left: float
    maze: float
    most_shifted: str
    most_patterned: str


def _measure_defect_residual(render: Render, noisy: Array) -> float:
    """Return the RMS change of the output at hot and dead pixels that are injected into the mosaic `noisy`."""
    defective = noisy.copy()
    defective[DEFECT_POSITIONS] = np.indices(noisy[DEFECT_POSITIONS].shape).sum(axis=0) // 2 % 2
    return compute_rms((render(defective) - render(noisy))[DEFECT_POSITIONS])


def _measure_row_noise(render: Render, noisy: Array, row_offsets: Array) -> float:
    """Return the RMS change of the output's row means when `row_offsets` are added to the mosaic `noisy`."""
    return compute_rms((render(noisy + row_offsets) - render(noisy))[INTERIOR].mean(axis=1))


def _add_green_imbalance(mosaic: Array, sensor: Sensor) -> Array:
    imbalanced = mosaic.copy()
    planes = zip(bayer.split_planes(imbalanced), sensor.bayer, strict=True)
    first_green, second_green = (plane for plane, letter in planes if letter == "G")
    first_green *= 1 + GREEN_IMBALANCE / 2
    second_green *= 1 - GREEN_IMBALANCE / 2
    return imbalanced


def measure_artefacts(method: Method, demosaic: Method, sensor: Sensor, gain_db: int) -> Artefacts:
    """Measure `method` at `gain_db`. Residual row noise is relative to `demosaic`, which does not denoise."""
    sensor = simulation.create_simulated_sensor(sensor)

    def add_noise(mosaic: Array, seed: int = 0) -> Array:
        return flat_fields.add_centred_noise(mosaic, sensor, gain_db, seed)

    def create_render(denoise: Method) -> Render:
        return lambda noisy: denoise(RawFrame(simulation.digitize(noisy, sensor), sensor), gain_db).astype(np.float32)

    render = create_render(method)
    errors = flat_fields.measure_flat_fields(lambda mosaic, seed: render(add_noise(mosaic, seed)), sensor)
    shadow, gray = (flat_fields.create_flat_mosaic(flat_fields.decode_gray(code), sensor) for code in (64, 128))
    read_sigma = simulation.get_noise_model(sensor).compute_variance(0.0, gain_db) ** 0.5
    row_offsets = np.random.default_rng(1).normal(0, read_sigma / 2, (SIZE, 1))
    row_noise, demosaic_row_noise = (
        _measure_row_noise(create_render(denoise), add_noise(shadow), row_offsets) for denoise in (method, demosaic)
    )
    return Artefacts(
        gain_db=gain_db,
        shift=errors.colour_bias,
        pattern=errors.block_artefact,
        border_ratio=errors.border_ratio,
        stuck_pixels=_measure_defect_residual(render, add_noise(gray)),
        row_noise_left=row_noise / max(demosaic_row_noise, 1e-9),
        maze=flat_fields.compute_block_artefact(render(add_noise(_add_green_imbalance(gray, sensor)))),
        most_shifted=errors.colour_bias_patch,
        most_patterned=errors.block_artefact_patch,
    )
