"""INT8 as QuantizeLinear and DequantizeLinear nodes (QDQ), the form that every target is converted from.

Activations are unsigned. With signed ones ONNX Runtime fuses half the graph, and OpenVINO computes attention wrongly.
"""

from collections.abc import Collection
from functools import partial

import numpy as np
import onnx_ir as ir
import torch

from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.contract import Contract
from edgedenoise_runtime.errors import Error

from ..quantization.fake_quantization import Ranges, calculate_scale_zero_point, calculate_weight_scales
from .graph import (
    add_constant,
    add_node,
    find_producer,
    get_array,
    get_input_ports,
    get_inputs,
    get_output_ports,
    get_producer_inputs,
    insert_after,
    replace_output,
    replace_uses,
)
from .tracing import MARKER_DOMAIN

Quantization = tuple[float, int]  # scale, zero point
# The suffixes of the names of an activation's two nodes, and of a layer's quantized initializers.
QUANTIZE_SUFFIX, DEQUANTIZE_SUFFIX = ".quantize", ".dequantize"
WEIGHT_CODES_SUFFIX, WEIGHT_SCALE_SUFFIX = ".weight.codes", ".weight.scale"


def add_quantizer(graph: ir.Graph, source: ir.Value, name: str, quantization: Quantization) -> ir.Value:
    """Return `source` after a QuantizeLinear and a DequantizeLinear."""
    scale = add_constant(graph, f"{name}.scale", np.float32(quantization[0]))
    zero_point = add_constant(graph, f"{name}.zero_point", np.uint8(quantization[1]))
    codes = add_node(graph, "QuantizeLinear", source, scale, zero_point, name=name + QUANTIZE_SUFFIX)
    return add_node(graph, "DequantizeLinear", codes, scale, zero_point, name=name + DEQUANTIZE_SUFFIX)


def get_quantization(node: ir.Node) -> Quantization:
    """Return the parameters of an activation's QuantizeLinear or DequantizeLinear."""
    scale, zero_point = map(get_array, get_inputs(node)[1:])
    return float(scale), int(zero_point)


def get_codes(dequantized: ir.Value) -> ir.Value:
    """Return the integer tensor from which a DequantizeLinear computes `dequantized`."""
    return get_producer_inputs(dequantized)[0]


def find_quantization(value: ir.Value) -> Quantization | None:
    """Return the parameters with which `value` was dequantized, or None for a float activation."""
    while transpose := find_producer(value, "Transpose"):
        value = get_inputs(transpose)[0]
    dequantize = find_producer(value, "DequantizeLinear")
    return None if dequantize is None else get_quantization(dequantize)


def quantize_activations(graph: ir.Graph, ranges: Ranges) -> None:
    """Replace each marker of `trace_network` with a quantizer."""
    for marker in [node for node in graph if node.domain == MARKER_DOMAIN]:
        name, source, result = marker.attributes["name"].as_string(), get_inputs(marker)[0], marker.outputs[0]
        if name not in ranges:
            raise Error(f"the checkpoint has no INT8 range for {name}; give --calibration a directory of frames")
        if clip := find_producer(source, "Clip"):
            unclipped, *bounds = get_inputs(clip)
            # The quantizer saturates at the same bounds, and a Clip before it would prevent fusion with its layer.
            if np.allclose([get_array(bound) for bound in bounds], ranges[name]):
                source = unclipped
        quantized = add_quantizer(graph, source, name, calculate_scale_zero_point(*ranges[name]))
        replace_uses(result, quantized)


def quantize_ports(graph: ir.Graph, contract: Contract) -> None:
    """Put a quantizer after each float input, and end each float output with a DequantizeLinear of its own.

    rknn-toolkit2 crashes if an output also feeds a convolution.
    """
    for value, port in zip(graph.inputs, get_input_ports(contract), strict=True):
        name, quantization = port.name, (port.spec.scale, port.spec.zero_point)
        insert_after(value, partial(add_quantizer, graph, name=name, quantization=quantization))
    for index, port in enumerate(get_output_ports(contract)):
        value, quantization = graph.outputs[index], (port.spec.scale, port.spec.zero_point)
        dequantize = find_producer(value, "DequantizeLinear")
        if dequantize is not None and np.allclose(get_quantization(dequantize), quantization):
            replace_output(graph, index, add_node(graph, "DequantizeLinear", *get_inputs(dequantize)))
        else:
            replace_output(graph, index, add_quantizer(graph, value, port.name, quantization))


def quantize_resize_outputs(graph: ir.Graph) -> None:
    """Nearest-neighbour resizing keeps its input's codes, but backends infer that only from a quantizer after it."""
    for node in [node for node in graph if node.op_type == "Resize"]:
        if quantization := find_quantization(get_inputs(node)[0]):
            insert_after(node.outputs[0], partial(add_quantizer, graph, name=str(node.name), quantization=quantization))


def _add_quantized_constant(
    graph: ir.Graph, name: str, values: Array, scales: Array, axis: int, dtype: type[np.integer]
) -> ir.Value:
    limits = np.iinfo(dtype)
    codes = np.rint(values / scales).astype(float).clip(limits.min, limits.max).astype(dtype)
    arrays = {"codes": codes, "scale": scales.ravel(), "zero_point": np.zeros(scales.size, dtype)}
    inputs = [add_constant(graph, f"{name}.{suffix}", array) for suffix, array in arrays.items()]
    return add_node(graph, "DequantizeLinear", *inputs, axis=axis)


def quantize_weights(graph: ir.Graph, float_weight_names: Collection[str]) -> None:
    """Quantize the weight and bias of each layer whose input is quantized, except for `float_weight_names`."""
    for node in [node for node in graph if node.op_type in ("Conv", "ConvTranspose", "MatMul")]:
        source, weight, *biases = get_inputs(node)
        if not weight.is_initializer() or weight.name in float_weight_names:
            continue
        if (quantization := find_quantization(source)) is None:
            continue
        kernel, axis = get_array(weight), int(node.op_type != "Conv")
        scales = calculate_weight_scales(torch.tensor(kernel), axis).numpy()
        node.replace_input_with(1, _add_quantized_constant(graph, f"{node.name}.weight", kernel, scales, axis, np.int8))
        for bias in biases:
            bias_scales = scales.ravel() * np.float32(quantization[0])
            quantized = _add_quantized_constant(graph, f"{node.name}.bias", get_array(bias), bias_scales, 0, np.int32)
            node.replace_input_with(2, quantized)
