"""The TFLite converter and flatbuffer writer."""

import dataclasses
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from edgedenoise import Error
from edgedenoise.checkpoint import Checkpoint
from edgedenoise_export.onnx_graph.builder import build_onnx_model
from edgedenoise_export.onnx_graph.graph import get_input_ports
from edgedenoise_export.targets import tflite
from edgedenoise_export.verification.reference import TorchBackend
from edgedenoise_runtime import backends
from export_support import build_int8_model, create_pruned_checkpoint, measure_psnr, write_model


@pytest.mark.parametrize("name", ["edge", "edge-video"])
def test_file_is_integer_only_with_the_checkpoints_ranges(name):
    tensors = Interpreter(model_content=tflite.convert_model(build_int8_model(name))).get_tensor_details()
    assert {tensor["dtype"] for tensor in tensors} == {np.int8, np.int32}
    scales = np.array([tensor["quantization"][0] for tensor in tensors])
    for low, high in Checkpoint.load(name).description.ranges.values():
        assert np.isclose(scales, (high - low) / 255, rtol=1e-6).any()


def test_buffers_are_aligned_and_operators_have_their_int8_versions():
    file = tflite.convert_model(build_int8_model("edge-video"))
    model, file_address = schema.Model.GetRootAs(file), np.frombuffer(file, np.uint8).ctypes.data
    buffers = [model.Buffers(index).DataAsNumpy() for index in range(1, model.BuffersLength())]
    assert {(buffer.ctypes.data - file_address) % 16 for buffer in buffers} == {0}
    opcodes = (model.OperatorCodes(index) for index in range(model.OperatorCodesLength()))
    versions = {"CONV_2D": 3} | dict.fromkeys(
        ("ADD", "SUB", "MUL", "CONCATENATION", "PAD", "RESIZE_NEAREST_NEIGHBOR"), 2
    )
    assert {opcode.BuiltinCode(): opcode.Version() for opcode in opcodes} == {
        getattr(schema.BuiltinOperator, name): version for name, version in versions.items()
    }


@pytest.mark.parametrize("architecture", ["edge-video", "scunet", "unet"])
def test_float_file_matches_torch(architecture):
    torch.manual_seed(0)
    checkpoint = create_pruned_checkpoint(architecture)
    checkpoint.network.convert_input_curve("signed_sqrt")
    exportable, rng = checkpoint.to_exportable(int8=False), np.random.default_rng(0)
    path = write_model(build_onnx_model(exportable, (256, 128)), "model.tflite")
    inputs = {
        port.name: rng.random(port.get_shape(256, 128), np.float32) for port in get_input_ports(exportable.contract)
    }
    actual = backends.load_backend(path).run(inputs)
    for name, expected in TorchBackend(exportable).run(inputs).items():
        np.testing.assert_allclose(actual[name], expected, atol=1e-4 * np.abs(expected).max())


def test_scunet_student_keeps_its_ends_and_attention_in_float():
    model = build_int8_model("scunet-student", (256, 256))
    float_layers = model.contract.provenance["float_layers"]
    assert {"attention's products and softmax", "11 of the 65 weighted layers"} <= set(float_layers)
    float_names = {
        tensor.name for tensor in model.model.graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT
    }
    is_float = [node.input[1] in float_names for node in model.model.graph.node if node.op_type == "Conv"]
    assert (is_float[0], is_float[len(is_float) // 2], is_float[-1]) == (True, False, True)
    expected = measure_psnr("scunet-student")
    for path in ("model.tflite", "model.xml"):
        assert measure_psnr(write_model(model, Path(path))) == pytest.approx(expected, abs=0.3)


def test_unsupported_operator_is_named():
    model = build_int8_model("edge")
    planar_model = onnx.ModelProto.FromString(model.planar_model.SerializeToString())
    next(node for node in planar_model.graph.node if node.op_type == "Relu").op_type = "Softplus"
    with pytest.raises(Error, match="needs the operators Softplus"):
        tflite.convert_model(dataclasses.replace(model, planar_model=planar_model))
