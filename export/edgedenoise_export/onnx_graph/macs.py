"""Multiply-accumulates (MACs), counted from an ONNX graph. This module needs onnx, but not torch."""

import math

import onnx
import onnx_ir as ir
import onnxsim

from edgedenoise_runtime.contract import Contract

from .graph import get_input_ports, get_inputs, get_shape, infer_shapes, to_proto


def _count_node_macs(node: ir.Node) -> int:
    source_shape, weight_shape, output_shape = map(get_shape, [*get_inputs(node)[:2], node.outputs[0]])
    if node.op_type == "MatMul":
        return math.prod(output_shape) * source_shape[-1]
    return math.prod(output_shape if node.op_type == "Conv" else source_shape) * math.prod(weight_shape[1:])


def count_macs(model: onnx.ModelProto, contract: Contract, size: tuple[int, int]) -> int:
    """Count the convolutions and matrix products, attention's included, for a tile of `size`. A MAC is two FLOPs."""
    resized = ir.from_proto(model)
    for value, port in zip(resized.graph.inputs, get_input_ports(contract), strict=True):
        value.shape = ir.Shape(port.get_shape(*size))
    model = to_proto(resized)
    if any(node.op_type == "Shape" for node in model.graph.node):
        # Shape inference alone cannot follow the sizes that the graph computes.
        model = onnxsim.simplify(model, perform_optimization=False)[0]
    nodes = infer_shapes(model).graph
    return sum(_count_node_macs(node) for node in nodes if node.op_type in ("Conv", "ConvTranspose", "MatMul"))
