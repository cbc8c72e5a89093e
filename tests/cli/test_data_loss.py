"""No command replaces a file that it should not, or discards finished work."""

import os
import resource
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import tifffile

from edgedenoise import Sensor
from edgedenoise_runtime import outputs
from support import COMMAND, create_test_image, simulate_raw_frame

FRAMES = [simulate_raw_frame(create_test_image(), bits=12, black=256, seed=seed) for seed in range(3)]
# ONNX Runtime loads a model fastest.
LAYOUT = "--size 160x128 --bits 12 --backend onnxruntime"
NV12_FRAME_BYTES = 160 * 128 * 3 // 2


@pytest.fixture(params=["extended attribute", "record file"])
def record_storage(request, monkeypatch):
    if request.param == "record file":
        monkeypatch.delattr(os, "setxattr", raising=False)
        monkeypatch.delattr(os, "getxattr", raising=False)


def list_names(directory):
    return sorted(path.name for path in Path(directory).iterdir() if path.name != outputs.RECORD_FILE_NAME)


@pytest.mark.parametrize("suffix", ["jpg", "png", "nv12"])
def test_derived_path_replaces_only_unmodified_own_output(cli, record_storage, suffix):
    Path("dcim").mkdir()
    FRAMES[0].tofile("dcim/IMG_1.raw")
    command, output_path = f"process dcim/IMG_1.raw -o dcim --format {suffix} {LAYOUT}", Path(f"dcim/IMG_1.{suffix}")
    output_path.write_bytes(b"from the camera")
    assert cli(command).fails_with("--overwrite")
    assert output_path.read_bytes() == b"from the camera"
    assert cli(command, "--overwrite").code == 0
    assert cli(command).code == 0
    output_path.write_bytes(output_path.read_bytes()[::-1])
    assert cli(command).fails_with("--overwrite")


def test_processing_in_place_can_be_repeated(cli, record_storage):
    Path("b").mkdir()
    np.save("b/clip.npy", FRAMES)
    for _ in range(2):
        assert cli("process b -o b --json", LAYOUT).json["pictures"] == 3


def test_shorter_rerun_removes_only_its_own_stale_frames(cli, record_storage):
    np.save("clip-0009.npy", FRAMES[0])
    assert cli("process clip-0009.npy -o out", LAYOUT).code == 0
    Path("out/clip-0008.png").write_bytes(b"unrelated")
    for frame_count, expected in ((3, ["-0001", "-0002", "-0003"]), (2, ["-0001", "-0002"]), (1, [""])):
        np.save("clip.npy", FRAMES[:frame_count])
        assert cli("process clip.npy -o out", LAYOUT).code == 0
        assert list_names("out") == sorted(f"clip{number}.png" for number in (*expected, "-0008", "-0009"))


def test_redirected_input_is_not_replaced():
    FRAMES[0].tofile("a.yuv")
    with open("a.yuv", "rb") as file:
        command = [*COMMAND, *f"process - -o a.yuv --overwrite {LAYOUT}".split()]
        result = subprocess.run(command, stdin=file, capture_output=True)
    assert (result.returncode, b"is an input" in result.stderr) == (1, True)
    assert Path("a.yuv").read_bytes() == FRAMES[0].tobytes()


@pytest.mark.parametrize(("signal_number", "has_earlier_file"), [(signal.SIGINT, False), (signal.SIGTERM, True)])
def test_signal_keeps_finished_frames(signal_number, has_earlier_file):
    if has_earlier_file:
        Path("capture.nv12").touch()
    command = [*COMMAND, *f"process - -o capture.nv12 {LAYOUT}".split()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(np.array(FRAMES).tobytes()[:-100])
        process.stdin.flush()
        deadline = time.monotonic() + 120
        while sum(path.stat().st_size for path in Path().rglob("capture.nv12")) < 2 * NV12_FRAME_BYTES:
            assert time.monotonic() < deadline
            time.sleep(0.02)
        process.send_signal(signal_number)
        assert process.wait(60) == 128 + signal_number
        assert b"kept 2 finished frames" in process.stderr.read()
    assert Path("capture.nv12").stat().st_size == 2 * NV12_FRAME_BYTES


def test_failed_write_keeps_complete_frames_of_live_input():
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (NV12_FRAME_BYTES * 5 // 2,) * 2)

    command = [*COMMAND, *f"process - -o capture.nv12 {LAYOUT}".split()]
    result = subprocess.run(command, input=np.array(FRAMES).tobytes(), capture_output=True, preexec_fn=limit_file_size)
    assert (result.returncode, b"cannot write capture.nv12" in result.stderr) == (1, True)
    assert Path("capture.nv12").stat().st_size == 2 * NV12_FRAME_BYTES


def test_discarded_video_is_not_reported_as_written(cli):
    np.save("a.npy", FRAMES[:2])
    np.save("b.npy", FRAMES[0][:64])
    result = cli("process a.npy b.npy -o clip.nv12 --bits 12 --backend onnxruntime")
    assert result.fails_with("differ in size")
    assert "wrote" not in result.err
    assert not Path("clip.nv12").exists()


def test_every_tiff_page_is_processed(cli):
    tifffile.imwrite("clip.tif", np.array(FRAMES), photometric="minisblack")
    assert cli("process clip.tif -o out --json", LAYOUT).json["pictures"] == 3


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("export --target openvino -o camera.xml", "camera.bin"),
        ("export --int8", "student_q.onnx"),
        ("export --int8 --bits 12 --firmware-kit .", "edgedenoise_isp.c"),
        ("demo", "demo.png"),
        ("inspect a.npy", "a-preview.png"),
        ("calibrate --bits 12 --dark 1=a.npy", "sensor.toml"),
        ("calibrate --bits 12 --dark 1=a.npy -o p.toml", "p-dark.png"),
    ],
)
def test_unnamed_file_is_not_replaced(cli, command, name):
    np.save("a.npy", FRAMES[0])
    Path(name).write_bytes(b"unrelated")
    assert cli(command).fails_with("--overwrite")
    assert Path(name).read_bytes() == b"unrelated"


def test_two_outputs_cannot_share_a_path(cli):
    assert cli("bench --save x --markdown", Path("x").absolute()).fails_with("two outputs")


@pytest.mark.parametrize("arguments", ["", "--bits 12", "--sensor os04a10 --bits 12"])
def test_calibrate_keeps_earlier_measurements(cli, arguments):
    ccm = ((1.5, -0.25, -0.25), (-0.25, 1.5, -0.25), (-0.25, -0.25, 1.5))
    notes = "Measured by edgedenoise calibrate: ccm and white_balance. The rest is from os04a10."
    Path("p.toml").write_text(
        f'version = 1\nbayer = "BGGR"\nbits = 12\nccm = {list(map(list, ccm))}\nnotes = "{notes}"'
    )
    np.save("dark.npy", np.random.default_rng(0).normal(240, 3, (128, 160)).round().astype(np.uint16))
    assert cli("calibrate --dark 1=dark.npy -o p.toml", arguments).code == 0
    sensor = Sensor.load("p.toml")
    assert (sensor.ccm, round(sensor.black_levels[0])) == (ccm, 240)
    assert "ccm and white_balance; black_level" in sensor.notes
