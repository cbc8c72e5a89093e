"""The formats, default models and options of `process`."""

import io
import shlex
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest

from edgedenoise import Runtime, Sensor
from support import COMMAND, ROOT, compute_psnr, create_test_image, pack_frame, simulate_raw_frame, write_dng

FRAMES = [simulate_raw_frame(create_test_image(), bits=12, black=256, seed=seed) for seed in range(3)]
LAYOUT = "--size 160x128 --bits 12"


@pytest.fixture(scope="module")
def denoise():
    """Return a function that gives the library's result for frames of `LAYOUT`."""
    runtimes = {name: Runtime(name, Sensor.load("os04a10", bits=12)) for name in ("edge", "edge-video")}
    return lambda model, frames=FRAMES, **options: np.array(list(runtimes[model].stream(frames, **options)))


def read_rgb(path):
    return cv2.imread(str(path), cv2.IMREAD_UNCHANGED)[..., ::-1]


def write_frame_files():
    Path("in").mkdir()
    for number, frame in zip((2, 10, 11), FRAMES, strict=True):
        frame.tofile(f"in/frame{number}.raw")


def test_each_format_matches_the_library(cli, denoise):
    FRAMES[0].tofile("in.raw")
    for name in ("a.png", "a.tiff", "a.jpg", "a.nv12", "a.raw"):
        assert cli("process in.raw -o", name, LAYOUT).code == 0
    np.testing.assert_array_equal(read_rgb("a.png"), denoise("edge")[0])
    np.testing.assert_array_equal(read_rgb("a.tiff"), denoise("edge", output="srgb16")[0])
    assert np.abs(read_rgb("a.jpg") - denoise("edge")[0].astype(int)).mean() < 3
    assert Path("a.nv12").read_bytes() == denoise("edge-video", output="nv12")[0].tobytes()
    assert Path("a.raw").read_bytes() == denoise("edge", output="raw")[0].astype("<u2").tobytes()


@pytest.mark.parametrize(("arguments", "model"), [("", "edge-video"), ("--model edge", "edge")])
def test_file_of_several_frames_is_one_stream(cli, denoise, arguments, model):
    np.save("clip.npy", FRAMES)
    result = cli("process clip.npy -o out --bits 12 --json", arguments).json
    assert (result["pictures"], result["runtime"]["model"]) == (3, model)
    np.testing.assert_array_equal(read_rgb("out/clip-0003.png"), denoise(model)[2])


@pytest.mark.parametrize(("arguments", "model"), [("", "edge"), ("--model edge-video", "edge-video")])
def test_stills_share_no_state(cli, denoise, arguments, model):
    write_frame_files()
    assert cli("process in -o out", LAYOUT, arguments).code == 0
    np.testing.assert_array_equal(read_rgb("out/frame11.png"), denoise(model, FRAMES[2:])[0])


@pytest.mark.parametrize(("suffix", "output"), [("rgb24", "srgb8"), ("raw", "raw")])
def test_files_form_one_video_in_natural_order(cli, denoise, suffix, output):
    write_frame_files()
    Path("in/frame3.raw").write_bytes(b"truncated")
    assert cli(f"process in -o clip.{suffix}", LAYOUT).fails_with("1 of 4 files failed")
    assert Path(f"clip.{suffix}").read_bytes() == denoise("edge-video", output=output).tobytes()


def test_average_spans_files(cli, denoise):
    write_frame_files()
    assert cli("process in -o mean.png --average 3", LAYOUT).code == 0
    np.testing.assert_array_equal(read_rgb("mean.png"), denoise("edge", average=3)[0])


def test_failed_average_names_the_file(cli):
    np.save("a.npy", FRAMES[0])
    np.save("b.npy", FRAMES[1][:64])
    assert cli("process a.npy b.npy -o mean.png --average 2 --bits 12").fails_with("b.npy: ")
    assert not Path("mean.png").exists()


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ("--format rgb24 --monochrome", {"monochrome": True}),
        ("--format rgb24 --tone-curve lift-shadows", {"tone_curve": "lift-shadows"}),
        ("--format rgb24 --tone-curve 0,0.7,1", {"tone_curve": (0, 0.7, 1)}),
        ("--format rgb24 --white-balance 2,1,1.5 --digital-gain 2", {"white_balance": (2, 1, 1.5), "digital_gain": 2}),
        ("--format raw --raw-bits 16", {"output": "raw", "raw_bits": 16}),
    ],
)
def test_image_options_match_the_library(cli, denoise, arguments, options):
    np.save("clip.npy", FRAMES)
    assert cli("process clip.npy -o out --bits 12", arguments).code == 0
    assert next(Path("out").glob("clip.*")).read_bytes() == denoise("edge-video", **options).tobytes()


