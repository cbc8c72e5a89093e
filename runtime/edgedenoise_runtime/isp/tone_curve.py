"""The tone curve. It acts on each channel alone, so it is part of the gamma LUT and costs nothing for a pixel."""

import functools

import numpy as np

from ..arrays import Array
from ..physics import colour
from .lut import UINT16_MAX
from .parameters import ToneCurve

# The slope of "lift-shadows" at black, in linear light. Its slope at white is the reciprocal.
SHADOW_GAIN = 3.0


def encode_with_tone_curve(linear_srgb: Array, curve: ToneCurve | None) -> Array:
    """Convert `linear_srgb` in 0..1 to encoded sRGB, with `curve`.

    A tuple holds the encoded outputs for evenly spaced encoded inputs from 0 to 1.
    """
    if isinstance(curve, str):
        linear_srgb = SHADOW_GAIN * linear_srgb / (1 + (SHADOW_GAIN - 1) * linear_srgb)
    srgb = colour.encode_srgb(linear_srgb)
    return np.asarray(np.interp(srgb, np.linspace(0, 1, len(curve)), curve) if isinstance(curve, tuple) else srgb)


@functools.lru_cache(maxsize=16)
def build_gamma_lut(dtype: type[np.uint8] | type[np.uint16], white: int, curve: ToneCurve | None = None) -> Array:
    """Return a LUT from linear uint16 values, with full scale at `white`, to encoded sRGB of type `dtype`."""
    srgb = encode_with_tone_curve(np.arange(white + 1) / white, curve)
    return np.pad(np.rint(srgb * np.iinfo(dtype).max).astype(dtype), (0, UINT16_MAX - white), "edge")
