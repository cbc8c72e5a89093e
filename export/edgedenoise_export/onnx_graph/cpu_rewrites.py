"""Rewrites that speed up a recurrent INT8 graph on the CPU kernels of ONNX Runtime and OpenVINO. They are exact.

A recurrent network applies arithmetic directly to its inputs. For those operators OpenVINO chooses NCHW, and reorders
every operand, and ONNX Runtime has no INT8 Sub and resizes one element at a time. So they run here on row matrices:
uint8 NHWC tensors with the shape (rows, columns * channels), for which no layout is left to choose.
"""

import numpy as np
import onnx_ir as ir

from .channels_last import NhwcCodes
from .graph import (
    TO_NHWC,
    add_constant,
    add_node,
    get_array,
    get_inputs,
    get_producer_inputs,
)
from .qdq import get_codes


def _get_channel_count(value: ir.Value) -> int:
    assert value.shape is not None and isinstance(value.shape[1], int), value
    return value.shape[1]


def _get_output_codes(node: ir.Node) -> ir.Value:
    """Return the output of the QuantizeLinear that follows `node`."""
    return node.outputs[0].consumers()[0].outputs[0]


class _Rewriter:
    """`matrices` maps NCHW codes to their row matrix. Unused nodes are removed when the model is serialized."""

    def __init__(self, graph: ir.Graph, nhwc_codes: NhwcCodes) -> None:
        self.graph, self.nhwc_codes = graph, nhwc_codes
        self.matrices = {planar: add_node(graph, "Flatten", codes, axis=2) for planar, codes in nhwc_codes.items()}

    def _add_shape_operator(self, op_type: str, value: ir.Value, *integers: int) -> ir.Value:
        """Add an operator whose second input is a list of integers."""
        constant = add_constant(self.graph, f"{op_type}.{len(self.graph.initializers)}", np.array(integers))
        return add_node(self.graph, op_type, value, constant)

    def has_matrices(self, node: ir.Node) -> bool:
        return all(get_codes(value) in self.matrices for value in get_inputs(node))

    def rewrite_resize(self, node: ir.Node) -> None:
        """Upsample by 2 with Concat, which copies whole pixels and rows. Only other rewritten nodes use the result."""
        source = add_node(self.graph, "Transpose", get_codes(get_inputs(node)[0]), perm=TO_NHWC)
        pixels = self._add_shape_operator("Squeeze", source, 0)
        widened = add_node(self.graph, "Flatten", add_node(self.graph, "Concat", pixels, pixels, axis=2), axis=1)
        rows = self._add_shape_operator("Unsqueeze", widened, 1)
        row_pairs = add_node(self.graph, "Concat", rows, rows, axis=1)
        self.matrices[_get_output_codes(node)] = add_node(self.graph, "Flatten", row_pairs, axis=2)

    def rewrite_arithmetic(self, node: ir.Node) -> None:
        operands = []
        for index, value in enumerate(get_inputs(node)):
            codes, scale, zero_point = get_producer_inputs(value)
            if node.op_type == "Sub" and index == 1:
                scale = add_constant(self.graph, f"{node.name}.negated_scale", -get_array(scale))
            operands.append(add_node(self.graph, "DequantizeLinear", self.matrices[codes], scale, zero_point))
        result = add_node(self.graph, "Add" if node.op_type == "Sub" else node.op_type, *operands)
        codes = _get_output_codes(node)
        self.matrices[codes] = add_node(self.graph, "QuantizeLinear", result, *get_producer_inputs(codes)[1:])
        pixels = self._add_shape_operator("Reshape", self.matrices[codes], 0, -1, _get_channel_count(codes))
        self.nhwc_codes[codes] = self._add_shape_operator("Unsqueeze", pixels, 0)


def rewrite_for_cpu(graph: ir.Graph, nhwc_codes: NhwcCodes) -> None:
    """Rewrite the operators of an integer-only `graph` that depend only on `nhwc_codes`, and add their results to it.

    `graph` must have inferred shapes.
    """
    nodes, rewriter = list(graph), _Rewriter(graph, nhwc_codes)
    for node in nodes:
        if node.op_type == "Resize":
            rewriter.rewrite_resize(node)
        elif node.op_type in ("Add", "Sub", "Mul") and rewriter.has_matrices(node):
            rewriter.rewrite_arithmetic(node)
