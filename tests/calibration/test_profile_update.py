from pathlib import Path

import numpy as np
import pytest

from calibration.simulated_sensor import compute_lens_response, create_mosaic, simulate_frame
from edgedenoise import Sensor
from support import write_dng

CCM = "ccm = [[1.5, -0.25, -0.25], [-0.25, 1.5, -0.25], [-0.25, -0.25, 1.5]]"


@pytest.fixture(autouse=True)
def _save_dark():
    dark = simulate_frame(0)
    dark[100, 200] = 4095
    np.save("dark.npy", dark)
    dark.tofile("dark.raw")


@pytest.mark.parametrize("arguments", ["", "--sensor os04a10 --bits 12"])
def test_separate_runs_equal_one_run(cli, arguments):
    np.save("flats.npy", [simulate_frame(level * create_mosaic(compute_lens_response())) for level in (0.2, 0.7)])
    assert cli("calibrate -o one/p.toml --bits 12 --dark 1=dark.npy --flat 1=flats.npy").code == 0
    assert cli("calibrate -o two/p.toml --bits 12 --dark 1=dark.npy").code == 0
    assert cli("calibrate -o two/p.toml --flat 1=flats.npy", arguments).code == 0
    sensor = Sensor.load("two/p.toml")
    assert sensor == Sensor.load("one/p.toml")
    assert sensor.defects == ((200, 100),)
    assert cli("calibrate -o two/p.toml --dark 1=dark.npy", arguments).code == 0
    assert Sensor.load("two/p.toml").lens_shading == sensor.lens_shading


@pytest.mark.parametrize("arguments", ["", "--sensor os04a10 --bits 12"])
def test_manually_written_profile_keeps_its_values(cli, arguments):
    fields = f'bayer = "BGGR"\nbits = 12\nnotes = "Unit 7"\ntone_curve = "lift-shadows"\n{CCM}'
    Path("p.toml").write_text(f"version = 1\n{fields}\n[white_balance]\noffice = [1.6, 1, 2.2]")
    previous = Sensor.load("p.toml")
    assert cli("calibrate -o p.toml --dark 1=dark.npy", arguments).code == 0
    sensor = Sensor.load("p.toml")
    assert (sensor.ccm, sensor.white_balance) == (previous.ccm, previous.white_balance)
    assert sensor.tone_curve == "lift-shadows"
    assert sensor.notes.endswith("Unit 7")


@pytest.mark.parametrize(
    ("arguments", "message"), [("--bayer RGGB", "has bayer=BGGR, not RGGB"), ("--size 128x384", "defects are for size")]
)
def test_incompatible_update_needs_overwrite(cli, arguments, message):
    command = "calibrate -o p.toml --bits 12 --size 256x192 --dark 1=dark.raw"
    assert cli(command).code == 0
    original = Path("p.toml").read_bytes()
    assert cli(command, arguments).fails_with(message)
    assert Path("p.toml").read_bytes() == original
    assert cli(command, arguments, "--overwrite").code == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--bits 12", "nothing to measure"),
        ("--bits 12 --dark dark.npy", "GAIN=PATH"),
        ("--dark 1=dark.npy", "--bits"),
        ("--bits 12 --dark 1=constant.npy", "no noise"),
        ("--bits 12 --dark 1=tiny.npy", "too small"),
        ("--bits 12 --dark 1=dark.npy --dark 1=cropped.npy", "cropped.npy (gain 1) is 128x192"),
        ("--bits 12 --dark 1=dark.npy --max-analog-gain 0", "max_analog_gain must be"),
        ("--bits 12 --chart constant.npy", "no Macbeth chart"),
        ("--bits 12 --chart dark.npy --chart constant.npy", "name each illuminant"),
        ("--bits 12 --chart auto=dark.npy", "is a white balance method"),
        ("--bits 12 --chart dark.npy --bayer mono", "monochrome"),
        ("--bits 12 --dark 1=dark.npy --corners 1,2,3,4,5,6,7,8", "--corners"),
    ],
)
def test_invalid_arguments_report_error(cli, arguments, message):
    np.save("constant.npy", np.full((64, 64), 256, np.uint16))
    np.save("tiny.npy", simulate_frame(0)[:16])
    np.save("cropped.npy", simulate_frame(0)[:, :128])
    assert cli("calibrate", arguments).fails_with(message)
    assert not Path("sensor.toml").exists()


def test_dng_captures_need_no_options_and_must_match_the_profile(cli):
    write_dng("dark.dng", simulate_frame(0), black=256, white=4095)
    assert cli("calibrate --dark 1=dark.dng --json").json["profile"]["black_level"] == pytest.approx([240] * 4, abs=0.3)
    assert cli("calibrate -o p.toml --dark 1=dark.dng --sensor os04a10").fails_with("its white level is 4095")
