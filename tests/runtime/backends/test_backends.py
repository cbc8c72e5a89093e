"""The inference backends."""

import os
import shutil
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest

from edgedenoise import Error, Runtime
from edgedenoise_export.onnx_graph.graph import get_input_ports
from edgedenoise_export.verification.reference import TorchBackend
from edgedenoise_runtime import backends, bundled
from edgedenoise_runtime.errors import is_module_installed
from export_support import (
    RAW,
    SCENE,
    SIZE,
    build_int8_model,
    load_exportable,
    measure_clip_psnr,
    measure_psnr,
    write_model,
)
from support import COMMAND, GAINS, compute_psnr, simulate_raw_frame


@pytest.mark.parametrize("name", ["edge", "edge-video"])
def test_backends_and_simulation_agree_over_a_clip(name):
    scores = [
        measure_clip_psnr(name, backend="onnxruntime"),
        measure_clip_psnr(name, backend="openvino"),
        measure_clip_psnr(write_model(build_int8_model(name), "model.tflite")),
        measure_clip_psnr(write_model(build_int8_model(name), "model.xml")),
        measure_clip_psnr(TorchBackend(load_exportable(name))),
    ]
    assert np.ptp(scores) < 0.05


@pytest.mark.parametrize(("path", "name"), [("m.onnx", "onnxruntime"), ("m.onnx", "openvino"), ("m.tflite", "tflite")])
def test_backend_keeps_no_state_and_reuses_no_output(path, name):
    backend = backends.load_backend(write_model(build_int8_model("edge-video"), path), name)
    rng, ports = np.random.default_rng(0), get_input_ports(backend.contract)
    first, second = (
        {port.name: port.spec.quantize(rng.random(port.get_shape(*SIZE))) for port in ports} for _ in range(2)
    )
    outputs = backend.run(first)
    expected = {name: array.copy() for name, array in outputs.items()}
    assert set(outputs) == {"clean", "next_average", "next_state"}
    assert (backend.run(second)["next_average"] != expected["next_average"]).any()
    np.testing.assert_equal(outputs, expected)
    np.testing.assert_equal(backend.run(first), expected)


@pytest.mark.parametrize("name", bundled.list_names(".onnx"))
def test_bundled_file_takes_the_smallest_frame(name):
    image = Runtime(name, "os04a10").process(simulate_raw_frame(np.full((16, 16, 3), 120), electrons=1e6), GAINS)
    assert np.abs(image - 120.0).mean() < 4


def test_openvino_does_not_saturate_without_vnni():
    np.save("raw.npy", RAW)
    command = [*COMMAND, "process", "raw.npy", "-o", "avx2.png", "--bits", "16", "--backend", "openvino"]
    # With AWB, the PSNR would also depend on each backend's estimate of the illuminant.
    command += ["--white-balance", ",".join(map(str, GAINS))]
    subprocess.run(command, env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}, check=True)
    expected = compute_psnr(Runtime(backend="onnxruntime").process(RAW, GAINS), SCENE)
    assert compute_psnr(cv2.imread("avx2.png")[..., ::-1], SCENE) == pytest.approx(expected, abs=0.05)


def test_openvino_caches_compiled_models_only_if_it_can(monkeypatch):
    path = write_model(build_int8_model("edge"), "model.xml")
    expected = measure_psnr(path)
    assert list(Path(".cache/edgedenoise/openvino").iterdir())
    # No user, not even root, can create a directory below a file.
    monkeypatch.setenv("XDG_CACHE_HOME", str(path.resolve() / "cache"))
    assert measure_psnr(path) == expected


@pytest.mark.parametrize(
    ("device", "message"), [("libabsent_delegate.so", "no device"), ("model.tflite", "cannot load")]
)
@pytest.mark.filterwarnings("ignore:.*Delegate.__del__")  # LiteRT's destructor fails after a failed load.
def test_invalid_tflite_delegate_reports_error(device, message):
    with pytest.raises(Error, match=message):
        Runtime(write_model(build_int8_model("edge"), "model.tflite"), device=device)


def test_onnx_runtime_loads_a_path_that_is_not_utf8():
    path = shutil.copy(bundled.resolve_model_path("edge"), os.fsdecode(b"cam\xe9ra.onnx"))
    assert measure_psnr(path, backend="onnxruntime") == measure_psnr("edge", backend="onnxruntime")


def test_qnn_names_its_missing_requirement():
    message = "fixed size" if is_module_installed("onnxruntime_qnn") else "pip install onnxruntime-qnn"
    with pytest.raises(Error, match=message):
        Runtime("edge", backend="onnxruntime", device="qnn")
