"""INT8 weight rounding with error compensation, after GPTQ (Frantar et al., 2023).

A layer's inputs are mostly brightness, so rounding each weight to its nearest code would add a fixed pattern to the
image. Here each weight's error is compensated by the weights that are not yet rounded, and last by the bias.
"""

from collections.abc import Iterable
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..network_output import run_sequence
from .fake_quantization import (
    MAX_WEIGHT_CODE,
    calculate_weight_scales,
    fake_quantize_weight,
    has_int8_weights,
    register_forward_hooks,
)
from .weighted_layers import WeightedLayer, add_weight_matrix, get_dense_layers, to_weight_matrix

# Factors on each channel's default scale.
SCALE_CANDIDATES = torch.linspace(0.96, 1.01, 24)
SAMPLES_PER_BATCH = 2048
RIDGE = 1e-6
# Low-frequency error is visible as a block artefact or a colour bias, so it is weighted this much more than noise.
SMOOTH_WEIGHT, SMOOTH_KERNEL_SIZE = 20, 5


def _sample_input_patches(layer: WeightedLayer, inputs: Tensor) -> Tensor:
    """Sample the kernel's input patches, as (count, kernel rows * columns * channels, and a 1 for the bias)."""
    if isinstance(layer, nn.Conv2d):
        windows = functional.unfold(inputs, layer.kernel_size, padding=cast(Any, layer.padding), stride=layer.stride)
        inputs = windows.unflatten(1, (layer.in_channels, -1)).permute(0, 3, 2, 1)
        inputs = inputs.flatten(2)
    elif isinstance(layer, nn.ConvTranspose2d):
        inputs = inputs.movedim(1, -1)
    rows = inputs.flatten(0, -2)
    rows = rows[:: len(rows) // SAMPLES_PER_BATCH | 1].double()
    if isinstance(layer, nn.ConvTranspose2d):
        # Its stride is its size, so each position of the kernel makes an output of its own.
        rows = torch.block_diag(*[rows] * layer.weight[0, 0].numel())
    return rows if layer.bias is None else functional.pad(rows, (0, 1), value=1)


def _compute_rounding_order(hessian: Tensor, count: int) -> list[int]:
    """The order to round the first `count` columns in, and then the bias.

    Few columns remain to compensate the last ones, so the least sensitive go last: the min-pivot order
    of Chen et al., "The Geometry of LLM Quantization" (2025).
    """
    order = list(range(count, len(hessian)))
    factor = torch.zeros_like(hessian)
    variances = hessian.diagonal().clone()
    for index in range(len(hessian)):
        if index == len(order):
            order.append(int(variances.argmin()))
        column = order[index]
        factor[index] = (hessian[column] - factor[:index, column] @ factor[:index]) / variances[column].sqrt()
        variances -= factor[index] ** 2
        variances[column] = torch.inf
    return order[::-1]


def _quantize_sequentially(values: Tensor, cholesky_factor: Tensor, pair_indices: list[int]) -> Tensor:
    """Return the codes of the first rows of `values`. `pair_indices` gives the row that x86 adds each one to."""
    codes, errors = values.new_zeros(2, len(pair_indices), values.shape[1])
    for row, pair_index in enumerate(pair_indices):
        low, high = -MAX_WEIGHT_CODE - codes[pair_index].clamp(max=0), MAX_WEIGHT_CODE - codes[pair_index].clamp(min=0)
        compensated_weight = values[row] - cholesky_factor[:row, row] @ errors[:row]
        codes[row] = compensated_weight.round().clamp(low, high)
        errors[row] = (compensated_weight - codes[row]) / cholesky_factor[row, row]
    return codes


def _quantize_scale_candidates(kernel: Tensor, hessian: Tensor) -> Tensor:
    """The kernel rounded at each of SCALE_CANDIDATES, as (candidates * outputs, inputs)."""
    matrix, count, channels = to_weight_matrix(kernel, None).double(), kernel[0].numel(), kernel.shape[1]
    order = _compute_rounding_order(hessian, count)
    inverse_permutation = torch.tensor(order).argsort().tolist()[:count]
    pair_indices = [
        inverse_permutation[column - column % channels + min(column % channels ^ 1, channels - 1)]
        for column in order[:count]
    ]
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(hessian[order][:, order]))
    peaks = SCALE_CANDIDATES[:, None] * calculate_weight_scales(kernel, 0).flatten() * MAX_WEIGHT_CODE
    scales = peaks.half().double().flatten() / MAX_WEIGHT_CODE
    values = matrix.T[order[:count]].repeat(1, len(SCALE_CANDIDATES)) / scales
    return (_quantize_sequentially(values, torch.linalg.cholesky(inverse, upper=True), pair_indices) * scales)[
        inverse_permutation
    ].T


def _round_layer(layer: WeightedLayer, hessian: Tensor) -> None:
    """Keep each channel's candidate with the least error after float16 storage and the exporter's rounding."""
    kernel = layer.weight.transpose(0, 1) if isinstance(layer, nn.ConvTranspose2d) else layer.weight
    # The sequential solver would synchronize with a GPU thousands of times.
    hessian = hessian.cpu()
    hessian = hessian + (RIDGE * hessian.diagonal().mean() + 1e-12) * torch.eye(len(hessian))
    matrix = to_weight_matrix(kernel, layer.bias).double().cpu()
    float_matrix, count = matrix.repeat(len(SCALE_CANDIDATES), 1), kernel[0].numel()
    stored = _quantize_scale_candidates(kernel.cpu(), hessian).half().double()
    exported = fake_quantize_weight(stored.view(len(stored), -1, kernel.shape[1]).mT, 0).mT.flatten(1)
    if layer.bias is not None:
        bias = (
            float_matrix[:, count:]
            - (exported - float_matrix[:, :count]) @ hessian[:count, count:] / hessian[count, count]
        )
        stored, exported = (torch.cat([part, bias.half()], 1) for part in (stored, exported))
    errors = exported - float_matrix
    best = ((errors @ hessian) * errors).sum(1).view(len(SCALE_CANDIDATES), -1).argmin(0)
    delta = stored.view(-1, *matrix.shape)[best, torch.arange(len(best))] - matrix
    add_weight_matrix(kernel, layer.bias, delta.to(kernel.device))


@torch.no_grad()
def round_weights(network: nn.Module, inputs: Iterable[Tensor]) -> None:
    """Round every quantized layer but grouped convolutions in place, so that the exporter's rounding is exact."""
    hessians: dict[WeightedLayer, Tensor] = {}

    def accumulate_hessian(layer: WeightedLayer, arguments: tuple[Tensor, ...], _: Tensor) -> None:
        rows = _sample_input_patches(layer, arguments[0])
        hessians[layer] = rows.T @ rows + hessians.get(layer, 0)
        if isinstance(layer, nn.Conv2d):
            smooth = functional.avg_pool2d(
                arguments[0], SMOOTH_KERNEL_SIZE, 1, SMOOTH_KERNEL_SIZE // 2, count_include_pad=False
            )
            rows = _sample_input_patches(layer, smooth)
            hessians[layer] += SMOOTH_WEIGHT * rows.T @ rows

    with register_forward_hooks(filter(has_int8_weights, get_dense_layers(network)), accumulate_hessian):
        for cells in inputs:
            run_sequence(network, cells)
    for layer, hessian in hessians.items():
        _round_layer(layer, hessian)
