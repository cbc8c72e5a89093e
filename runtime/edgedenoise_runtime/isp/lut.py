"""Lookup tables (LUTs): applying them to images and mosaics, and decoding a network's output."""

from collections.abc import Sequence

import cv2
import numpy as np

from ..arrays import Array
from ..contract import Contract
from ..physics import bayer, colour

UINT16_MAX = 65535
# OpenCV 4, which boards ship, has LUTs for 8-bit input only.
_HAS_16_BIT_LUTS = int(cv2.__version__.partition(".")[0]) >= 5


def apply_lut(values: Array, lut: Array, out: Array | None = None) -> Array:
    """Look up the uint8 or uint16 `values` in `lut`, which has an entry for every value of their type."""
    if values.dtype == np.uint8 or _HAS_16_BIT_LUTS:
        return cv2.LUT(values, lut, out)
    return lut.take(values, out=out, mode="clip")


def apply_cfa_luts(mosaic: Array, luts: Sequence[Array], out: Array | None = None) -> Array:
    """Apply one LUT to a whole `mosaic`, or four LUTs to the positions of its 2x2 pattern."""
    if len(luts) == 1:
        return apply_lut(mosaic, luts[0], out)
    out = np.empty(mosaic.shape, luts[0].dtype) if out is None else out
    for target, plane, lut in zip(bayer.split_planes(out), bayer.split_planes(mosaic), luts, strict=True):
        if plane.size:
            target[...] = apply_lut(np.ascontiguousarray(plane), lut)
    return out


def quantize_to_uint16(signal: Array) -> Array:
    return np.asarray(np.rint(signal.clip(0, 1) * UINT16_MAX), np.uint16)


def decode_output(contract: Contract, codes: Array) -> Array:
    """Convert a network's output to linear uint16 values."""
    values = contract.output.dequantize(codes)
    return quantize_to_uint16(colour.decode_sqrt(values) if contract.curve == "sqrt" else colour.decode_srgb(values))


def build_output_lut(contract: Contract) -> Array:
    """Return `decode_output` for an 8-bit network as a LUT, indexed by the output's byte."""
    return decode_output(contract, np.arange(256, dtype=np.uint8).view(contract.output.dtype))
