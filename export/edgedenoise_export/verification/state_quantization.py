"""The check that a file reads each state with the scale and zero point with which it writes it.

Firmware copies a state's codes from the output to the input, so a mismatch would be applied again in every frame.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx_ir as ir

from edgedenoise_runtime.contract import Contract
from edgedenoise_runtime.errors import import_optional

from ..onnx_graph.qdq import Quantization, get_quantization
from ..quantization.fake_quantization import MAX_CODE
from ..targets import rockchip

# Every quantization with which each port is read or written, by the port's name.
PortQuantizations = dict[str, set[Quantization]]


def _find_onnx_dequantizers(value: ir.Value) -> Iterator[Quantization]:
    for node in value.consumers():
        if node.op_type == "DequantizeLinear":
            yield get_quantization(node)
        else:
            yield from _find_onnx_dequantizers(node.outputs[0])


def _find_onnx_quantizers(value: ir.Value | None) -> Iterator[Quantization]:
    if value is not None and (node := value.producer()):
        if node.op_type == "QuantizeLinear":
            yield get_quantization(node)
        else:
            yield from _find_onnx_quantizers(node.inputs[0])


def _read_onnx_ports(path: Path) -> PortQuantizations:
    graph = ir.load(path).graph
    inputs = {str(value.name): set(_find_onnx_dequantizers(value)) for value in graph.inputs}
    return inputs | {str(value.name): set(_find_onnx_quantizers(value)) for value in graph.outputs}


def _read_openvino_scalar(node: Any, input_index: int) -> float:
    source = node.input_value(input_index).get_node()
    return _read_openvino_scalar(source, 0) if source.get_type_name() == "Convert" else float(source.data.item())


def _find_openvino_dequantizers(node: Any, zero_point: int = 0) -> Iterator[Quantization]:
    """The IR dequantizes with a Convert, an optional Subtract and a Multiply."""
    for consumer in (target.get_node() for target in node.output(0).get_target_inputs()):
        if consumer.get_type_name() == "Multiply":
            yield _read_openvino_scalar(consumer, 1), zero_point
        elif consumer.get_type_name() == "Subtract":
            yield from _find_openvino_dequantizers(consumer, round(_read_openvino_scalar(consumer, 1)))
        elif consumer.get_type_name() != "ShapeOf":
            yield from _find_openvino_dequantizers(consumer)


def _find_openvino_quantizers(node: Any) -> Iterator[Quantization]:
    if node.get_type_name() == "FakeQuantize":
        low, high = (_read_openvino_scalar(node, index) for index in (1, 2))
        yield (high - low) / MAX_CODE, round(-low * MAX_CODE / (high - low))
    elif node.get_input_size():
        yield from _find_openvino_quantizers(node.input_value(0).get_node())


def _read_openvino_ports(path: Path) -> PortQuantizations:
    model = import_optional("openvino", "openvino").Core().read_model(path)
    inputs = {name: set(_find_openvino_dequantizers(port.node)) for port in model.inputs for name in port.names}
    return inputs | {name: set(_find_openvino_quantizers(port.node)) for port in model.outputs for name in port.names}


def _read_port_quantizations(path: Path) -> PortQuantizations:
    suffix = path.suffix.lower()
    if suffix == ".tflite":
        from ..targets import flatbuffer

        return flatbuffer.read_port_quantizations(path.read_bytes())
    if suffix == ".rknn":
        return rockchip.read_port_quantizations(path.read_bytes())
    return _read_openvino_ports(path) if suffix == ".xml" else _read_onnx_ports(path)


def _format_quantizations(quantizations: set[Quantization]) -> str:
    texts = (f"scale {scale:.6g} and zero point {zero_point}" for scale, zero_point in sorted(quantizations))
    return ", ".join(texts) or "no quantization"


def find_state_mismatches(path: Path, contract: Contract) -> Iterator[str]:
    """Describe each state of the INT8 file `path` whose input, output and contract are not quantized identically."""
    ports = _read_port_quantizations(path) if contract.states else {}
    for state in contract.states:
        expected = state.tensor.scale, state.tensor.zero_point
        read, written = ports.get(state.name, set()), ports.get(state.output_name, set())
        # cpu_rewrites subtracts a tensor by negating its scale.
        matches = (
            math.isclose(abs(scale), expected[0], rel_tol=1e-5) and zero_point == expected[1]
            for scale, zero_point in read | written
        )
        if not (read and written and all(matches)):
            yield (
                f"the state {state.name!r} is quantized differently: its input has {_format_quantizations(read)}, its "
                f"output has {_format_quantizations(written)}, and the contract has {_format_quantizations({expected})}"
            )
