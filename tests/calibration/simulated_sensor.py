"""A simulated 12-bit BGGR sensor with known constants. It shares no code with the product's noise model."""

import numpy as np

from edgedenoise_bench import macbeth

NOISE = {"nsat": 7000, "ct1n": 4e-4, "ct2n": 1.1e-3, "prnu": 0.012}
SHAPE = (192, 256)
BLACK_LEVEL = 240
CHART_CORNERS = "--corners 20,20,220,20,220,140,20,140"


def simulate_frame(signal, analog_gain=1, digital_gain=1, black_level=BLACK_LEVEL, shape=SHAPE, seed=0):
    """Return the levels for `signal`, a fraction of full scale after both gains."""
    rng = np.random.default_rng([seed, analog_gain, digital_gain, int(1e4 * np.mean(signal))])
    sensitivity = 1 + NOISE["prnu"] * np.random.default_rng(99).normal(size=shape)
    electrons = rng.poisson(signal * sensitivity * NOISE["nsat"] / analog_gain / digital_gain)
    amplified = (electrons / NOISE["nsat"] + rng.normal(0, NOISE["ct1n"], shape)) * analog_gain
    levels = black_level + (amplified + rng.normal(0, NOISE["ct2n"], shape)) * digital_gain * (4095 - black_level)
    return np.rint(levels).clip(0, 4095).astype(np.uint16)


def create_mosaic(camera_rgb):
    mosaic = camera_rgb[..., 1].copy()
    mosaic[::2, ::2], mosaic[1::2, 1::2] = camera_rgb[::2, ::2, 2], camera_rgb[1::2, 1::2, 0]
    return mosaic


def compute_lens_response(shape=SHAPE, centre=(0, 0)):
    """Return the (height, width, 3) cos^4 falloff: to 50% at the corners in green, 42% in red and 55% in blue."""
    rows, columns = np.meshgrid(*(np.arange(size) - (size - 1) / 2 for size in shape), indexing="ij")
    squared_radius = ((rows - centre[0]) ** 2 + (columns - centre[1]) ** 2) / (rows**2 + columns**2).max()
    return (1 + (np.array([0.42, 0.5, 0.55]) ** -0.5 - 1) * squared_radius[..., None]) ** -2


def simulate_chart(ccm, gains, has_shading=False):
    """Return a chart at CHART_CORNERS, as the sensor with `ccm` sees it under the illuminant that needs `gains`."""
    patches = (macbeth.get_linear_srgb() @ np.linalg.inv(ccm).T / gains * 0.6).reshape(4, 6, 3)
    scene = patches.repeat(40, 0).repeat(40, 1) * (compute_lens_response((160, 240)) if has_shading else 1)
    return simulate_frame(create_mosaic(scene), shape=(160, 240))
