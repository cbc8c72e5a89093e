"""The ISP in floating point, one formula for each stage. The LUT path and the C kit are tested against it.

It is built from the formulas in `physics`, which training differentiates.
"""

import math

import numpy as np

from ..arrays import Array
from ..physics import bayer, colour
from . import lens_shading, tone_curve
from .parameters import IspParameters


def compute_input_signal(
    levels: Array, black_level: float, white_level: float, gain: float, black_floor: float = 0.0
) -> Array:
    """Convert code values to the float64 signal before the input curve. Values above `white_level` are white.

    `black_floor` is from `digital_gain.get_black_floor`. It needs a pedestal: level 0 also holds clipped samples.
    """
    offsets = levels.astype(np.float64) - black_level
    if black_floor and black_level >= 1 and gain > 1:
        is_black = levels == math.floor(black_level + 0.5)
        offsets[is_black] = np.maximum(offsets[is_black], black_floor * (gain - 1) / gain)
    return np.asarray(np.minimum(offsets / (white_level - black_level), 1) * gain)


def preprocess_mosaic(mosaic: Array, parameters: IspParameters, input_curve: str, black_floor: float = 0.0) -> Array:
    """Convert a (height, width) mosaic without defects to the network's input values, in 0..1."""
    sensor, signal = parameters.sensor, np.empty(mosaic.shape)
    planes = zip(bayer.split_planes(signal), bayer.split_planes(mosaic), strict=True)
    for (target, levels), black_level, channel in zip(
        planes, sensor.black_levels, bayer.get_channel_indices(sensor.bayer), strict=True
    ):
        gain = parameters.input_gains[channel]
        target[...] = compute_input_signal(levels, black_level, sensor.effective_white_level, gain, black_floor)
    return np.asarray(colour.INPUT_CURVES[input_curve](signal))


def render_linear(camera_rgb: Array, parameters: IspParameters) -> Array:
    """Convert the network's linear (height, width, 3) output to linear sRGB in 0..1."""
    gains = parameters.compute_channel_gains()
    if parameters.lens_shading:
        height, width = camera_rgb.shape[:2]
        positions = np.arange(height)[:, None], np.arange(width)
        gains = gains * lens_shading.interpolate_gains(parameters.lens_shading, *positions, height, width)
    balanced = colour.apply_white_balance(camera_rgb, gains).transpose(2, 0, 1)
    return np.asarray(colour.apply_matrix(balanced, parameters.compute_colour_matrix()).transpose(1, 2, 0).clip(0, 1))


def render_srgb(camera_rgb: Array, parameters: IspParameters) -> Array:
    """Convert the network's linear (height, width, 3) output to encoded sRGB in 0..1."""
    return tone_curve.encode_with_tone_curve(render_linear(camera_rgb, parameters), parameters.tone_curve)


def compute_raw_levels(signal: Array, position: int, parameters: IspParameters) -> Array:
    """Convert the network's linear output at one CFA `position` to LSB-aligned code values, before rounding."""
    black_levels, white_level = parameters.compute_raw_levels()
    gain = parameters.compute_camera_gains()[bayer.get_channel_indices(parameters.sensor.bayer)[position]]
    return np.asarray(black_levels[position] + (signal * gain).clip(0, 1) * (white_level - black_levels[position]))


def render_raw(camera_rgb: Array, parameters: IspParameters) -> Array:
    """Convert the network's linear (height, width, 3) output to a mosaic of LSB-aligned code values."""
    mosaic = bayer.mosaic(camera_rgb.astype(np.float64), parameters.sensor.bayer)
    for position, plane in enumerate(bayer.split_planes(mosaic)):
        plane[...] = compute_raw_levels(plane, position, parameters)
    return np.asarray(mosaic)
