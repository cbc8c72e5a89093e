"""Losses on a network's internal activations."""

from torch import Tensor
from torch.nn import functional

ACTIVE_FRACTION = 1 / 16


def compute_dead_relu_loss(pre_activation: Tensor) -> Tensor:
    """Penalize channels of `pre_activation` (N, C, H, W) whose largest ACTIVE_FRACTION of values has a negative mean.

    The penalty is relative to the channel's standard deviation. Such channels get almost no gradient through ReLU.
    """
    stride = max(1, min(pre_activation.shape[2:]) // 8)
    values = pre_activation[..., ::stride, ::stride].float().movedim(1, 0).flatten(1)
    largest_mean = values.topk(int(values.shape[1] * ACTIVE_FRACTION) + 1, sorted=False).values.mean(1)
    return (-largest_mean / (values.detach().std(1, correction=0) + 1e-3)).relu().mean()


def compute_gate_loss(gate: Tensor, cells: Tensor, average: Tensor, clean_cells: Tensor) -> Tensor:
    """The squared distance of `gate`, before clipping, from the blend that is optimal given the clean frame.

    The optimum weights `cells` and `average` by their inverse squared errors, over each of the gate's positions.
    """
    block_size = cells.shape[2] // gate.shape[2]
    frame_mse, average_mse = (
        functional.avg_pool2d((values.detach() - clean_cells).square().mean(1, keepdim=True), block_size) + 1e-6
        for values in (cells, average)
    )
    return (gate.float() - frame_mse / (frame_mse + average_mse)).square().mean()
