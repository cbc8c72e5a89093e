"""The fused LUT path against the float reference, and the reference against hand-computed values."""

import dataclasses

import numpy as np
import pytest

from edgedenoise import Sensor
from edgedenoise_runtime.isp import reference, render
from edgedenoise_runtime.isp.linear_image import SQUARED_WHITE, LinearImage
from edgedenoise_runtime.isp.parameters import IspParameters
from edgedenoise_runtime.physics import bayer
from support import ORDERS, decode_srgb8

HEIGHT, WIDTH = 42, 50
RNG = np.random.default_rng(0)
CODES = RNG.integers(0, 256, (48, 56, 3), np.uint8)
DEFAULT_PARAMETERS = IspParameters.from_sensor(Sensor.load("os04a10", bits=12))
STAGES = {
    "default": {},
    "attenuation": {"digital_gain": 0.3},
    "split gain": {"digital_gain": 12, "input_gains": (4, 4, 4)},
    "large output gain": {"digital_gain": 1000},
    "saturation": {"saturation": 0.8, "highlight_gain": 1.1},
    "lens shading": {"lens_shading": tuple(tuple(map(tuple, row)) for row in RNG.uniform(0.8, 4, (5, 7, 3)).tolist())},
    "gains below 1": {"white_balance_gains": (0.4, 0.6, 1.2), "lens_shading": (((3, 3, 3), (1, 2, 1)),) * 2},
    "built-in curve": {"tone_curve": "lift-shadows"},
    "steep curve": {"tone_curve": tuple(np.linspace(0, 1, 33) ** 0.4)},
    "monochrome": {"monochrome": True},
}
STAGES["all"] = STAGES["split gain"] | STAGES["saturation"] | STAGES["lens shading"] | STAGES["built-in curve"]


@pytest.fixture(autouse=True)
def _use_small_strips(monkeypatch):
    monkeypatch.setattr(render, "STRIP_PIXELS", 8 * WIDTH)


def create_image(layout, order="BGGR"):
    """Return CODES as a `LinearImage` in one of the layouts that models output, and as float camera RGB."""
    top, left = divmod(order.index("B"), 2)
    squares = np.rint(np.linspace(0, 1, 256) ** 2 * 65535).astype(np.uint16)
    pixels, cell, lut, white = {
        "squared": (CODES, 4, squares, SQUARED_WHITE),
        "lut": (CODES, 2, squares, 65535),
        "uint16": (squares[CODES], 1, None, 65535),
    }[layout]
    cells = np.ascontiguousarray(bayer.space_to_depth(pixels[None], cell)[0])
    camera_rgb = (CODES / 255) ** 2 if layout == "squared" else squares[CODES] / 65535
    return LinearImage(cells, HEIGHT, WIDTH, cell, lut, top, left, white), camera_rgb[top:, left:][:HEIGHT, :WIDTH]


@pytest.mark.parametrize("layout", ["squared", "lut", "uint16"])
@pytest.mark.parametrize("stage", STAGES)
def test_colour_outputs_match_the_reference_within_one_code_value(stage, layout):
    parameters = dataclasses.replace(DEFAULT_PARAMETERS, **STAGES[stage])
    (image, camera_rgb), renderer = create_image(layout, "RGGB"), render.Renderer(2)
    expected = 255 * reference.render_srgb(camera_rgb, parameters)
    assert np.abs(renderer.render_image(image, parameters) - expected).max() <= 1
    assert np.abs(renderer.render_image(image, parameters, "srgb16") / 257 - expected).max() <= 1
    linear_error = renderer.render_image(image, parameters, "linear") - reference.render_linear(camera_rgb, parameters)
    assert np.abs(linear_error).max() < 5e-4
    expected_luma = 16 + 219 / 255 * expected @ (0.2126, 0.7152, 0.0722)
    assert np.abs(renderer.render_image(image, parameters, "nv12")[:HEIGHT] - np.rint(expected_luma)).max() <= 1


@pytest.mark.parametrize("layout", ["squared", "lut", "uint16"])
@pytest.mark.parametrize("order", ORDERS)
def test_raw_output_matches_the_reference(order, layout):
    sensor = Sensor(bayer=order, bits=10, black_level=(60, 62, 64, 66))
    parameters = IspParameters(sensor, digital_gain=3, input_gains=(2, 2, 2), raw_bits=14)
    image, camera_rgb = create_image(layout, order)
    actual = render.Renderer().render_image(image, parameters, "raw")
    assert np.abs(actual - reference.render_raw(camera_rgb, parameters)).max() <= 0.501


@pytest.mark.parametrize("cell", [1, 4])
def test_mosaic_image_is_demosaiced_without_seams_between_strips(cell):
    mosaic = CODES[..., :1].astype(np.uint16) * 257
    image = LinearImage(np.ascontiguousarray(bayer.space_to_depth(mosaic[None], cell)[0]), HEIGHT, WIDTH, cell, top=1)
    strips = [image.decode_rows(start, min(start + 8, HEIGHT)) for start in range(0, HEIGHT, 8)]
    assert (np.vstack(strips) == bayer.demosaic(mosaic[..., 0])[1 : HEIGHT + 1, :WIDTH]).all()


def test_reference_applies_the_stages_in_order():
    parameters = IspParameters(
        DEFAULT_PARAMETERS.sensor,
        digital_gain=4,
        input_gains=(2, 2, 2),
        lens_shading=(((1, 1, 1), (3, 2, 1)),) * 2,
        white_balance_gains=(2, 1, 1.5),
        ccm=((1.5, -0.5, 0), (0, 1, 0), (0, 0.5, 0.5)),
        tone_curve=(0, 0.5),
    )
    camera_rgb = np.full((2, 3, 3), 0.1)
    # After the gains and the clip, the columns are (0.4, 0.2, 0.3), (0.8, 0.3, 0.3) and (1, 0.4, 0.3).
    expected = [[0.5, 0.2, 0.25], [1, 0.3, 0.3], [1, 0.4, 0.35]]
    np.testing.assert_allclose(reference.render_linear(camera_rgb, parameters)[0], expected)
    np.testing.assert_allclose(decode_srgb8(510 * reference.render_srgb(camera_rgb, parameters))[0], expected, 1e-5)
