"""The export command."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from edgedenoise import Runtime, int8_calibration
from edgedenoise.checkpoint import Checkpoint
from edgedenoise.sensor_selection import SensorSelection
from export_support import CLIP, RAW, SCENE, cached_traces, measure_clip_psnr, measure_psnr
from support import simulate_raw_frame


def test_default_export_matches_the_bundled_model(cli, recwarn):
    cached_traces.clear()  # Tracing must not warn either.
    result = cli("export --int8")
    assert "MB" in result.out and "PSNR lost against float" in result.out
    assert not result.err and not recwarn.list
    assert os.listdir() == ["student_q.onnx"]
    assert (Runtime("student_q.onnx").process(RAW) == Runtime().process(RAW)).all()


def test_float_export_of_a_recurrent_model_matches_its_checkpoint(cli):
    report = cli("export edge-video-lite --json").json
    assert report["precision"] == Runtime("student.onnx").info.precision == "float32"
    assert min(check["psnr_db"] for check in report["verdict"]["checks"]) > 70


def test_fixed_size_model_takes_any_frame_and_stores_the_layout_options(cli):
    assert cli("export --int8 --size 160x400 --packing raw12 --stride 256").code == 0
    assert measure_psnr("student_q.onnx") == pytest.approx(measure_psnr("edge"), abs=0.2)
    sensor = Runtime("student_q.onnx").sensor
    assert (sensor.bits, sensor.packing, sensor.stride, sensor.size) == (12, "raw12", 256, None)


def test_failed_export_keeps_the_existing_file(cli):
    checkpoint = Checkpoint.load("edge")
    checkpoint.description.ranges["down.1.0.projection.site"] = (-0.01, 0.01)
    checkpoint.save(Path("clipped.safetensors"))
    Path("student_q.onnx").write_text("earlier")
    assert cli("export clipped.safetensors --int8 --size 64x64 -o student_q.onnx").fails_with("was not written")
    assert sorted(os.listdir()) == ["clipped.safetensors", "student_q.onnx"]
    assert Path("student_q.onnx").read_text() == "earlier"


def test_calibration_on_raw_frames_and_images(cli, photos):
    shutil.copytree(photos, "frames")
    np.save("frames/night.npy", simulate_raw_frame(SCENE, bits=12, black=256, exposure=0.05))
    assert cli("export --int8 --calibration frames --bits 12 --black-level 256").code == 0
    runtime = Runtime("student_q.onnx")
    assert runtime.sensor.bits == 12
    assert runtime.contract.provenance["ranges"] != Runtime().contract.provenance["ranges"]
    assert measure_psnr("student_q.onnx") > measure_psnr("edge") - 0.5


def test_calibration_of_a_recurrent_model_on_a_clip(cli):
    os.mkdir("clips")
    np.save("clips/clip.npy", np.array(CLIP[:6]))
    assert cli("export edge-video --int8 --calibration clips --bits 16").code == 0
    assert (
        Runtime("student_q.onnx").contract.provenance["ranges"] != Runtime("edge-video").contract.provenance["ranges"]
    )
    assert measure_clip_psnr("student_q.onnx") > measure_clip_psnr("edge-video") - 0.5


@pytest.mark.parametrize(
    ("is_recurrent", "expected"),
    [
        (False, [[index] for index in range(12)]),
        (True, [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9, 10, 11]]),
    ],
)
def test_calibration_sequences_follow_the_files_of_one_directory(is_recurrent, expected):
    for index in range(12):
        directory = Path("clips", "a" if index < 5 else "b")
        directory.mkdir(parents=True, exist_ok=True)
        np.save(directory / f"frame{index}.npy", np.full((16, 16), index, np.uint16))
    sequences = int8_calibration.read_sequences(Path("clips"), SensorSelection(overrides={"bits": 10}), is_recurrent)
    assert [[frame.pixels[0, 0] for frame in frames] for frames in sequences] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--int8 --target rv1126", "older rknn-toolkit"),
        ("--int8 --target tpu", "choose from onnx"),
        ("--int8 --format nv12", "choose from rgb, raw"),
        ("--target imx93", "add --int8"),
        ("--int8 --target tflite -o m.onnx", ".tflite"),
        ("--int8 --target imx93 --memory inf", "--memory must be"),
        ("edge-video --int8 --target imx93 --memory 1", "state alone needs"),
        ("--firmware-kit kit", "add --int8"),
        ("--int8 --firmware-kit kit --packing raw10 --size 640x480 --stride 700", "stride"),
        ("--calibration .", "add --int8"),
        ("--int8 --calibration .", "no raw frames or images"),
        ("absent.safetensors", "does not exist"),
        ("thunder --format raw", "takes sRGB images"),
    ],
)
def test_export_rejects_invalid_options(cli, arguments, message):
    assert cli("export", arguments).fails_with(message)
    assert not os.listdir()