def test_stages_of_the_profile_can_be_disabled(cli):
    profile = 'bayer = "BGGR"\nbits = 12\nblack_level = 256\n'
    shading = [[[2, 2, 2]] * 2] * 2
    Path("plain.toml").write_text(profile)
    Path("staged.toml").write_text(
        f'{profile}tone_curve = "lift-shadows"\ndefects = [[9, 9]]\nlens_shading = {shading}'
    )
    np.save("a.npy", FRAMES[0])
    assert cli("process a.npy -o plain.png --sensor plain.toml").code == 0
    assert cli("process a.npy -o on.png --sensor staged.toml").code == 0
    assert (
        cli("process a.npy -o off.png --sensor staged.toml --tone-curve none --no-lens-shading --no-defects").code == 0
    )
    assert Path("on.png").read_bytes() != Path("plain.png").read_bytes() == Path("off.png").read_bytes()


def test_pipe_keeps_the_frames_before_a_truncated_one(denoise):
    command = [*COMMAND, *shlex.split("process - -o - --size 160x128 --packing raw12")]
    data = b"".join(pack_frame(frame, 12, "raw12") for frame in FRAMES)
    result = subprocess.run(command, input=data + b"left over", capture_output=True)
    assert result.stdout == denoise("edge-video", output="nv12").tobytes()
    assert result.returncode == 1
    assert b"frame 4 of standard input has 9 bytes" in result.stderr


def test_out_of_range_sample_does_not_end_a_stream(cli, monkeypatch):
    frames = np.array(FRAMES)
    frames[1, 50, 50] = 60000
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(frames.tobytes())))
    result = cli("process - -o clip.nv12 --json", LAYOUT)
    assert result.json["pictures"] == 3
    assert (result.json["out_of_range_count"], "clamped 1 sample" in result.err) == (1, True)


def test_layout_options_skip_header_metadata_and_padding(cli, denoise):
    metadata_row = b"\xff" * 320
    blocks = (metadata_row * 2 + frame.tobytes() + metadata_row + b"\xff" * 80 for frame in FRAMES)
    Path("a.raw").write_bytes(b"header" + b"".join(blocks))
    assert cli("process a.raw -o a.rgb24 --offset 6 --metadata-rows 2,1 --frame-stride 42000", LAYOUT).code == 0
    assert Path("a.rgb24").read_bytes() == denoise("edge-video").tobytes()


def test_implied_black_level_is_reported(cli):
    FRAMES[0].tofile("a.raw")
    assert "black level 256" in cli("process a.raw -o a.png", LAYOUT).err
    assert "black level" not in cli("process a.raw -o a.png --black-level 256", LAYOUT).err


def test_plausibility_checks_can_be_disabled(cli):
    FRAMES[0].tofile("a.raw")
    assert cli("process a.raw -o a.png --bayer GRBG", LAYOUT).fails_with("--no-plausibility-checks")
    assert cli("process a.raw -o a.png --bayer GRBG --no-plausibility-checks", LAYOUT).code == 0


def test_level_options_apply_to_a_dng(cli):
    write_dng("correct.dng", FRAMES[0], black=256, white=4095)
    write_dng("wrong.dng", FRAMES[0], black=0, white=16383)
    assert cli("process correct.dng -o correct.png").code == 0
    assert cli("process wrong.dng -o wrong.png --black-level 256 --white-level 4095").code == 0
    assert compute_psnr(read_rgb("wrong.png"), read_rgb("correct.png")) > 45


def test_command_from_inspect_works(cli):
    path, image = Path("my $dump; 1.bin"), create_test_image(240, 320)
    path.write_bytes(pack_frame(simulate_raw_frame(image, bits=10, black=64), 10, "compact10", padding=112))
    result = cli("inspect --json", path).json
    assert cli(*map(Path, shlex.split(result["command"])[1:])).code == 0
    assert np.abs(read_rgb("my $dump; 1-clean.png") - image.astype(int)).mean() < 20


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.raw -o o.png --size 160x128", "inspect"),
        ("a.raw -o o.png --bits 12", "size"),
        ("a.raw -o o.png --bits 12 --size 1920x1080", "40,960 bytes"),
        ("a.raw -o o.png --bits 12 --size wide", "WIDTHxHEIGHT"),
        ("a.raw -o o.gif --bits 12", "output format"),
        ("a.raw -o o.png --bits 12 --format jpg", "does not match"),
        ("b.raw -o o.png --bits 12", "does not exist"),
        ("a.npy -o o.png --bayer bggr", "bits"),
        ("a.npy a.raw -o out --bits 12 --strength 3", "strength"),
        ("a.npy a.raw -o out --bits 3", "bits"),
    ],
)
def test_invalid_arguments_report_one_error_line(cli, arguments, message):
    FRAMES[0].tofile("a.raw")
    np.save("a.npy", simulate_raw_frame(create_test_image(), bits=12, black=256, exposure=0.5))
    result = cli("process", arguments)
    assert result.fails_with(message)
    assert len(result.err.splitlines()) == 1
    assert not list(Path().rglob("*.png"))


def test_stock_profile_in_a_released_model_is_not_a_stated_depth(cli):
    FRAMES[0].tofile("a.raw")
    assert cli("process a.raw -o a.png --size 160x128 --model", ROOT / "tests/released/model-1.onnx").fails_with(
        "bit depth"
    )
