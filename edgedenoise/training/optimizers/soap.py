"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each layer's gradient covariances.

In every layer's input, brightness exceeds detail by orders of magnitude. The eigenbasis separates the two.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from edgedenoise_export.quantization.weighted_layers import add_weight_matrix, to_weight_matrix

BETA1, BETA2 = 0.9, 0.98
# Steps that only accumulate the covariances.
WARMUP_STEPS = 10
# (last step, interval): the bases change quickly at first, and slowly later.
BASIS_UPDATE_INTERVALS = ((100, 10), (2000, 40), (float("inf"), 160))
# Steps along an input direction shrink by this power of its eigenvalue, as strong directions change the output most.
DAMPING_EXPONENT = 0.12
# A layer with more inputs sums more weight updates in each output, so it takes smaller steps.
FULL_RATE_INPUT_COUNT = 128
SIDES = ("left", "right")


def _update_bases(state: dict[str, Tensor], exact: bool) -> None:
    """Update in place. One power iteration, unlike an `exact` decomposition, keeps each direction's second moment."""
    momentum = state["left_basis"] @ state["momentum"] @ state["right_basis"].T
    for axis, side in enumerate(SIDES):
        basis = torch.linalg.eigh(state[side].double())[1].float() if exact else state[f"{side}_basis"]
        product = state[side] @ basis
        eigenvalues, order = (product * basis).sum(0).sort(descending=True)
        state[f"{side}_basis"].copy_(torch.linalg.qr(product[:, order])[0])
        state["power"].copy_(state["power"].index_select(axis, order))
    relative = eigenvalues / (eigenvalues.median() + 1e-6 * eigenvalues[0] + 1e-30)
    damping = relative.clamp_min(1) ** -DAMPING_EXPONENT * min(1, FULL_RATE_INPUT_COUNT / len(eigenvalues)) ** 0.5
    state.setdefault("damping", damping).copy_(damping)
    state["momentum"].copy_(state["left_basis"].T @ momentum @ state["right_basis"])


class Soap(torch.optim.Optimizer):
    """Its cost grows with the square of a layer's input count, so it suits small networks.

    The state key "power" is the second moment.
    """

    def __init__(self, layers: Sequence[nn.Conv2d | nn.Linear], learning_rate: float, weight_decay: float) -> None:
        parameters = [value for layer in layers for value in layer.parameters()]
        super().__init__(parameters, {"lr": learning_rate, "weight_decay": weight_decay})
        self.layers = layers
        self._update_count = 0
        self._bias_correction = torch.ones((), device=parameters[0].device)

    @torch.no_grad()
    def advance(self) -> None:
        """Do the part of a step that branches on the step count. Call it before each replay of a captured `step`."""
        states = [self.state[layer.weight] for layer in self.layers if layer.weight in self.state]
        for state in states:
            state["step"] += 1
        count = self._update_count = max((int(state["step"]) for state in states), default=0) - WARMUP_STEPS
        if count < 1:
            return
        self._bias_correction.fill_((1 - BETA2**count) ** 0.5 / (1 - BETA1**count))
        if count % next(interval for last_step, interval in BASIS_UPDATE_INTERVALS if count <= last_step) == 1:
            for state in states:
                _update_bases(state, exact=count == 1)

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        if not (self._bias_correction.is_cuda and torch.cuda.is_current_stream_capturing()):
            self.advance()
        decay_factor = 1 - group["lr"] * group["weight_decay"]
        for layer in self.layers:
            weight, bias = layer.weight, layer.bias
            if weight.grad is not None:
                gradient = to_weight_matrix(weight.grad, None if bias is None else bias.grad)
                self._accumulate_covariances(self.state[weight], gradient)
                if self._update_count > 0:
                    update = self._compute_update(self.state[weight], gradient)
                    add_weight_matrix(weight.mul_(decay_factor), bias, update.mul_(-group["lr"]))

    def _accumulate_covariances(self, state: dict[str, Tensor], gradient: Tensor) -> None:
        if not state:
            state |= {
                "step": torch.ones(()),
                "momentum": torch.zeros_like(gradient),
                "power": torch.zeros_like(gradient),
            }
            for side, size in zip(SIDES, gradient.shape, strict=True):
                state[side] = gradient.new_zeros(size, size)
                state[f"{side}_basis"] = torch.eye(size, device=gradient.device)
        state["left"].addmm_(gradient, gradient.T, beta=BETA2, alpha=1 - BETA2)
        # On a CPU, the larger covariance is costly enough to update on alternate steps.
        if gradient.is_cuda or self._update_count < 1 or self._update_count % 2:
            state["right"].addmm_(gradient.T, gradient, beta=BETA2, alpha=1 - BETA2)

    def _compute_update(self, state: dict[str, Tensor], gradient: Tensor) -> Tensor:
        rotated = state["left_basis"].T @ gradient @ state["right_basis"]
        momentum, second_moment = (
            state["momentum"].lerp_(rotated, 1 - BETA1),
            state["power"].lerp_(rotated**2, 1 - BETA2),
        )
        # A new basis can rotate momentum into a direction with no second moment, where the ratio would be unbounded.
        step = (momentum / second_moment.sqrt().add_(1e-12) * self._bias_correction).clamp_(-1, 1) * state["damping"]
        update: Tensor = state["left_basis"] @ step @ state["right_basis"].T
        return update
