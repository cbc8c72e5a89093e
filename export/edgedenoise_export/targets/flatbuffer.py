"""Writing a TFLite flatbuffer, tensor by tensor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.errors import import_optional

from ..onnx_graph.qdq import Quantization

schema = import_optional("ai_edge_litert.schema_py_generated", "tflite")
flatbuffers = import_optional("flatbuffers", "tflite")

# The schema's force_align for buffer data. TFLite Micro uses weights in place, with aligned loads.
BUFFER_ALIGNMENT = 16
# Operator versions, from GetBuiltinOperatorVersion in TFLite's op_version.cc. Those not listed are 1.
_INT8_VERSIONS = (
    {"CONV_2D": 3}
    | dict.fromkeys(("ADD", "SUB", "MUL", "CONCATENATION", "PAD", "MAX_POOL_2D", "RESIZE_NEAREST_NEIGHBOR"), 2)
    | dict.fromkeys(("SLICE", "TRANSPOSE", "DEQUANTIZE"), 2)
)
_VERSIONS_ABOVE_RANK_4 = {"TRANSPOSE": 4, "SLICE": 5, "SUB": 3}
# The version that added the bias input, which this writer always supplies.
_TRANSPOSE_CONV_VERSION = 3


@dataclass(frozen=True)
class Tensor:
    """An ONNX tensor of `shape`, stored as TFLite tensor `index` with its axes in `axis_order`.

    A transposition changes only `axis_order`, so data moves only when an operator needs another order.
    """

    index: int
    shape: tuple[int, ...]
    axis_order: tuple[int, ...]
    quantization: Quantization | None = None

    @property
    def stored_shape(self) -> list[int]:
        return [self.shape[axis] for axis in self.axis_order]

    def transpose(self, permutation: Sequence[int]) -> "Tensor":
        shape = tuple(self.shape[axis] for axis in permutation)
        return replace(self, shape=shape, axis_order=tuple(permutation.index(axis) for axis in self.axis_order))


class _AlignedBuffer:
    """Replaces the schema's BufferT, whose generated Python code ignores force_align."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    def Pack(self, builder: Any) -> int:
        builder.Prep(BUFFER_ALIGNMENT, len(self.data))
        vector = builder.CreateByteVector(self.data)
        schema.BufferStart(builder)
        schema.BufferAddData(builder, vector)
        return int(schema.BufferEnd(builder))


