"""INT8 in torch: the quantization points of a network, their calibration, and fake quantization."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn

from ..network_output import run_sequence
from .weighted_layers import WeightedLayer

Range = tuple[float, float]
Ranges = dict[str, Range]
MAX_CODE = 255
MAX_WEIGHT_CODE = 127
# The range of a network's input, output and state tensors.
UNIT_RANGE = (0.0, 1.0)
OUTLIER_PERIOD = 20_000
_FLOAT_MARKER = "_in_float"


class QuantizationPoint(nn.Identity):
    """Marks an activation that is stored in 8 bits.

    A network that has these is integer-only. In any other network, the input and the output of each weighted layer
    are quantized, and the operators between the layers stay in float.
    """


class FixedRangeQuantizationPoint(QuantizationPoint):
    """A point whose range is neither calibrated nor learned, so that its codes can be combined with the input's."""

    def __init__(self, value_range: Range = UNIT_RANGE) -> None:
        super().__init__()
        self.value_range = value_range


def is_integer_only(network: nn.Module) -> bool:
    return any(isinstance(module, QuantizationPoint) for module in network.modules())


def keep_in_float(*modules: nn.Module) -> None:
    """Exempt `modules`, of a network that is not integer-only, from quantization."""
    for module in modules:
        for layer in module.modules():
            vars(layer)[_FLOAT_MARKER] = True


def has_int8_weights(module: nn.Module) -> TypeGuard[WeightedLayer]:
    return isinstance(module, WeightedLayer) and _FLOAT_MARKER not in vars(module)


def _iterate_quantized_activations(network: nn.Module) -> Iterator[tuple[str, nn.Module, bool]]:
    """Yield (name, module, whether the activation is the module's input)."""
    integer_only = is_integer_only(network)
    for name, module in network.named_modules():
        if isinstance(module, QuantizationPoint):
            yield name, module, False
        elif not integer_only and has_int8_weights(module):
            yield f"{name}.input", module, True
            yield name, module, False


def _get_fixed_ranges(network: nn.Module) -> Ranges:
    modules = network.named_modules()
    return {name: module.value_range for name, module in modules if isinstance(module, FixedRangeQuantizationPoint)}


@contextmanager
def hook_activations(network: nn.Module, transform: Callable[[str, Tensor], Tensor]) -> Iterator[None]:
    """Within the context, replace each quantized activation with `transform(name, activation)`."""

    def register_hook(name: str, module: nn.Module, is_input: bool) -> torch.utils.hooks.RemovableHandle:
        if is_input:
            return module.register_forward_pre_hook(lambda _, inputs: transform(name, inputs[0]))
        return module.register_forward_hook(lambda _, __, output: transform(name, output))

    with ExitStack() as handles:
        for activation in _iterate_quantized_activations(network):
            handles.enter_context(register_hook(*activation))
        yield


@contextmanager
def register_forward_hooks(
    layers: Iterable[nn.Module], hook: Callable[[Any, tuple[Tensor, ...], Tensor], None]
) -> Iterator[None]:
    """Within the context, call `hook(layer, inputs, output)` after each of `layers`."""
    with ExitStack() as handles:
        for layer in layers:
            handles.enter_context(layer.register_forward_hook(hook))
        yield


def calculate_scale_zero_point(low: float, high: float) -> tuple[float, int]:
    scale = max(high - low, 1e-6) / MAX_CODE
    return scale, min(max(round(-low / scale), 0), MAX_CODE)


def compute_percentile_range(values: Tensor) -> tuple[Tensor, Tensor]:
    """Return the minimum and maximum along the last axis, excluding one value in OUTLIER_PERIOD at each end."""
    rank = values.shape[-1] // OUTLIER_PERIOD + 1
    return values.topk(rank, largest=False).values[..., -1], values.topk(rank).values[..., -1]


@torch.no_grad()
def calibrate_ranges(network: nn.Module, inputs: Iterable[Tensor]) -> Ranges:
    """Return the union of the percentile ranges on each of `inputs`, so that a rare bright frame is not clipped.

    Each input is a batch of frames or of sequences; see `run_sequence`.
    """
    ranges: Ranges = {}
    activations: dict[str, Tensor] = {}

    def update_range(name: str, activation: Tensor) -> Tensor:
        activations[name] = activation
        low, high = ranges.get(name, (0.0, 0.0))
        minimum, maximum = compute_percentile_range(activation.float().flatten())
        ranges[name] = min(low, minimum.item()), max(high, maximum.item())
        return activation

    with hook_activations(network, update_range):
        for cells in inputs:
            ports = cells, run_sequence(network, cells).image
            # The network's input and output keep their own range, because a second rounding would only add error.
            ranges |= {name: UNIT_RANGE for name, value in activations.items() if any(value is port for port in ports)}
    return ranges | _get_fixed_ranges(network)


