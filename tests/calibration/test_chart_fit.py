import cv2
import numpy as np
import pytest

from calibration.simulated_sensor import (
    CHART_CORNERS,
    compute_lens_response,
    create_mosaic,
    simulate_chart,
    simulate_frame,
)
from edgedenoise import Runtime, Sensor
from edgedenoise_bench import macbeth
from support import SHARED, needs_shared

ARGUMENTS = f"calibrate --bits 12 --black-level 240 {CHART_CORNERS}"
DAYLIGHT = np.array([[1.9, -0.7, -0.2], [-0.2, 1.5, -0.3], [0.1, -0.5, 1.4]]), (2, 1, 1.5)
TUNGSTEN = np.array([[1.6, -0.3, -0.3], [-0.4, 1.5, -0.1], [0, -1.0, 2.0]]), (1.2, 1, 2.9)


def assert_preset(sensor, name, illuminant):
    np.testing.assert_allclose(sensor.ccm_by_preset.get(name, sensor.ccm), illuminant[0], atol=0.05)
    np.testing.assert_allclose(sensor.white_balance[name], illuminant[1], rtol=0.02)


def test_known_ccm_is_recovered(cli):
    np.save("exposure=2.npy", simulate_chart(*DAYLIGHT))
    assert cli(ARGUMENTS, "--chart exposure=2.npy").code == 0
    sensor = Sensor.load("sensor.toml")
    assert_preset(sensor, "chart", DAYLIGHT)
    assert (list(sensor.white_balance), sensor.ccm_by_preset) == (["chart"], {})


def test_each_illuminant_gets_a_ccm_that_auto_white_balance_selects(cli, rendered_plots):
    np.save("day.npy", simulate_chart(*DAYLIGHT))
    np.save("lamp.npy", simulate_chart(*TUNGSTEN))
    result = cli(ARGUMENTS, "--chart D65=day.npy --chart a=lamp.npy --json").json
    sensor = Sensor.load("sensor.toml")
    assert_preset(sensor, "d65", DAYLIGHT)
    assert_preset(sensor, "a", TUNGSTEN)
    assert sensor.ccm == sensor.ccm_by_preset["d65"]
    assert cv2.imread(result["plots"][0]) is not None
    runtime, reference = Runtime(sensor=sensor), 0.6 * macbeth.get_linear_srgb().clip(0)
    for name in ("day.npy", "lamp.npy"):
        linear = runtime.process(np.load(name), strength=0, output="linear")
        patches = linear.reshape(4, 40, 6, 40, 3)[:, 10:30, :, 10:30].mean(axis=(1, 3)).reshape(24, 3)
        assert macbeth.compute_ciede2000(patches, reference).mean() < 2


@pytest.mark.parametrize("first_name", ["chart", "d65"])
def test_later_chart_keeps_the_earlier_one(cli, first_name):
    np.save("day.npy", simulate_chart(*DAYLIGHT))
    np.save("lamp.npy", simulate_chart(*TUNGSTEN))
    assert cli(ARGUMENTS, f"--chart {first_name}=day.npy").code == 0
    assert cli("calibrate --chart a=lamp.npy", CHART_CORNERS).code == 0
    sensor = Sensor.load("sensor.toml")
    assert list(sensor.ccm_by_preset) == list(sensor.white_balance) == [first_name, "a"]
    assert_preset(sensor, first_name, DAYLIGHT)
    assert_preset(sensor, "a", TUNGSTEN)


def test_chart_is_corrected_for_lens_shading(cli):
    flat = create_mosaic(compute_lens_response((160, 240)))
    np.save("flats.npy", [simulate_frame(level * flat, shape=flat.shape) for level in (0.3, 0.8)])
    np.save("chart.npy", simulate_chart(*DAYLIGHT, has_shading=True))
    assert cli(ARGUMENTS, "--flat 1=flats.npy --chart chart.npy --json").json["ciede2000_after"] < 1
    assert_preset(Sensor.load("sensor.toml"), "chart", DAYLIGHT)


@pytest.mark.parametrize(
    ("corners", "message"),
    [("20,140,220,140,220,20,20,20", "no matrix fits"), ("20,20,420,20,420,140,20,140", "the chart's patches are not")],
)
def test_wrong_corners_are_rejected(cli, corners, message):
    np.save("day.npy", simulate_chart(*DAYLIGHT))
    assert cli("calibrate --bits 12 --black-level 240 --chart day.npy --corners", corners).fails_with(
        f"day.npy: {message}"
    )


@needs_shared
@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("chart_1920x1080_12bit_bggr.raw", "--size 1920x1080 --bits 12 --black-level 0"),
        ("indoor_2592x1536_8bit_grbg.raw", "--size 2592x1536 --bits 8 --black-level 12.5 --bayer GRBG"),
        ("chart_canon.dng", ""),
    ],
)
def test_fit_reduces_the_error_on_real_charts(cli, name, layout):
    result = cli("calibrate --json", layout, "--chart", SHARED / "data/raw" / name).json
    assert result["ciede2000_after"] < min(result["ciede2000_before"] - 1, 4)
    sensor = Sensor.load("sensor.toml")
    assert sensor.as_shot_gains is None
    assert sensor.default_wb_gains == sensor.white_balance["chart"]
