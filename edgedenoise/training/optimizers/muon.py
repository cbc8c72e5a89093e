"""Muon (Jordan et al., 2024), for convolution kernels. torch's own takes only matrices."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95
# The paper's quintic, which drives every singular value towards 1.
QUINTIC_COEFFICIENTS = (3.4445, -4.7750, 2.0315)


def orthogonalize(matrices: Tensor) -> Tensor:
    """Newton-Schulz iteration on (count, rows, columns)."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    x = matrices / (matrices.float().norm(dim=(1, 2), keepdim=True) + 1e-12).to(matrices.dtype)
    for _ in range(5):
        gram = x @ x.mT
        x = x.baddbmm(
            gram.baddbmm(gram, gram, beta=QUINTIC_COEFFICIENTS[1], alpha=QUINTIC_COEFFICIENTS[2]),
            x,
            beta=QUINTIC_COEFFICIENTS[0],
        )
    return x


class Muon(torch.optim.Optimizer):
    def __init__(
        self, parameters: Iterable[Tensor], learning_rate: float, weight_decay: float, dtype: torch.dtype
    ) -> None:
        super().__init__(parameters, {"lr": learning_rate, "weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        directions_by_shape = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                state = self.state[weight]
                if not state:
                    state["momentum"] = torch.zeros_like(weight)
                direction = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM)
                directions_by_shape[weight.shape].append((weight, direction.to(self.dtype).movedim(1, -1).flatten(1)))
        for entries in directions_by_shape.values():
            updates = orthogonalize(torch.stack([direction for _, direction in entries]))
            # This scale gives updates the magnitude of Adam's, so that one learning rate serves both.
            scale = 0.2 * max(updates.shape[1:]) ** 0.5
            for (weight, _), update in zip(entries, updates, strict=True):
                target = weight.movedim(1, -1)
                target.mul_(1 - group["lr"] * group["weight_decay"])
                target.sub_(update.reshape(target.shape).float() * (group["lr"] * scale))
