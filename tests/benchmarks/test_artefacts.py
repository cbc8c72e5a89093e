"""Each measure is tested by injecting its artefact into a denoiser whose other errors are known."""

import cv2
import numpy as np
import pytest

from edgedenoise import Sensor
from edgedenoise_bench import artefacts, flat_fields, point_sources, sensor_variations
from edgedenoise_bench.baselines import BASELINES
from edgedenoise_bench.methods import create_still_method
from edgedenoise_bench.sensor_variations import SensorVariation
from runtime_support import create_runtime

SENSOR = Sensor.load("os04a10")


def select_patches(monkeypatch, *names):
    colours = flat_fields.get_patch_colours()
    monkeypatch.setattr(flat_fields, "get_patch_colours", lambda: {name: colours[name] for name in names})


@pytest.fixture
def few_patches(monkeypatch):
    select_patches(monkeypatch, "gray 64", "blue")


def demosaic(frame, gain_db):
    return BASELINES["demosaic"].denoise(frame, gain_db, 0).astype(np.float32)


def smooth(frame, gain_db):
    return cv2.blur(demosaic(frame, gain_db), (16, 16))


def measure_artefacts(method):
    return artefacts.measure_artefacts(method, demosaic, SENSOR, 15)


@pytest.mark.usefixtures("few_patches")
def test_injected_bias_block_artefact_and_border_are_measured():
    def add_faults(frame, gain_db):
        image = smooth(frame, gain_db)
        red, green, blue = image.mean((0, 1))
        image[..., 0] += 30 * (blue > 2 * max(red, green))
        image[::4, ::4] += 8
        image[0] += 200
        return image

    clean, faulty = measure_artefacts(smooth), measure_artefacts(add_faults)
    assert clean.shift < 1.5 and clean.pattern < 0.1 and clean.border_ratio < 2
    assert (faulty.shift, faulty.most_shifted) == (pytest.approx(30.5, abs=1.5), "blue")
    assert faulty.pattern == pytest.approx(8 * 15 / 16, abs=0.1)
    assert faulty.border_ratio > 5


@pytest.mark.usefixtures("few_patches")
def test_residual_row_noise_follows_direction_of_smoothing():
    def smooth_rows(frame, gain_db):
        return cv2.blur(demosaic(frame, gain_db), (16, 1))

    assert measure_artefacts(smooth_rows).row_noise_left == pytest.approx(1, abs=0.05)
    assert measure_artefacts(smooth).row_noise_left < 0.5


@pytest.mark.usefixtures("few_patches")
def test_maze_and_defects_rise_when_bayer_samples_pass_through():
    def keep_green_samples(frame, gain_db):
        image = smooth(frame, gain_db)
        for positions in (np.s_[0::2, 1::2], np.s_[1::2, 0::2]):
            green = frame.pixels[positions] / np.mean([frame.pixels[0::2, 1::2], frame.pixels[1::2, 0::2]])
            image[(*positions, 1)] += 100 * (green - 1)
        return image

    clean, faulty = measure_artefacts(smooth), measure_artefacts(keep_green_samples)
    # Each green is 1% from the mean of the two.
    assert clean.maze < 0.1 and faulty.maze == pytest.approx(1, abs=0.1)
    assert faulty.stuck_pixels > 10 * clean.stuck_pixels > 0


@pytest.mark.parametrize("variation", [SensorVariation(16, 32, 0.7), SensorVariation(16, 45, 1.5)])
def test_variation_has_stated_read_noise(variation):
    sensor = sensor_variations.apply_variation(SENSOR, variation)
    dark = flat_fields.add_centred_noise(flat_fields.create_flat_mosaic(np.zeros(3), sensor), sensor, variation.gain_db)
    # The thesis's model: full scale is Nsat electrons at a gain of Ac.
    electrons = dark * 3350 * 4.1433 / 10 ** (variation.gain_db / 20)
    assert electrons.std() == pytest.approx(variation.read_noise_electrons, rel=0.01)
    assert sensor.black_levels == (4096,) * 4


@pytest.mark.usefixtures("few_patches")
def test_variation_measures_digital_gain_error(runtime):
    def lose_gain(frame, digital_gain, **options):
        assert frame.pixels.max() < 128 and frame.sensor.bits == 10
        return runtime.process(frame, digital_gain=digital_gain / 2, **options)

    variation = SensorVariation(10, 12.3, 2.4, digital_gain=8)
    assert sensor_variations.measure_variation(runtime.process, SENSOR, variation).colour_bias < 4
    # Half of the blue patch's 148 is 108 in sRGB.
    assert sensor_variations.measure_variation(lose_gain, SENSOR, variation).colour_bias == pytest.approx(40, abs=4)


def test_point_source_flux_and_hot_pixels_are_measured():
    def interpolate_bilinearly(frame, white_balance, output="srgb8"):
        camera_rgb = (cv2.cvtColor(frame.pixels, cv2.COLOR_BayerBGGR2RGB) - 4096.0) / (65535 - 4096)
        linear_srgb = ((camera_rgb * white_balance) @ np.transpose(SENSOR.ccm)).astype(np.float32)
        return linear_srgb if output == "linear" else np.uint8(255 * linear_srgb.clip(0, 1) ** (1 / 2.2))

    def apply_median(frame, **options):
        return cv2.medianBlur(interpolate_bilinearly(frame, **options), 5)

    # A linear interpolation conserves flux.
    linear = point_sources.measure_point_sources(interpolate_bilinearly, SENSOR, 0)
    assert list(linear.flux_kept.values()) == pytest.approx([1] * 4, abs=0.03) and linear.hot_pixel_residual > 150
    median = point_sources.measure_point_sources(apply_median, SENSOR, 0)
    assert median.flux_kept[0.6] < 0.3 and median.hot_pixel_residual < 5


@pytest.mark.parametrize(("gain_db", "max_bias"), [(15, 2), (45, 2), (60, 4)])
def test_default_model_preserves_flat_colour(runtime, gain_db, max_bias):
    method, demosaic_only = create_still_method(runtime), create_still_method(runtime, strength=0)
    actual = artefacts.measure_artefacts(method, demosaic_only, runtime.sensor, gain_db)
    assert actual.shift <= max_bias and actual.pattern <= 1 and actual.maze <= 1
    assert actual.border_ratio <= 2 and actual.stuck_pixels < 5 and actual.row_noise_left < 0.6


@pytest.mark.parametrize("name", ["edge", "edge-video", "edge-video-lite"])
@pytest.mark.parametrize("variation", [SensorVariation(16, 60, 0.7), SensorVariation(16, 45, 6)])
def test_dark_colours_survive_strong_noise_with_a_pedestal(name, variation, monkeypatch):
    """A network that takes such a frame for one clipped at black is off by 40 code values or more."""
    select_patches(monkeypatch, "purple", "magenta")
    assert sensor_variations.measure_variation(create_runtime(name).process, SENSOR, variation).colour_bias < 15
