"""The NHWC inputs and outputs of an .onnx file.

ONNX Runtime and OpenVINO run INT8 convolutions in NHWC, and remove a Transpose that is next to one.
"""

from functools import partial

import numpy as np
import onnx_ir as ir

from edgedenoise_runtime.contract import Contract

from .graph import (
    TO_NCHW,
    TO_NHWC,
    Port,
    add_node,
    get_input_ports,
    get_inputs,
    get_output_ports,
    insert_after,
    replace_output,
    replace_uses,
)
from .qdq import get_codes

# The uint8 NHWC tensor that replaces the NCHW output of a QuantizeLinear.
NhwcCodes = dict[ir.Value, ir.Value]


def get_input_codes(graph: ir.Graph) -> NhwcCodes:
    """Map the output of each input's QuantizeLinear to the input, which `convert_ports` will declare as uint8 NHWC."""
    return {value.consumers()[0].outputs[0]: value for value in graph.inputs}


def _dequantize_to_nchw(graph: ir.Graph, codes: ir.Value, parameters: list[ir.Value]) -> ir.Value:
    if codes.is_graph_input():
        # This pair changes no code, but OpenVINO runs the next layer in float unless a QuantizeLinear precedes it.
        codes = add_node(graph, "QuantizeLinear", add_node(graph, "DequantizeLinear", codes, *parameters), *parameters)
    return add_node(graph, "Transpose", add_node(graph, "DequantizeLinear", codes, *parameters), perm=TO_NCHW)


def _declare_port(value: ir.Value, port: Port, size: tuple[int, int] | None) -> None:
    shape = port.get_shape(*size or (0, 0))
    value.type = ir.TensorType(ir.DataType.from_numpy(np.dtype(port.spec.dtype)))
    value.shape = ir.Shape(shape if size else (1, f"{port.name}_rows", f"{port.name}_columns", shape[3]))


def convert_ports(graph: ir.Graph, contract: Contract, nhwc_codes: NhwcCodes) -> None:
    """Give a graph with float NCHW ports the contract's ports. `nhwc_codes` is empty for a float model."""
    for value, port in zip(graph.inputs, get_input_ports(contract), strict=True):
        if contract.precision != "int8":
            insert_after(value, partial(add_node, graph, "Transpose", perm=TO_NCHW))
        _declare_port(value, port, contract.size)
    for index, port in enumerate(get_output_ports(contract)):
        value = graph.outputs[index]
        if contract.precision == "int8":
            value = get_codes(value)
        replace_output(graph, index, nhwc_codes.get(value) or add_node(graph, "Transpose", value, perm=TO_NHWC))
        _declare_port(graph.outputs[index], port, contract.size)
    for planar_codes, codes in nhwc_codes.items():
        for dequantize in planar_codes.consumers():
            replace_uses(dequantize.outputs[0], _dequantize_to_nchw(graph, codes, get_inputs(dequantize)[1:]))
