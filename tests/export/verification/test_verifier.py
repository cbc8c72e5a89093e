"""The verify command."""

import copy
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

from edgedenoise.checkpoint import Checkpoint
from edgedenoise_runtime import bundled
from export_support import build_int8_model, write_model
from support import ROOT, SMALL_OPTIONS


def edit_initializer(model, name, transform):
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    tensor.CopyFrom(numpy_helper.from_array(transform(numpy_helper.to_array(tensor)), name))


def find_weight_inputs(model, layer):
    """Return the names of the codes and scales of the convolution before the quantization point `layer`."""
    producers = {node.output[0]: node for node in model.graph.node}
    node = next(node for node in model.graph.node if node.name == f"{layer}.quantize")
    while node.op_type != "Conv":
        node = producers[node.input[0]]
    return producers[node.input[1]].input[:2]


@pytest.mark.parametrize("name", bundled.list_names(".onnx"))
def test_bundled_file_matches_its_checkpoint(cli, name):
    result = cli("verify --json", name).json
    assert {check["backend"] for check in result["checks"]} == {"openvino", "onnxruntime"}
    assert len(result["worst_layers"]) == 3


def test_released_model_file_matches_its_checkpoint(cli):
    released = ROOT / "tests/released"
    result = cli("verify --json", released / "model-1.onnx", "--checkpoint", released / "checkpoint-1.safetensors").json
    assert result["passed"] and result["layers_from"] == "the file"


def test_reported_loss_does_not_depend_on_the_format_or_size(cli):
    write_model(build_int8_model("edge", (1024, 768)), "large.tflite")
    expected, actual = (
        {check["frame"]: check["lost_db"] for check in cli("verify --json", model).json["checks"]}
        for model in ("edge", "large.tflite")
    )
    assert actual == pytest.approx(expected, abs=0.15)


def test_wrong_channel_order_fails(cli):
    broken = copy.deepcopy(build_int8_model("edge"))
    edit_initializer(
        broken.model, find_weight_inputs(broken.model, "rise.0.first.site")[0], lambda codes: codes[:, ::-1]
    )
    assert cli("verify", write_model(broken, "broken.onnx")).fails_with("failed verification")


@pytest.mark.parametrize("layer", ["down.1.0.projection.site", "down.2.2.first.site", "rise.0.second.site"])
def test_layer_with_a_wrong_scale_is_named(cli, layer):
    broken = copy.deepcopy(build_int8_model("edge"))
    edit_initializer(broken.model, find_weight_inputs(broken.model, layer)[1], lambda scales: scales * np.float32(1.3))
    assert cli("verify", write_model(broken, "broken.onnx")).fails_with(f"layer {layer} ")


@pytest.mark.parametrize("checkpoint", ["edge-lite", "edge-video", "scunet-student", "small.safetensors"])
def test_checkpoint_of_another_shape_reports_error(cli, checkpoint):
    Checkpoint.untrained("edge", SMALL_OPTIONS["edge"]).save(Path("small.safetensors"))
    assert cli("verify edge --checkpoint", checkpoint).fails_with("was not exported from this checkpoint")
