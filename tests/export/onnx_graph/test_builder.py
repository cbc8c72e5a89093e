"""The intermediate ONNX model."""

import numpy as np
import onnx
import pytest

from edgedenoise_export.onnx_graph.graph import get_input_ports
from edgedenoise_runtime import backends
from export_support import SIZE, build_int8_model, write_model
from support import ROOT


@pytest.mark.parametrize(("name", "extra_operators"), [("edge", set()), ("edge-video", {"Sub", "Mul"})])
def test_fixed_size_graph_has_only_operators_that_npus_run(name, extra_operators):
    graph = build_int8_model(name).model.graph
    operators = {node.op_type for node in graph.node} - {"QuantizeLinear", "DequantizeLinear"}
    assert operators == {"Conv", "Relu", "Add", "Resize", "Concat", "Transpose"} | extra_operators
    assert {tensor.data_type for tensor in graph.initializer if len(tensor.dims) == 4} == {onnx.TensorProto.INT8}


def test_file_has_no_source_paths():
    assert str(ROOT).encode() not in build_int8_model("edge").model.SerializeToString()


def test_cpu_rewrites_change_no_output_code():
    fixed, rewritten = build_int8_model("edge-video"), build_int8_model("edge-video", None)
    assert "Sub" not in {node.op_type for node in rewritten.model.graph.node}
    rng, ports = np.random.default_rng(0), get_input_ports(fixed.contract)
    inputs = {port.name: rng.integers(0, 256, port.get_shape(*SIZE), np.uint8) for port in ports}
    expected, actual = (
        backends.load_backend(write_model(model, "model.onnx"), "onnxruntime").run(inputs)
        for model in (fixed, rewritten)
    )
    np.testing.assert_equal(actual, expected)


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
def test_rewritten_graph_takes_the_smallest_size(backend):
    model = build_int8_model("edge-video", None)
    size = (model.contract.multiple,) * 2
    inputs = {port.name: np.zeros(port.get_shape(*size), np.uint8) for port in get_input_ports(model.contract)}
    outputs = backends.load_backend(write_model(model, "model.onnx"), backend).run(inputs)
    assert [outputs[state.output_name].shape for state in model.contract.states] == [
        inputs[state.name].shape for state in model.contract.states
    ]