class ModelWriter:
    """Methods that return an int return the index of a constant tensor."""

    def __init__(self) -> None:
        self._graph = schema.SubGraphT(tensors=[], operators=[])
        self._buffers: list[Any] = [schema.BufferT()]
        self._opcode_indices: dict[tuple[str, int], int] = {}

    def _add_buffer(self, data: bytes) -> int:
        self._buffers.append(_AlignedBuffer(data))
        return len(self._buffers) - 1

    def _append_tensor(self, shape: Sequence[int], dtype: str, scales: Any = None, zero_points: Any = None) -> int:
        index = len(self._graph.tensors)
        tensor = schema.TensorT(name=f"t{index}", shape=list(shape), type=getattr(schema.TensorType, dtype.upper()))
        if scales is not None:
            tensor.quantization = schema.QuantizationParametersT(scale=list(scales), zeroPoint=list(zero_points))
        self._graph.tensors.append(tensor)
        return index

    def add_tensor(
        self, shape: tuple[int, ...], axis_order: tuple[int, ...], quantization: Quantization | None = None
    ) -> Tensor:
        stored_shape = [shape[axis] for axis in axis_order]
        if quantization is None:
            return Tensor(self._append_tensor(stored_shape, "float32"), shape, axis_order)
        index = self._append_tensor(stored_shape, "int8", quantization[:1], quantization[1:])
        return Tensor(index, shape, axis_order, quantization)

    def add_constant(self, data: Array, scales: Array | None = None) -> int:
        """`scales` are symmetric, one for each slice along the first axis."""
        index = self._append_tensor(data.shape, data.dtype.name, scales, None if scales is None else [0] * len(scales))
        self._graph.tensors[index].buffer = self._add_buffer(data.tobytes())
        return index

    def add_integers(self, values: Any) -> int:
        return self.add_constant(np.array(values, np.int32))

    def _get_operator_version(self, name: str, first_input: Any) -> int:
        if name == "TRANSPOSE_CONV":
            return _TRANSPOSE_CONV_VERSION
        if len(first_input.shape) > 4 and name in _VERSIONS_ABOVE_RANK_4:
            return _VERSIONS_ABOVE_RANK_4[name]
        return _INT8_VERSIONS.get(name, 1) if first_input.type == schema.TensorType.INT8 else 1

    def add_operator(
        self, name: str, inputs: list[int], output: Tensor, options_name: str = "", **options: Any
    ) -> Tensor:
        """`options` are the fields of the schema's table `options_name` + "Options". Return `output`."""
        opcode = name, self._get_operator_version(name, self._graph.tensors[inputs[0]])
        opcode_index = self._opcode_indices.setdefault(opcode, len(self._opcode_indices))
        operator = schema.OperatorT(opcodeIndex=opcode_index, inputs=inputs, outputs=[output.index])
        if options_name:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options_name}Options")
            operator.builtinOptions = getattr(schema, f"{options_name}OptionsT")(**options)
        self._graph.operators.append(operator)
        return output

    def reorder_axes(self, tensor: Tensor, axis_order: tuple[int, ...] | None = None) -> Tensor:
        """Return `tensor` stored in `axis_order`, by default that of its ONNX shape."""
        axis_order = axis_order or tuple(range(len(tensor.shape)))
        if tensor.axis_order == axis_order:
            return tensor
        permutation = self.add_integers([tensor.axis_order.index(axis) for axis in axis_order])
        output = self.add_tensor(tensor.shape, axis_order, tensor.quantization)
        return self.add_operator("TRANSPOSE", [tensor.index, permutation], output)

    def reshape_tensor(self, tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
        inputs = [self.reorder_axes(tensor).index, self.add_integers(shape)]
        return self.add_operator(
            "RESHAPE", inputs, self.add_tensor(shape, tuple(range(len(shape))), tensor.quantization)
        )

    def convert_type(self, tensor: Tensor, quantization: Quantization | None) -> Tensor:
        """Return `tensor` with `quantization`, or in float if that is None."""
        if tensor.quantization == quantization:
            return tensor
        output = self.add_tensor(tensor.shape, tensor.axis_order, quantization)
        return self.add_operator("QUANTIZE" if quantization else "DEQUANTIZE", [tensor.index], output)

    def serialize_model(
        self, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor], metadata: Mapping[str, str]
    ) -> bytes:
        for name, tensor in (*inputs.items(), *outputs.items()):
            self._graph.tensors[tensor.index].name = name
        self._graph.inputs = [tensor.index for tensor in inputs.values()]
        self._graph.outputs = [tensor.index for tensor in outputs.values()]
        model = schema.ModelT(version=3, description="edgedenoise", subgraphs=[self._graph], operatorCodes=[])
        for name, version in self._opcode_indices:
            code = getattr(schema.BuiltinOperator, name)
            deprecated_code = min(code, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
            model.operatorCodes.append(
                schema.OperatorCodeT(builtinCode=code, deprecatedBuiltinCode=deprecated_code, version=version)
            )
        model.metadata = [schema.MetadataT(name, self._add_buffer(text.encode())) for name, text in metadata.items()]
        model.buffers = self._buffers
        builder = flatbuffers.Builder(1 << 20)
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def read_operator_names(model: bytes) -> list[str]:
    """Return each operator's name in the schema, or its custom code."""
    builtin_names = {code: name for name, code in vars(schema.BuiltinOperator).items() if isinstance(code, int)}
    root = schema.ModelT.InitFromPackedBuf(model)
    opcodes = (root.operatorCodes[operator.opcodeIndex] for operator in root.subgraphs[0].operators)
    return [
        (opcode.customCode or b"").decode() or builtin_names[max(opcode.builtinCode, opcode.deprecatedBuiltinCode)]
        for opcode in opcodes
    ]


def read_port_quantizations(model: bytes) -> dict[str, set[Quantization]]:
    """Return the quantization of each input and output of an INT8 model, by name."""
    graph = schema.ModelT.InitFromPackedBuf(model).subgraphs[0]
    tensors = (graph.tensors[index] for index in (*graph.inputs, *graph.outputs))
    return {
        tensor.name.decode(): {(float(tensor.quantization.scale[0]), int(tensor.quantization.zeroPoint[0]))}
        for tensor in tensors
    }
