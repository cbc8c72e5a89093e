"""Converting the intermediate ONNX model to TFLite, operator by operator, with identical quantization.

Published converters choose their own ranges, which would undo quantization-aware training.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.contract import METADATA_KEY
from edgedenoise_runtime.errors import Error

from ..onnx_graph import qdq
from ..onnx_graph.builder import SIGN_SHIFT, OnnxModel, to_int8_contract
from ..onnx_graph.graph import (
    TO_NCHW,
    TO_NHWC,
    find_producer,
    get_array,
    get_attributes,
    get_inputs,
    get_shape,
    infer_shapes,
)
from ..onnx_graph.qdq import Quantization
from .flatbuffer import ModelWriter, Tensor, schema


def _find_sole_consumer(value: ir.Value, op_type: str) -> ir.Node | None:
    consumers = value.consumers()
    return consumers[0] if len(consumers) == 1 and consumers[0].op_type == op_type else None


def _find_output_quantization(value: ir.Value) -> Quantization | None:
    """Return the int8 parameters of the QuantizeLinear that alone reads `value`."""
    quantize = _find_sole_consumer(value, "QuantizeLinear")
    return None if quantize is None else _get_int8_quantization(quantize)


def _get_int8_quantization(node: ir.Node) -> Quantization:
    scale, zero_point = qdq.get_quantization(node)
    return scale, zero_point - SIGN_SHIFT


def _is_constant(value: ir.Value) -> bool:
    return value.is_initializer() or (
        bool(find_producer(value, "DequantizeLinear")) and qdq.get_codes(value).is_initializer()
    )


def _read_constant(value: ir.Value) -> tuple[Array, Array | None]:
    """Return a weight's or a bias's data and, if it is quantized, its scales."""
    if dequantize := find_producer(value, "DequantizeLinear"):
        codes, scales, _ = map(get_array, get_inputs(dequantize))
        return codes, scales
    return get_array(value), None


def _get_output_shape(node: ir.Node) -> tuple[int, ...]:
    return get_shape(node.outputs[0])


class _Converter:
    """`tensors` maps each ONNX value to its TFLite tensor. A fused operator's values share one tensor.

    A handler returns the tensor of its node's first output, or None if it has stored its results in `tensors`.
    """

    def __init__(self) -> None:
        self.writer = ModelWriter()
        self.tensors: dict[ir.Value, Tensor] = {}
        self.handlers: dict[str, Callable[[ir.Node], Tensor | None]] = {
            "QuantizeLinear": lambda node: self.writer.convert_type(self.get_input(node), _get_int8_quantization(node)),
            "DequantizeLinear": lambda node: None if _is_constant(node.outputs[0]) else self.get_input(node),
            "Transpose": lambda node: self.get_input(node).transpose(get_attributes(node)["perm"]),
            "Reshape": lambda node: self.writer.reshape_tensor(self.get_input(node), _get_output_shape(node)),
            "Conv": self.convert_conv,
            "ConvTranspose": self.convert_conv,
            "MatMul": self.convert_matmul,
            **dict.fromkeys(("Add", "Sub", "Mul", "Div"), self.convert_arithmetic),
            "Relu": lambda node: self.convert_unary(node, "RELU"),
            "Clip": self.convert_clip,
            "LeakyRelu": lambda node: self.convert_unary(node, "LEAKY_RELU", "LeakyRelu", **get_attributes(node)),
            "Gelu": lambda node: self.convert_unary(node, "GELU", "Gelu"),
            "Softmax": lambda node: self.convert_unary(node, "SOFTMAX", "Softmax", uses_last_axis=True, beta=1.0),
            "LayerNormalization": self.convert_layer_norm,
            "MaxPool": self.convert_max_pool,
            "Resize": self.convert_resize,
            "Concat": self.convert_concat,
            "Split": self.convert_split,
            "Slice": self.convert_slice,
        }

    def get_input(self, node: ir.Node) -> Tensor:
        return self.tensors[get_inputs(node)[0]]

    def convert_to_float(self, value: ir.Value, in_onnx_order: bool = False) -> Tensor:
        tensor = self.writer.reorder_axes(self.tensors[value]) if in_onnx_order else self.tensors[value]
        return self.writer.convert_type(tensor, None)

    def add_operand(self, value: ir.Value, axis_order: tuple[int, ...], keep_int8: bool = False) -> int:
        if value.is_initializer():
            return self.writer.add_constant(np.array(get_array(value), ndmin=len(axis_order)).transpose(axis_order))
        tensor = self.tensors[value] if keep_int8 else self.convert_to_float(value)
        return self.writer.reorder_axes(tensor, axis_order).index

    @staticmethod
    def fuse_relu(value: ir.Value) -> tuple[list[ir.Value], int]:
        """Return `value` and the output of a Relu that alone reads it, and the schema's fused activation."""
        if relu := _find_sole_consumer(value, "Relu"):
            return [value, relu.outputs[0]], schema.ActivationFunctionType.RELU
        return [value], schema.ActivationFunctionType.NONE

    def add_conv(
        self,
        node: ir.Node,
        source: Tensor,
        kernel: Array,
        scales: Array | None,
        bias: Array | None,
        result: ir.Value,
        shape: tuple[int, ...],
        is_padded: bool = False,
    ) -> None:
        """Add a convolution with an OHWI `kernel` and the NCHW output `shape`, which computes `result`."""
        values, activation = self.fuse_relu(result)
        quantization = _find_output_quantization(values[-1])
        bias, bias_scales = np.zeros(len(kernel), np.float32) if bias is None else bias, None
        if scales is None:
            source, quantization = self.writer.convert_type(source, None), None
        elif source.quantization and quantization:
            bias_scales = scales * np.float32(source.quantization[0])
            bias = bias if bias.dtype == np.int32 else np.rint(bias / bias_scales).astype(np.int32)
        else:
            raise Error(f"TFLite has no {node.op_type} with INT8 weights between float tensors")
        stride = get_attributes(node).get("strides", [1])[0]
        padding = schema.Padding.SAME if is_padded else schema.Padding.VALID
        options = {"padding": padding, "strideW": stride, "strideH": stride, "fusedActivationFunction": activation}
        weights, biases = self.writer.add_constant(kernel, scales), self.writer.add_constant(bias, bias_scales)
        output = self.writer.add_tensor(shape, TO_NHWC, quantization)
        if node.op_type == "ConvTranspose":
            inputs = [self.writer.add_integers(output.stored_shape), weights, source.index, biases]
            self.writer.add_operator("TRANSPOSE_CONV", inputs, output, "TransposeConv", **options)
        else:
            self.writer.add_operator("CONV_2D", [source.index, weights, biases], output, "Conv2D", **options)
        if node.op_type == "MatMul":
            output = self.writer.reshape_tensor(output.transpose(TO_NHWC), get_shape(result))
        self.tensors |= dict.fromkeys([node.outputs[0], *values], output)

    def convert_conv(self, node: ir.Node) -> None:
        attributes = get_attributes(node)
        if attributes.get("group", 1) != 1:
            raise Error(f"the TFLite converter has no grouped {node.op_type}")
        (kernel, scales), *biases = map(_read_constant, get_inputs(node)[1:])
        kernel = kernel.transpose(TO_NHWC if node.op_type == "Conv" else (1, 2, 3, 0))
        source, margin = self.writer.reorder_axes(self.get_input(node), TO_NHWC), attributes["pads"][0]
        if margin and kernel.shape[1] % 2 == 0:
            # SAME pads an even kernel on one side only.
            batch, channels, rows, columns = source.shape
            padded_shape = batch, channels, rows + 2 * margin, columns + 2 * margin
            margins = self.writer.add_integers([[0, 0], [margin] * 2, [margin] * 2, [0, 0]])
            padded = self.writer.add_tensor(padded_shape, TO_NHWC, source.quantization)
            source, margin = self.writer.add_operator("PAD", [source.index, margins], padded, "Pad"), 0
        bias = biases[0][0] if biases else None
        self.add_conv(node, source, kernel, scales, bias, node.outputs[0], _get_output_shape(node), margin > 0)

    def convert_matmul(self, node: ir.Node) -> Tensor | None:
        weight = get_inputs(node)[1]
        if not _is_constant(weight):
            first, second = (self.convert_to_float(value, in_onnx_order=True) for value in get_inputs(node))
            output = self.writer.add_tensor(_get_output_shape(node), first.axis_order)
            return self.writer.add_operator("BATCH_MATMUL", [first.index, second.index], output, "BatchMatMul")
        # A linear layer becomes a 1x1 convolution, for which every delegate supports per-channel scales.
        (matrix, scales), result, bias = _read_constant(weight), node.outputs[0], None
        if (add := _find_sole_consumer(result, "Add")) and (constants := list(filter(_is_constant, get_inputs(add)))):
            result, bias = add.outputs[0], get_array(constants[0])
        source, (input_count, output_count) = self.get_input(node), matrix.shape
        rows, columns = math.prod(source.shape[:-2]), source.shape[-2]
        pixels = self.writer.reshape_tensor(source, (1, rows, columns, input_count)).transpose(TO_NCHW)
        self.add_conv(node, pixels, matrix.T[:, None, None], scales, bias, result, (1, output_count, rows, columns))
        return None

    def convert_arithmetic(self, node: ir.Node) -> None:
        values, activation = self.fuse_relu(node.outputs[0])
        operands = [self.tensors[value] for value in get_inputs(node) if value in self.tensors]
        has_int8_operands = len(operands) == 2 and all(operand.quantization for operand in operands)
        quantization = _find_output_quantization(values[-1]) if has_int8_operands else None
        axis_order = operands[0].axis_order
        inputs = [self.add_operand(value, axis_order, keep_int8=bool(quantization)) for value in get_inputs(node)]
        output = self.writer.add_tensor(_get_output_shape(node), axis_order, quantization)
        self.writer.add_operator(node.op_type.upper(), inputs, output, node.op_type, fusedActivationFunction=activation)
        self.tensors |= dict.fromkeys(values, output)

    def add_float_operator(
        self, name: str, source: Tensor, *constants: int, options_name: str = "", **options: Any
    ) -> Tensor:
        """Add an operator whose output has the shape of `source`."""
        output = self.writer.add_tensor(source.shape, source.axis_order)
        return self.writer.add_operator(name, [source.index, *constants], output, options_name, **options)

    def convert_unary(
        self, node: ir.Node, name: str, options_name: str = "", uses_last_axis: bool = False, **options: Any
    ) -> Tensor:
        source = self.convert_to_float(get_inputs(node)[0], in_onnx_order=uses_last_axis)
        return self.add_float_operator(name, source, options_name=options_name, **options)

    def convert_clip(self, node: ir.Node) -> Tensor:
        source = self.convert_to_float(get_inputs(node)[0])
        minimum, maximum = (self.add_operand(bound, source.axis_order) for bound in get_inputs(node)[1:])
        return self.add_float_operator("MINIMUM", self.add_float_operator("MAXIMUM", source, minimum), maximum)

    def convert_layer_norm(self, node: ir.Node) -> Tensor:
        source = self.convert_to_float(get_inputs(node)[0], in_onnx_order=True)
        last_axis = self.writer.add_integers([len(source.shape) - 1])

        def add_mean(tensor: Tensor) -> Tensor:
            output = self.writer.add_tensor((*tensor.shape[:-1], 1), tensor.axis_order)
            return self.writer.add_operator("MEAN", [tensor.index, last_axis], output, "Reducer", keepDims=True)

        def add_binary(name: str, first: Tensor, second: int) -> Tensor:
            return self.add_float_operator(name, first, second, options_name=name.title())

        centred = add_binary("SUB", source, add_mean(source).index)
        variance = add_mean(add_binary("MUL", centred, centred.index))
        epsilon = self.writer.add_constant(np.array([get_attributes(node)["epsilon"]], np.float32))
        inverse_deviation = self.add_float_operator("RSQRT", add_binary("ADD", variance, epsilon))
        weight, bias = (self.add_operand(value, source.axis_order) for value in get_inputs(node)[1:])
        return add_binary("ADD", add_binary("MUL", add_binary("MUL", centred, inverse_deviation.index), weight), bias)

    def add_spatial_operator(
        self, node: ir.Node, name: str, constants: list[int], options_name: str, **options: Any
    ) -> Tensor:
        """Add an operator on NHWC data that keeps its input's quantization."""
        source = self.writer.reorder_axes(self.get_input(node), TO_NHWC)
        output = self.writer.add_tensor(_get_output_shape(node), TO_NHWC, source.quantization)
        return self.writer.add_operator(name, [source.index, *constants], output, options_name, **options)

    def convert_max_pool(self, node: ir.Node) -> Tensor:
        sizes = dict.fromkeys(
            ("strideW", "strideH", "filterWidth", "filterHeight"), get_attributes(node)["kernel_shape"][0]
        )
        return self.add_spatial_operator(node, "MAX_POOL_2D", [], "Pool2D", padding=schema.Padding.VALID, **sizes)

    def convert_resize(self, node: ir.Node) -> Tensor:
        size = self.writer.add_integers(_get_output_shape(node)[2:])
        return self.add_spatial_operator(node, "RESIZE_NEAREST_NEIGHBOR", [size], "ResizeNearestNeighbor")

    def convert_concat(self, node: ir.Node) -> Tensor:
        axis_order = self.get_input(node).axis_order
        quantization, *other_quantizations = {self.tensors[value].quantization for value in get_inputs(node)}
        inputs = [self.add_operand(value, axis_order, keep_int8=not other_quantizations) for value in get_inputs(node)]
        axis = axis_order.index(get_attributes(node)["axis"] % len(axis_order))
        output = self.writer.add_tensor(
            _get_output_shape(node), axis_order, None if other_quantizations else quantization
        )
        return self.writer.add_operator("CONCATENATION", inputs, output, "Concatenation", axis=axis)

    def add_slice(self, source: Tensor, starts_by_axis: dict[int, int], shape: tuple[int, ...]) -> Tensor:
        output = self.writer.add_tensor(shape, source.axis_order, source.quantization)
        begin = self.writer.add_integers([starts_by_axis.get(axis, 0) for axis in source.axis_order])
        size = self.writer.add_integers(output.stored_shape)
        return self.writer.add_operator("SLICE", [source.index, begin, size], output)

    def convert_split(self, node: ir.Node) -> None:
        source, start = self.get_input(node), 0
        axis = get_attributes(node)["axis"] % len(source.shape)
        for value in node.outputs:
            self.tensors[value] = self.add_slice(source, {axis: start}, get_shape(value))
            start += get_shape(value)[axis]

    def convert_slice(self, node: ir.Node) -> Tensor:
        source = self.get_input(node)
        starts, _, axes, *steps = (get_array(value).tolist() for value in get_inputs(node)[1:])
        if steps and set(steps[0]) != {1}:
            raise Error("the TFLite converter has no strided Slice")
        starts_by_axis = {axis: start % source.shape[axis] for axis, start in zip(axes, starts, strict=True)}
        return self.add_slice(source, starts_by_axis, _get_output_shape(node))


def convert_model(onnx_model: OnnxModel) -> bytes:
    """Return the .tflite file of `onnx_model`, which must have a fixed size."""
    contract, graph = to_int8_contract(onnx_model.contract), infer_shapes(onnx_model.planar_model).graph
    converter = _Converter()
    if unsupported := sorted({node.op_type for node in graph} - converter.handlers.keys()):
        architecture = contract.provenance.get("architecture")
        raise Error(f"{architecture} cannot be converted to TFLite: it needs the operators {', '.join(unsupported)}")
    writer, tensors = converter.writer, converter.tensors
    for value in graph.inputs:
        tensors[value] = writer.add_tensor(get_shape(value), TO_NHWC, _find_output_quantization(value))
    for node in graph:
        if node.outputs[0] not in tensors and (tensor := converter.handlers[node.op_type](node)):
            tensors[node.outputs[0]] = tensor
    inputs = {str(value.name): tensors[value] for value in graph.inputs}
    outputs = {str(value.name): writer.reorder_axes(tensors[value], TO_NHWC) for value in graph.outputs}
    return writer.serialize_model(inputs, outputs, {METADATA_KEY: contract.to_json()})
