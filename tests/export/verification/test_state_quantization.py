"""The check that each state's input and output are quantized identically."""

import copy

import numpy as np
import pytest
from onnx import numpy_helper

from edgedenoise_export.verification.state_quantization import find_state_mismatches
from edgedenoise_export.verification.verifier import read_contract
from export_support import SIZE, build_int8_model, write_model


def change_output_quantization(model, output_name, scale, zero_point):
    """Give the QuantizeLinear that writes `output_name`, and its DequantizeLinear nodes, new parameters."""
    producers = {node.output[0]: node for node in model.graph.node}
    quantize = producers[output_name]
    while quantize.op_type != "QuantizeLinear":
        quantize = producers[quantize.input[0]]
    parameters = {"wrong_scale": np.float32(scale), "wrong_zero_point": np.uint8(zero_point)}
    model.graph.initializer.extend(numpy_helper.from_array(np.array(value), name) for name, value in parameters.items())
    for node in model.graph.node:
        if node is quantize or (node.op_type == "DequantizeLinear" and node.input[0] == quantize.output[0]):
            node.input[1:] = parameters


def write_mismatched_model(path, size, output_name, scale, zero_point):
    broken = copy.deepcopy(build_int8_model("edge-video", size))
    change_output_quantization(
        broken.planar_model if path.endswith("tflite") else broken.model, output_name, scale, zero_point
    )
    return write_model(broken, path)


@pytest.mark.parametrize(
    ("path", "size"), [("m.onnx", SIZE), ("m.onnx", None), ("m.xml", SIZE), ("m.xml", None), ("m.tflite", SIZE)]
)
@pytest.mark.parametrize(("state", "scale", "zero_point"), [("average", 1 / 254, 0), ("state", 1 / 255, 1)])
def test_mismatch_of_one_code_is_found(path, size, state, scale, zero_point):
    correct_path = write_model(build_int8_model("edge-video", size), path)
    contract = read_contract(correct_path)
    assert not list(find_state_mismatches(correct_path, contract))
    broken_path = write_mismatched_model(path, size, f"next_{state}", scale, zero_point)
    (problem,) = find_state_mismatches(broken_path, contract)
    assert f"state {state!r}" in problem


def test_verify_fails_on_a_mismatch(cli):
    path = write_mismatched_model("m.tflite", SIZE, "next_state", 1 / 254, 0)
    assert cli("verify", path).fails_with("'state' is quantized differently")
