"""Kits of the bundled models, from the command line to the example program."""

import hashlib
import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import edgedenoise
from edgedenoise_export.firmware import kit
from firmware_support import (
    STRICT_FLAGS,
    StubBackend,
    assert_make_succeeds,
    create_sensor,
    needs_compiler,
    run_make,
    write_stub_kit,
)
from support import ROOT, compute_max_abs_error

pytestmark = needs_compiler
FAST_BUILD = f"CFLAGS={STRICT_FLAGS}"
ONNXRUNTIME_ROOT = os.environ.get("ONNXRUNTIME_ROOT")


def read_macros():
    return dict(re.findall(r"#define EDN_(\w+) (.*)", Path("kit/edgedenoise_model.h").read_text()))


def test_tiled_npu_kit_passes_its_check_and_describes_its_model(cli):
    options = "--target ethos-u55-256 --memory 0.35 --size 318x200 --packing raw10 --stride 416 --bayer RGGB"
    report = cli("export edge-video-lite --int8 --format raw --firmware-kit kit --json", options).json
    assert sorted(os.listdir("kit")) == sorted([*kit.KIT_FILE_NAMES, report["file"]])
    macros, estimate = read_macros(), report["estimate"]
    assert macros["MODEL_SHA256"] == f'"{hashlib.sha256(Path(report["file"]).read_bytes()).hexdigest()}"'
    assert int(macros["ARENA_BYTES"]) == pytest.approx((estimate["memory_mb"] - estimate["state_mb"]) * 2**20, abs=1)
    assert int(macros["TILES"]) == estimate["tiles"] > 1
    assert (macros["ROW_BYTES"], macros["STRIDE_BYTES"]) == ("400", "416")
    assert "state  ok" in assert_make_succeeds("kit", "check", FAST_BUILD)
    assert "export a kit with --target onnx" in run_make("kit", "example", FAST_BUILD).stderr
    assert "gives only Bayer" in run_make("kit", "bench", "FORMAT=nv12", FAST_BUILD).stderr


@pytest.mark.skipif(not ONNXRUNTIME_ROOT, reason="ONNXRUNTIME_ROOT does not name ONNX Runtime's C headers and library")
def test_example_runs_a_recurrent_model_as_stream_does(cli):
    options = "--size 126x80 --packing raw12 --stride 200 --bayer GRBG"
    assert cli("export edge-video --int8 --firmware-kit kit -o model.onnx", options).code == 0
    assert_make_succeeds("kit", "example", FAST_BUILD, f"ONNXRUNTIME_ROOT={ONNXRUNTIME_ROOT}")
    command = ["kit/edn_example", "kit/model.onnx", "kit/golden_raw.bin", "out.nv12", "2", "1.5", "1", "2"]
    subprocess.run(command, check=True)

    runtime = edgedenoise.Runtime("model.onnx", backend="onnxruntime")
    frames = edgedenoise.read_frames("kit/golden_raw.bin", runtime.sensor, size=(126, 80))
    expected = list(runtime.stream(frames, (1.5, 1, 2), digital_gain=2, output="nv12", input_gain=2, align=False))
    assert compute_max_abs_error(np.fromfile("out.nv12", np.uint8), np.ravel(expected)) <= 1

    original = Path("kit/golden_raw.bin").read_bytes()
    result = subprocess.run([*command[:3], command[2]], capture_output=True, text=True)
    assert "File exists" in result.stderr and Path("kit/golden_raw.bin").read_bytes() == original
    Path("short.raw").write_bytes(original[:100])
    result = subprocess.run([*command[:2], "short.raw", "short.nv12"], capture_output=True, text=True)
    assert "has 100 bytes" in result.stderr and not Path("short.nv12").exists()


def test_bench_prints_one_json_line(tmp_path):
    write_stub_kit(tmp_path, StubBackend(create_sensor(), tile_size=(48, 32)))
    output = subprocess.run(["make", "bench", "FORMAT=nv12", FAST_BUILD], capture_output=True, text=True).stdout
    (result,) = (json.loads(line) for line in output.splitlines() if not line.startswith("make"))
    assert result["postprocess_ms"] == result["postprocess_nv12_ms"] > 0
    assert result["preprocess_ms"] > 0 and result["tiles"] == 8


def test_documented_outline_compiles(tmp_path):
    write_stub_kit(tmp_path, StubBackend(create_sensor()))
    (source,) = re.findall(r"```c\n(.*?)```", (ROOT / "docs/firmware.md").read_text(), re.DOTALL)
    command = ["cc", *STRICT_FLAGS.split(), "-fsyntax-only", "-I.", "-x", "c", "-"]
    result = subprocess.run(command, input=source, text=True, capture_output=True)
    assert result.returncode == 0, result.stderr


def test_sensor_name_stays_a_string_in_the_header(tmp_path):
    name = 'cam "1" */ ??/ é\\\n#error 7'
    write_stub_kit(tmp_path, StubBackend(create_sensor(name=name)))
    source = (
        '#include <stdio.h>\n#include "edgedenoise_model.h"\nint main(void) { return fputs(EDN_SENSOR, stdout) < 0; }'
    )
    subprocess.run(["cc", *STRICT_FLAGS.split(), "-I.", "-x", "c", "-"], input=source, text=True, check=True)
    assert subprocess.run(["./a.out"], capture_output=True, check=True).stdout.decode() == name


@pytest.mark.parametrize(
    ("options", "message"),
    [("--bits 12", "add --int8"), ("--int8", "bit depth"), ("--int8 --packing pisp", "compressed packing")],
)
def test_unsupported_kit_is_rejected_before_writing(cli, options, message):
    assert cli("export --size 64x64 --firmware-kit kit", options).fails_with(message)
    assert not os.listdir()
