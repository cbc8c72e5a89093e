"""The intermediate ONNX model, which ONNX Runtime and OpenVINO run, and every other target is converted from."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import onnx
import onnx_ir as ir
import onnxsim
from onnx_ir.passes.common import LiftConstantsToInitializersPass
from torch import nn

from edgedenoise_runtime import __version__
from edgedenoise_runtime.contract import METADATA_KEY, Contract, TensorSpec
from edgedenoise_runtime.inference import tiling
from edgedenoise_runtime.sensor import check_size

from ..quantization.fake_quantization import MAX_CODE, Ranges, has_int8_weights, is_integer_only
from ..quantization.weighted_layers import WeightedLayer
from . import channels_last, qdq
from .cpu_rewrites import rewrite_for_cpu
from .graph import infer_shapes, to_proto
from .macs import count_macs
from .tracing import PARAMETER_PREFIX, trace_network

# uint8 code - SIGN_SHIFT = int8 code
SIGN_SHIFT = 128
# The tile for which a model of dynamic size counts its MACs. It is large, so that the border that a 2x2 convolution
# adds counts as little as in a real frame.
MAC_COUNT_SIZE = 1024
# The quantizer, the MAC counter and the TFLite converter expect a linear layer as MatMul and Add.
_SKIPPED_OPTIMIZERS = [
    "fuse_matmul_add_bias_into_gemm",
    "fuse_matmul_add_bias_into_gemm_batched",
    "fuse_matmul_into_conv",
    "fuse_attention",
    "fuse_gqa",
    "fuse_qkv",
]
# What stays in float in a network that is not integer-only, by ONNX operator.
_FLOAT_LAYERS = {
    "LayerNormalization": "layer norm",
    "ReduceMean": "means and norms",
    "Softmax": "attention's products and softmax",
    "Gelu": "GELU",
    "LeakyRelu": "leaky ReLU",
    "Add": "residual and bias additions",
}


@dataclass(frozen=True)
class ExportableModel:
    """A float network, its contract and, for INT8, its activation ranges."""

    network: nn.Module
    contract: Contract
    ranges: Ranges | None = None


@dataclass(frozen=True)
class OnnxModel:
    """`model` has the contract's NHWC inputs and outputs. `planar_model` computes the same on float NCHW tensors."""

    model: onnx.ModelProto
    planar_model: onnx.ModelProto
    contract: Contract


def map_tensor_specs(contract: Contract, convert: Callable[[TensorSpec], TensorSpec]) -> Contract:
    states = tuple(dataclasses.replace(state, tensor=convert(state.tensor)) for state in contract.states)
    return dataclasses.replace(
        contract, precision="int8", input=convert(contract.input), output=convert(contract.output), states=states
    )


def to_uint8_contract(contract: Contract) -> Contract:
    return map_tensor_specs(contract, lambda spec: TensorSpec(spec.cell, "uint8", 1 / MAX_CODE))


def to_int8_contract(contract: Contract) -> Contract:
    """TFLite and Rockchip use int8 where the ONNX file has uint8. A float contract is returned unchanged."""
    if contract.precision != "int8":
        return contract
    return map_tensor_specs(
        contract, lambda spec: dataclasses.replace(spec, dtype="int8", zero_point=spec.zero_point - SIGN_SHIFT)
    )


def count_parameters(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def _simplify_model(model: ir.Model) -> ir.Model:
    simplified = onnxsim.simplify(to_proto(model), skipped_optimizers=_SKIPPED_OPTIMIZERS)[0]
    return LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(ir.from_proto(simplified)).model


def _quantize_layers(graph: ir.Graph, network: nn.Module) -> list[str]:
    """Quantize the weights in `graph`, and return descriptions of the layers that stay in float."""
    modules = network.named_modules(prefix=PARAMETER_PREFIX)
    layers = {f"{name}.weight": layer for name, layer in modules if isinstance(layer, WeightedLayer)}
    float_weight_names = [name for name, layer in layers.items() if not has_int8_weights(layer)]
    qdq.quantize_resize_outputs(graph)
    qdq.quantize_weights(graph, float_weight_names)
    operators = set() if is_integer_only(network) else {node.op_type for node in graph}
    descriptions = [description for operator, description in _FLOAT_LAYERS.items() if operator in operators]
    if float_weight_names:
        descriptions.append(f"{len(float_weight_names)} of the {len(layers)} weighted layers")
    return descriptions


def _convert_to_channels_last(planar_model: onnx.ModelProto, contract: Contract) -> onnx.ModelProto:
    model, nhwc_codes = infer_shapes(planar_model), {}
    if contract.precision == "int8":
        nhwc_codes = channels_last.get_input_codes(model.graph)
        # NPU execution providers, such as QNN, need a fixed size and expect the usual QDQ patterns.
        if contract.states and not contract.size:
            rewrite_for_cpu(model.graph, nhwc_codes)
    channels_last.convert_ports(model.graph, contract, nhwc_codes)
    return to_proto(model)


def _round_size(size: tuple[int, int], contract: Contract) -> tuple[int, int]:
    check_size(*size)
    return tiling.round_up(size[0], contract.multiple), tiling.round_up(size[1], contract.multiple)


def build_onnx_model(exportable: ExportableModel, size: tuple[int, int] | None = None) -> OnnxModel:
    """`size` is rounded up to the contract's `multiple`. Without it, the model takes any size."""
    network, ranges = exportable.network, exportable.ranges
    contract = to_uint8_contract(exportable.contract) if ranges else exportable.contract
    contract = dataclasses.replace(contract, size=size and _round_size(size, contract))
    provenance = contract.provenance | {
        "edgedenoise": __version__,
        "parameters": count_parameters(network),
    }
    traced = trace_network(network, contract, mark_activations=bool(ranges))
    if ranges:
        qdq.quantize_activations(traced.graph, ranges)
    simplified = _simplify_model(traced)
    if ranges:
        qdq.quantize_ports(simplified.graph, contract)
        provenance |= {"ranges": ranges, "float_layers": _quantize_layers(simplified.graph, network)}
    planar_model = to_proto(simplified)
    model = _convert_to_channels_last(planar_model, contract)
    width, height = contract.size or _round_size((MAC_COUNT_SIZE, MAC_COUNT_SIZE), contract)
    provenance["macs_per_pixel"] = count_macs(model, contract, (width, height)) / (width * height)
    contract = dataclasses.replace(contract, provenance=provenance)
    model.producer_name, model.producer_version = "edgedenoise", __version__
    onnx.helper.set_model_props(model, {METADATA_KEY: contract.to_json()})
    onnx.checker.check_model(model)
    return OnnxModel(model, planar_model, contract)
