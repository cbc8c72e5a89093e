"""OpenVINO's IR: an .xml graph, with its weights in a .bin file beside it."""

from pathlib import Path

from edgedenoise_runtime.errors import import_optional

from ..onnx_graph.builder import OnnxModel


def write_model(onnx_model: OnnxModel, path: Path) -> None:
    """The ONNX metadata, which includes the contract, becomes the IR's runtime information."""
    openvino = import_optional("openvino", "openvino")
    model = openvino.Core().read_model(onnx_model.model.SerializeToString())
    openvino.save_model(model, path, compress_to_fp16=False)
