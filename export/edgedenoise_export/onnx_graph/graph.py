"""The named inputs and outputs of a model, and helpers for editing its graph with onnx-ir."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.contract import INPUT_NAME, OUTPUT_NAME, Contract, TensorSpec

TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


@dataclass(frozen=True)
class Port:
    """An input or output tensor. `get_shape(width, height)` is its NHWC shape for a tile of that size."""

    name: str
    spec: TensorSpec
    get_shape: Callable[[int, int], tuple[int, int, int, int]]


def get_input_ports(contract: Contract) -> list[Port]:
    states = (Port(state.name, state.tensor, state.get_shape) for state in contract.states)
    return [Port(INPUT_NAME, contract.input, contract.get_input_shape), *states]


def get_output_ports(contract: Contract) -> list[Port]:
    states = (Port(state.output_name, state.tensor, state.get_shape) for state in contract.states)
    return [Port(OUTPUT_NAME, contract.output, contract.get_output_shape), *states]


def add_constant(graph: ir.Graph, name: str, array: Array | np.generic) -> ir.Value:
    value = ir.val(name, const_value=ir.tensor(np.asarray(array), name=name))
    graph.register_initializer(value)
    return value


def add_node(graph: ir.Graph, op_type: str, *inputs: ir.Value, name: str | None = None, **attributes: Any) -> ir.Value:
    """Append a node, and return its output. `to_proto` restores the topological order."""
    node = ir.node(op_type, inputs, attributes, name=name)
    graph.append(node)
    return node.outputs[0]


def get_inputs(node: ir.Node) -> list[ir.Value]:
    """Return the inputs of `node`, without the optional ones that it omits."""
    return [value for value in node.inputs if value is not None]


def get_array(value: ir.Value) -> Array:
    """Return the data of the initializer `value`."""
    assert value.const_value is not None, value
    return value.const_value.numpy()


def get_attributes(node: ir.Node) -> dict[str, Any]:
    return {name: attribute.value for name, attribute in node.attributes.items()}


def get_shape(value: ir.Value) -> tuple[int, ...]:
    """Return the static shape of `value`, in a model from `infer_shapes`."""
    assert value.shape is not None, value
    return value.shape.numpy()


def get_producer_inputs(value: ir.Value) -> list[ir.Value]:
    """Return the inputs of the node that writes `value`."""
    node = value.producer()
    assert node is not None, value
    return get_inputs(node)


def find_producer(value: ir.Value, op_type: str) -> ir.Node | None:
    """Return the node that writes `value`, if its type is `op_type`."""
    node = value.producer()
    return node if node is not None and node.op_type == op_type else None


def replace_output(graph: ir.Graph, index: int, value: ir.Value) -> None:
    """Make `value` the graph's output `index`, with the name, type and shape of the previous one."""
    previous = graph.outputs[index]
    name, previous.name = previous.name, f"{previous.name}.internal"
    value.name, value.type, value.shape = name, previous.type, previous.shape
    graph.outputs[index] = value


def insert_after(value: ir.Value, create_replacement: Callable[[ir.Value], ir.Value]) -> None:
    """Use `create_replacement(value)` wherever `value` is used now, as a node's input or as the graph's output."""
    uses = list(value.uses())
    replacement = create_replacement(value)
    for node, index in uses:
        node.replace_input_with(index, replacement)
    if value.is_graph_output():
        assert isinstance(value.graph, ir.Graph)
        replace_output(value.graph, value.graph.outputs.index(value), replacement)


def replace_uses(value: ir.Value, replacement: ir.Value) -> None:
    insert_after(value, lambda _: replacement)


def infer_shapes(model: onnx.ModelProto) -> ir.Model:
    return ir.from_proto(onnx.shape_inference.infer_shapes(model, data_prop=True))


def to_proto(model: ir.Model) -> onnx.ModelProto:
    """Serialize an edited model without its unused nodes, and without intermediate shapes, which may be stale."""
    ir.passes.Sequential(
        passes.TopologicalSortPass(),
        passes.RemoveUnusedNodesPass(),
        passes.RemoveUnusedOpsetsPass(),
        passes.NameFixPass(),
    )(model)
    proto = ir.to_proto(model)
    del proto.graph.value_info[:]
    return proto
