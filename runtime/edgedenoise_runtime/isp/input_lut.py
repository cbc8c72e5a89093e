"""The input LUT: black level, white level, gain, the input curve and quantization in one lookup."""

import functools

import numpy as np

from ..arrays import Array
from ..contract import Contract, TensorSpec
from ..physics import bayer, colour
from . import digital_gain, lut, reference
from .parameters import IspParameters


@functools.lru_cache(maxsize=32)
def _build_lut(
    black_level: float,
    white_level: float,
    gain: float,
    level_count: int,
    encoding: tuple[str, TensorSpec] | None,
    black_floor: float,
) -> Array:
    # Auto exposure changes the gain on every frame, so evaluate only the levels that do not clip.
    clipping_level = int(black_level + (white_level - black_level) / max(gain, 1)) + 1
    levels = np.arange(min(clipping_level + 1, level_count))
    signal = reference.compute_input_signal(levels, black_level, white_level, gain, black_floor)
    entries = encoding[1].quantize(colour.INPUT_CURVES[encoding[0]](signal)) if encoding else None
    return np.pad(
        lut.quantize_to_uint16(signal) if entries is None else entries, (0, level_count - len(levels)), "edge"
    )


def build_input_luts(parameters: IspParameters, dtype: np.dtype[np.generic], contract: Contract | None) -> list[Array]:
    """Return the LUTs from samples of type `dtype` to the input of `contract`, or without one to linear uint16.

    There is one LUT for each position of the BGGR pattern, or a single LUT if the positions do not differ.
    """
    sensor, encoding = parameters.sensor, (contract.input_curve, contract.input) if contract else None
    black_floor = digital_gain.get_black_floor(contract) if contract else 0.0
    blue_row, blue_column = bayer.get_blue_offset(sensor.bayer)
    settings = [
        (sensor.black_levels[(row ^ blue_row) * 2 + (column ^ blue_column)], parameters.input_gains[channel])
        for (row, column), channel in zip(bayer.PHASES, bayer.get_channel_indices("BGGR"), strict=True)
    ]
    return [
        _build_lut(black_level, sensor.effective_white_level, gain, 256**dtype.itemsize, encoding, black_floor)
        for black_level, gain in (settings if len(set(settings)) > 1 else settings[:1])
    ]


@functools.lru_cache(maxsize=4)
def build_srgb_input_lut(dtype: np.dtype[np.unsignedinteger], spec: TensorSpec) -> Array:
    """Return the LUT from an sRGB image of type `dtype` to an sRGB model's input."""
    white = np.iinfo(dtype).max
    return spec.quantize(np.arange(white + 1) / white)