def round_ste(values: Tensor) -> Tensor:
    """Round with a straight-through gradient."""
    return values + (values.round() - values).detach()


class _FakeQuantize(torch.autograd.Function):
    """Learned step size quantization (Esser et al., 2020). The explicit gradient needs a third of autograd's passes."""

    @staticmethod
    def forward(context: Any, activation: Tensor, scale: Tensor, zero_point: int) -> Tensor:
        scaled = activation.float() * scale.reciprocal()
        codes = scaled.round().clamp_(-zero_point, MAX_CODE - zero_point)
        context.save_for_backward(scaled, codes)
        context.zero_point = zero_point
        return codes * scale

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        scaled, codes = context.saved_tensors
        low = -context.zero_point - 0.5
        unclipped = torch.ops.aten.hardtanh_backward(gradient, scaled, low, low + MAX_CODE + 1)
        if not context.needs_input_grad[1]:
            return unclipped, None, None
        return unclipped, (gradient * codes).addcmul_(unclipped, scaled, value=-1).sum(), None


def calculate_weight_scales(weight: Tensor, axis: int) -> Tensor:
    """Return one symmetric scale for each output channel, which is on `axis`, shaped to broadcast.

    x86 without VNNI adds the products of two adjacent input channels in 16 bits, which saturates. So the sum of each
    such pair is kept in range too. That costs about half a bit, where 7-bit weights would cost a whole one.
    """
    weight, other_axes = weight.detach(), [index for index in range(weight.ndim) if index != axis]
    by_input = weight.movedim(1 - axis, 0)
    pair_sums = (by_input[:-1:2] + by_input[1::2]).movedim(0, 1 - axis)
    peaks = torch.cat([weight, pair_sums], 1 - axis).abs().amax(other_axes, keepdim=True)
    return peaks.clamp_min(1e-5) / MAX_WEIGHT_CODE


def fake_quantize_weight(weight: Tensor, axis: int) -> Tensor:
    """Round each weight to its nearest INT8 code."""
    scales = calculate_weight_scales(weight, axis)
    return (weight / scales).round() * scales


class FakeQuantizer(nn.Module):
    """Rounds a network's activations as INT8 does. The scales are parameters, so training can learn them."""

    zero_points: Tensor

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.indices = {name: index for index, (name, _, _) in enumerate(_iterate_quantized_activations(network))}
        self._fixed_ranges = _get_fixed_ranges(network)
        self.log_scales = nn.Parameter(torch.full([len(self.indices)], -math.log(MAX_CODE)))
        self.register_buffer("zero_points", torch.zeros(len(self.indices)))
        self.cache_constants()

    def cache_constants(self) -> None:
        """Copy what training does not learn to the host, so that `quantize` never synchronizes with the device.

        Call this after `load_state_dict`.
        """
        self._zero_points = dict(zip(self.indices, map(int, self.zero_points.tolist()), strict=True))
        scales = zip(self.indices, self.log_scales.exp().tolist(), strict=True)
        self._fixed_scale_names = frozenset(name for name, scale in scales if abs(scale * MAX_CODE - 1) < 1e-5)

    @torch.no_grad()
    def set_ranges(self, ranges: Ranges) -> None:
        for name, index in self.indices.items():
            scale, zero_point = calculate_scale_zero_point(*ranges[name])
            self.log_scales[index], self.zero_points[index] = math.log(scale), zero_point
        self.cache_constants()

    def get_ranges(self) -> Ranges:
        ranges: Ranges = {}
        for (name, zero_point), scale in zip(self._zero_points.items(), self.log_scales.exp().tolist(), strict=True):
            is_unit_range = name in self._fixed_scale_names and zero_point == 0
            ranges[name] = UNIT_RANGE if is_unit_range else (-zero_point * scale, (MAX_CODE - zero_point) * scale)
        return ranges | self._fixed_ranges

    def quantize(self, name: str, activation: Tensor) -> Tensor:
        if name in self._fixed_scale_names:
            scale = self.zero_points.new_full((), 1 / MAX_CODE)
        else:
            scale = self.log_scales[self.indices[name]].exp()
        quantized: Tensor = _FakeQuantize.apply(activation, scale, self._zero_points[name])
        return quantized

    @staticmethod
    def run(network: nn.Module, *arguments: Any) -> Any:
        """Call `network(*arguments)` with INT8 weights. `hook_activations(network, quantize)` adds the activations."""
        weights = {
            f"{name}.weight": fake_quantize_weight(layer.weight, int(isinstance(layer, nn.ConvTranspose2d)))
            for name, layer in network.named_modules()
            if has_int8_weights(layer)
        }
        return torch.func.functional_call(network, weights, arguments, tie_weights=False)
