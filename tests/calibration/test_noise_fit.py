from pathlib import Path

import cv2
import numpy as np
import pytest

from calibration.simulated_sensor import NOISE, SHAPE, simulate_frame
from edgedenoise import Sensor
from support import SHARED, create_test_image, decode_srgb8, needs_shared, simulate_clean_mosaic

SCENE = simulate_clean_mosaic(decode_srgb8(create_test_image(*SHAPE))).clip(0)


def save_darks(gains=(1, 4, 16)):
    for gain in gains:
        np.save(f"dark{gain}.npy", simulate_frame(0, gain))
    return " ".join(f"--dark {gain}=dark{gain}.npy" for gain in gains)


@pytest.mark.parametrize("black_level", [240, 3, 0])
def test_noise_constants_are_recovered(cli, black_level):
    shape, arguments = (384, 512), []

    def simulate_with_hot_pixels(*parameters):
        frame = simulate_frame(*parameters, black_level=black_level, shape=shape)
        frame.flat[::5003] = 3000
        return frame

    for analog_gain, digital_gain in ((1, 1), (4, 1), (16, 1), (16, 2)):
        np.save(name := f"dark{analog_gain}x{digital_gain}.npy", simulate_with_hot_pixels(0, analog_gain, digital_gain))
        arguments.append(f"--dark {analog_gain}x{digital_gain}={name}")
    shading = 1 - 0.2 * np.linspace(-1, 1, shape[1]) ** 2
    for gain in (1, 4):
        levels = (0.05, 0.2, 0.5, 0.8, 1.5)
        np.save(f"flat{gain}.npy", [simulate_with_hot_pixels(level * shading, gain) for level in levels])
        arguments.append(f"--flat {gain}=flat{gain}.npy")
    assert cli("calibrate -o my.toml --bits 12", *arguments).code == 0
    sensor = Sensor.load("my.toml")
    assert {name: getattr(sensor.noise, name) for name in NOISE} == pytest.approx(NOISE, rel=0.05)
    assert sensor.black_levels == pytest.approx((black_level,) * 4, abs=0.2)
    assert sensor.noise.max_analog_gain == 16


@pytest.mark.parametrize(
    "signal", [0.5, 0.5 * SCENE, 0.03 * SCENE, 0.02 * np.linspace(0, 1, SHAPE[1])], ids=["flat", "lit", "dim", "leak"]
)
def test_lit_frame_is_rejected_as_dark(cli, signal):
    np.save("lit.npy", simulate_frame(signal))
    assert cli("calibrate --bits 12 --dark 1=lit.npy").fails_with("frame 1 of lit.npy is not dark")
    assert not Path("sensor.toml").exists()


def test_uniformly_lit_frame_is_rejected_among_darks(cli):
    np.save("lit.npy", simulate_frame(0.05, 2))
    assert cli("calibrate --bits 12 --dark 2=lit.npy", save_darks()).fails_with("lit.npy (gain 2) is not dark")
    np.save("burst.npy", [simulate_frame(0), simulate_frame(0.05)])
    assert cli("calibrate --bits 12 --dark 1=burst.npy").fails_with("frame 2 of burst.npy is not dark")


def test_dark_with_row_noise_is_accepted(cli):
    row_offsets = np.random.default_rng(0).normal(0, 15, (SHAPE[0], 1))
    np.save("dark.npy", (simulate_frame(0, 16) + row_offsets).astype(np.uint16))
    assert cli("calibrate --bits 12 --dark 16=dark.npy --json").json["defect_count"] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--dark 1=dark1.npy --dark 4=dark16.npy --dark 16=dark4.npy", "dark16.npy (gain 4) has 3."),
        ("--dark 1=dark4.npy --dark 4=dark1.npy", "dark4.npy (gain 1) has 1."),
        ("--dark 1=dark1.npy --dark 2=dark4.npy --dark 4=dark16.npy", "no read noise model fits"),
    ],
)
def test_wrong_dark_gains_are_rejected(cli, arguments, message):
    save_darks()
    assert cli("calibrate --bits 12", arguments).fails_with(message)


def test_override_accepts_contradicting_captures_and_is_not_stored(cli):
    save_darks()
    assert cli("calibrate --bits 12 --dark 1=dark4.npy --dark 4=dark1.npy --no-plausibility-checks").code == 0
    assert Sensor.load("sensor.toml").plausibility_checks


def test_photo_is_rejected_as_flat(cli):
    np.save("flats.npy", [simulate_frame(0.2), simulate_frame(SCENE)])
    assert cli("calibrate --bits 12 --flat 1=flats.npy").fails_with("frame 2 of flats.npy is not flat")


@pytest.mark.parametrize("wrong_index", range(3))
@pytest.mark.parametrize("actual_gain", [2, 4])
def test_flat_at_another_gain_is_rejected(cli, wrong_index, actual_gain):
    levels = (0.1, 0.3, 0.7)
    frames = [simulate_frame(level) for level in (0.05, *levels, 0.8)]
    frames[wrong_index + 1] = simulate_frame(levels[wrong_index], actual_gain)
    np.save("flats.npy", frames)
    result = cli("calibrate --bits 12 --flat 1=flats.npy", save_darks())
    assert result.fails_with(f"frame {wrong_index + 2} of flats.npy (gain 1)")


@needs_shared
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--dark 4=dark4.raw --dark 16=dark16.raw --flat 1=flats.raw", None),
        ("--dark 4=dark4.raw --dark 16=dark16.raw --flat 1=flats_mixed.raw", "of flats_mixed.raw (gain 1)"),
        ("--dark 4=dark16.raw --dark 16=dark4.raw", "dark16.raw (gain 4) has"),
    ],
)
def test_inconsistent_gains_case(cli, arguments, message):
    for path in (SHARED / "cases/calibrate-inconsistent-gains").glob("*.raw"):
        Path(path.name).symlink_to(path)
    result = cli("calibrate --json --size 192x128 --bits 12 --bayer RGGB --dark 1=dark1.raw", arguments)
    if message:
        assert result.fails_with(message)
    else:
        noise = result.json["profile"]["noise"]
        assert (noise["nsat"], noise["ct1n"], noise["ct2n"]) == pytest.approx((6000, 3e-4, 6e-4), rel=0.05)


@needs_shared
def test_real_dark_frame_is_accepted(cli, rendered_plots):
    path = SHARED / "data/raw/dark_1920x1080_12bit_bggr.raw"
    result = cli("calibrate --json --size 1920x1080 --bits 12", f"--dark 1={path}").json
    assert 0 < result["defect_count"] < 1920 * 1080 / 200
    assert cv2.imread(result["plots"][0]) is not None
