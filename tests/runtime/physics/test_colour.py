import colour as colour_science
import numpy as np
import pytest
import torch

from edgedenoise import Sensor
from edgedenoise_runtime.physics import colour
from support import THESIS_MATRIX


@pytest.mark.parametrize("convert_array", [np.asarray, torch.from_numpy])
def test_srgb_curve_matches_colour_science(convert_array):
    values = np.linspace(0, 1, 2001)
    encoded, decoded = colour.encode_srgb(convert_array(values)), colour.decode_srgb(convert_array(values))
    np.testing.assert_allclose(encoded, colour_science.models.eotf_inverse_sRGB(values), atol=1e-6)
    np.testing.assert_allclose(decoded, colour_science.models.eotf_sRGB(values), atol=1e-6)


@pytest.mark.parametrize("convert_array", [np.asarray, torch.from_numpy])
def test_signed_sqrt_is_odd_about_code_51(convert_array):
    signal = np.array([-1, -1 / 16, -0.01, 0, 0.01, 0.25, 1, 2])
    encoded = colour.encode_signed_sqrt(convert_array(signal))
    np.testing.assert_allclose(255 * encoded, [0, 0, 30.6, 51, 71.4, 153, 255, 255], atol=1e-9)
    np.testing.assert_allclose(colour.decode_signed_sqrt(encoded), signal.clip(-1 / 16, 1), atol=1e-12)


def test_ccm_and_thesis_preset_give_the_printed_matrix():
    sensor = Sensor.load("os04a10")
    ratio = np.array(sensor.ccm) * sensor.white_balance["thesis"] / THESIS_MATRIX
    np.testing.assert_allclose(ratio, ratio[0, 0], rtol=2e-3)


def test_gray_world_ignores_saturated_pixels_and_limits_gains():
    image = np.full((10, 10, 3), [0.1, 0.2, 0.05])
    image[:5] = 1
    assert colour.estimate_gray_world_gains(image) == pytest.approx((2, 1, 4))
    assert colour.estimate_gray_world_gains(np.full((4, 4, 3), [0.5, 0, 0])) == (1, 8, 8)
    assert colour.estimate_gray_world_gains(np.zeros((4, 4, 3))) is None
