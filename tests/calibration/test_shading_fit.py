import cv2
import numpy as np
import pytest

from calibration.simulated_sensor import SHAPE, compute_lens_response, create_mosaic, simulate_frame
from edgedenoise import Runtime, Sensor

ARGUMENTS = "calibrate --bits 12 --black-level 240 --flat 1=flats.npy"
ILLUMINANT = np.array([0.55, 1, 0.6])


def save_flats(response, levels=(0.2, 0.5, 0.8), shape=SHAPE):
    np.save(
        "flats.npy", [simulate_frame(level * create_mosaic(response * ILLUMINANT), shape=shape) for level in levels]
    )


@pytest.mark.parametrize(
    ("shape", "centre", "levels"),
    [((192, 256), (0, 0), (0.7,)), ((360, 640), (20, -45), (0.05, 0.3, 0.8, 1.6)), ((321, 243), (0, 0), (0.3, 0.8))],
)
def test_calibrated_shading_makes_a_flat_frame_uniform(cli, shape, centre, levels):
    response = compute_lens_response(shape, centre)
    save_flats(response, levels, shape)
    assert cli(ARGUMENTS).code == 0
    noiseless = np.rint(240 + 0.5 * create_mosaic(response * ILLUMINANT) * (4095 - 240)).astype(np.uint16)
    runtime = Runtime(sensor=Sensor.load("sensor.toml", ccm=np.eye(3)))
    linear = runtime.process(noiseless, white_balance=(1, 1, 1), strength=0, output="linear")
    assert np.abs(linear / linear.mean(axis=(0, 1)) - 1).max() < 0.02


def test_monochrome_sensor_gets_equal_gains(cli, rendered_plots):
    np.save("flats.npy", [simulate_frame(level * compute_lens_response()[..., 1]) for level in (0.3, 0.7)])
    result = cli(ARGUMENTS, "--bayer mono --json").json
    grid = np.array(Sensor.load("sensor.toml").lens_shading)
    assert grid[0, 0] == pytest.approx([2, 2, 2], rel=0.02)
    assert not np.ptp(grid, axis=2).any()
    assert [cv2.imread(path) is not None for path in result["plots"]] == [True, True]


@pytest.mark.parametrize(
    ("response", "arguments", "warning"),
    [
        (np.ones((*SHAPE, 3)), "", ""),
        (compute_lens_response(), "--no-lens-shading", ""),
        (np.ones((*SHAPE, 3)) * np.linspace(0.5, 1, SHAPE[1])[:, None], "", "flats.npy is unevenly lit"),
    ],
    ids=["no-falloff", "disabled", "gradient"],
)
def test_only_noise_is_stored_without_a_usable_falloff(cli, response, arguments, warning):
    save_flats(response)
    result = cli(ARGUMENTS, arguments)
    sensor = Sensor.load("sensor.toml")
    assert warning in result.err
    assert sensor.lens_shading is None
    assert sensor.noise.nsat == pytest.approx(7000, rel=0.1)


def test_noiseless_flat_gives_only_shading(cli):
    np.save("flats.npy", np.rint(240 + 2000 * create_mosaic(compute_lens_response())).astype(np.uint16))
    assert "cannot measure nsat and prnu" in cli(ARGUMENTS).err
    sensor = Sensor.load("sensor.toml")
    assert sensor.lens_shading[0][0] == pytest.approx(1 / np.array([0.42, 0.5, 0.55]), rel=0.02)
    assert sensor.noise == Sensor.load("os04a10").noise


@pytest.mark.parametrize(
    ("level", "message"), [(0, "saturated or black"), (2, "saturated or black"), (0.01, "too dark")]
)
def test_badly_exposed_flat_is_rejected(cli, level, message):
    np.save("flats.npy", simulate_frame(level))
    assert cli(ARGUMENTS).fails_with(message)
