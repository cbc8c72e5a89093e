"""Loading model files: damaged ones, and those of earlier releases."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from edgedenoise import Error, RawFrame, Runtime, Sensor
from edgedenoise_runtime import bundled
from edgedenoise_runtime.contract import Contract
from runtime_support import load_backend
from support import ROOT, compute_max_abs_error

RELEASED = ROOT / "tests/released"


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
def test_invalid_model_files_report_error(backend):
    content = bundled.resolve_model_path(None).read_bytes()
    model = onnx.load_from_string(content)
    contents = {"truncated": content[:50_000], "is empty": b""}
    for message, metadata in {"no edgedenoise contract": {}, "version 9": {"edgedenoise": '{"version": 9}'}}.items():
        onnx.helper.set_model_props(model, metadata)
        contents[message] = model.SerializeToString()
    for message, content in contents.items():
        Path("model.onnx").write_bytes(content)
        with pytest.raises(Error, match=message):
            Runtime("model.onnx", backend=backend)
    with pytest.raises(Error, match="does not exist"):
        Runtime("missing.onnx", backend=backend)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"input_curve": "srgb"}, "input_curve=srgb is invalid"),
        ({"multiple": 4}, "divisible by each cell"),
        ({"domain": "srgb", "curve": "srgb", "output_format": "raw"}, "output_format=raw is invalid"),
    ],
)
def test_inconsistent_contract_is_rejected(changes, message):
    mapping = json.loads(load_backend("edge-video").contract.to_json())
    with pytest.raises(Error, match=message):
        Contract.from_json(json.dumps(mapping | changes), "model.onnx")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("gray_world", {"white_balance": "gray-world"}),
        ("digital_gain", {"white_balance": "d65", "digital_gain": 16}),
        ("nv12", {"white_balance": "d65", "strength": 0.5, "output": "nv12"}),
        ("raw", {"output": "raw"}),
    ],
)
def test_release_0_3_0_model_gives_the_same_pixels(name, options):
    """Release 0.3.0 exported the model, and wrote the expected outputs with these options."""
    runtime = Runtime(RELEASED / "model-1.onnx", backend="onnxruntime")
    arrays = np.load(RELEASED / "model-1-outputs.npz")
    frame = RawFrame(arrays["input"], Sensor.load("os04a10", bayer="GRBG", bits=12))
    assert runtime.contract.input_curve == "sqrt"
    assert compute_max_abs_error(runtime.process(frame, **options), arrays[name]) <= 1
