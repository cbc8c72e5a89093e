"""A torch network as a float ONNX graph with NCHW inputs and outputs, through torch.export."""

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from edgedenoise_runtime.contract import Contract

from ..quantization.fake_quantization import hook_activations, is_integer_only
from . import graph

MARKER_DOMAIN = "edgedenoise"
# The prefix of each parameter's name in the graph.
PARAMETER_PREFIX = "network"
# The example tile's width and height, in multiples. torch.export specializes dimensions that are 1, or are equal.
EXAMPLE_MULTIPLES = (5, 4)

# The exporter logs a warning for each torchvision operator that it cannot register. No network here uses one.
logging.getLogger("torch.onnx._internal.exporter._registration").addFilter(
    lambda record: "torchvision" not in record.getMessage()
)


@torch.library.custom_op("edgedenoise::reshape", mutates_args=())
def _reshape(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    return tensor.reshape(shape).clone()


@_reshape.register_fake
def _infer_reshape(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    is_inferred = [isinstance(length, int) and length == -1 for length in shape]
    known_count = math.prod(length for length, inferred in zip(shape, is_inferred, strict=True) if not inferred)
    return tensor.new_empty(
        [
            tensor.numel() // known_count if inferred else length
            for length, inferred in zip(shape, is_inferred, strict=True)
        ]
    )


class _OpaqueReshapeMode(TorchFunctionMode):
    """Traces `Tensor.reshape` as an opaque operator.

    For a symbolic size, torch otherwise proves with SymPy whether each reshape is a view. ONNX has no views, and the
    proofs take five sixths of the time of exporting SCUNet.
    """

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.Tensor.reshape:
            tensor, *shape = args
            return _reshape(tensor, shape[0] if isinstance(shape[0], Sequence) else shape)
        return function(*args, **kwargs or {})


class _FlatSignature(nn.Module):
    """Takes and returns a network's tensors in the order of its contract's ports."""

    def __init__(self, network: nn.Module, contract: Contract) -> None:
        super().__init__()
        self.add_module(PARAMETER_PREFIX, network)
        self.state_names = [state.name for state in contract.states]

    def forward(self, tensors: list[Tensor]) -> list[Tensor]:
        cells, *states = tensors
        output = self.get_submodule(PARAMETER_PREFIX)(cells, dict(zip(self.state_names, states, strict=True)))
        return [output.image, *(output.state[name] for name in self.state_names)]


def _insert_marker(name: str, activation: Tensor) -> Tensor:
    operator = f"{MARKER_DOMAIN}::QuantizationPoint"
    return torch.onnx.ops.symbolic(
        operator, [activation], {"name": name}, dtype=activation.dtype, shape=activation.shape, version=1
    )


def _get_dynamic_shapes(contract: Contract) -> list[dict[int, Any]]:
    """Express each input's size in multiples, so that torch.export can prove that every stride divides it."""
    rows, columns = torch.export.Dim("rows"), torch.export.Dim("columns")
    factors = (contract.multiple // port.spec.cell for port in graph.get_input_ports(contract))
    return [{2: factor * rows, 3: factor * columns} for factor in factors]


def trace_network(network: nn.Module, contract: Contract, mark_activations: bool) -> ir.Model:
    """Return the graph for `contract.size`, or for any size if that is None.

    With `mark_activations`, a node of MARKER_DOMAIN, with a `name` attribute, follows each quantized activation.
    """
    # Imported here, because that takes a second, and training and evaluation import this module without exporting.
    from onnxscript.function_libs.torch_lib.ops.core import aten_reshape
    from onnxscript.optimizer import fold_constants, inline

    size = contract.size or [count * contract.multiple for count in EXAMPLE_MULTIPLES]
    input_ports = graph.get_input_ports(contract)
    examples = [torch.empty([port.get_shape(*size)[axis] for axis in graph.TO_NCHW]) for port in input_ports]
    markers = hook_activations(network, _insert_marker) if mark_activations else nullcontext()
    with markers, _OpaqueReshapeMode(), torch.no_grad():
        program = torch.export.export(
            _FlatSignature(network, contract).eval(),
            (examples,),
            dynamic_shapes=None if contract.size else (_get_dynamic_shapes(contract),),
        )
    exported = torch.onnx.export(
        program,
        input_names=[port.name for port in input_ports],
        output_names=[port.name for port in graph.get_output_ports(contract)],
        # NPU compilers do not support opset 20, which the transformers need for Gelu.
        opset_version=18 if is_integer_only(network) else 20,
        custom_translation_table={torch.ops.edgedenoise.reshape.default: aten_reshape},
        optimize=False,
        verbose=False,
    )
    assert exported is not None
    # The exporter's own optimizer is slower, and would fuse operators that the quantizer expects separately.
    inline(exported.model)
    fold_constants(exported.model, onnx_shape_inference=True)
    # The metadata has stack traces, with the paths of this machine's files.
    return ClearMetadataAndDocStringPass()(exported.model).model
