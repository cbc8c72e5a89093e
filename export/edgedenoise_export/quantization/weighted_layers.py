"""The layers that have weights, seen as matrices."""

import torch
from torch import Tensor, nn

WeightedLayer = nn.Conv2d | nn.ConvTranspose2d | nn.Linear


def get_dense_layers(network: nn.Module) -> list[WeightedLayer]:
    """Return every weighted layer but grouped convolutions."""
    return [
        layer for layer in network.modules() if isinstance(layer, WeightedLayer) and getattr(layer, "groups", 1) == 1
    ]


def to_weight_matrix(kernel: Tensor, bias: Tensor | None) -> Tensor:
    """Return (outputs, kernel rows * columns * inputs). As a last column, the bias can cancel the inputs' mean."""
    matrix = kernel.movedim(1, -1).flatten(1)
    return matrix if bias is None else torch.cat([matrix, bias[:, None]], 1)


def add_weight_matrix(kernel: Tensor, bias: Tensor | None, delta: Tensor) -> None:
    """Add `delta`, in the layout of `to_weight_matrix`, to `kernel` and `bias` in place."""
    target = kernel.movedim(1, -1)
    target.add_(delta[:, : kernel[0].numel()].reshape(target.shape))
    if bias is not None:
        bias.add_(delta[:, -1])
