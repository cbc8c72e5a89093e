"""Optimizers. Each learning rate is a tensor on the device, so that a CUDA graph reads its current value."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from edgedenoise_export.quantization.weighted_layers import get_dense_layers

from ..distributed import DistributedContext
from ..recipe import OptimizerSettings
from .muon import Muon
from .soap import Soap

# Biases and quantization scales change the output's brightness directly, so they take smaller steps.
BIAS_LR_FACTOR = 0.2


def create_optimizers(
    settings: OptimizerSettings, objective: nn.Module, network: nn.Module, context: DistributedContext
) -> list[torch.optim.Optimizer]:
    """Return optimizers that together cover `objective`, of which `network` is a submodule."""

    def get_other_parameters(excluded: Sequence[Tensor]) -> list[nn.Parameter]:
        return [value for value in objective.parameters() if not any(value is other for other in excluded)]

    layers, capturable = get_dense_layers(network), context.device.type == "cuda"
    kernels = [layer.weight for layer in layers]
    optimizers: list[torch.optim.Optimizer]
    if settings.kind == "adam":
        groups = [
            {"params": kernels, "weight_decay": settings.weight_decay},
            {"params": get_other_parameters(kernels), "weight_decay": 0.0},
        ]
        optimizers = [torch.optim.AdamW(groups, fused=True, capturable=capturable)]
    else:
        if settings.kind == "soap":
            optimizers = [
                Soap(
                    [layer for layer in layers if isinstance(layer, nn.Conv2d | nn.Linear)],
                    settings.rate,
                    settings.weight_decay,
                )
            ]
        else:
            optimizers = [Muon(kernels, settings.rate, settings.weight_decay, context.resolve_dtype("auto"))]
        group = {"params": get_other_parameters(optimizers[0].param_groups[0]["params"]), "lr_factor": BIAS_LR_FACTOR}
        optimizers.append(torch.optim.Adam([group], betas=(0.9, 0.99), fused=True, capturable=capturable))
    for optimizer in optimizers:
        for options in optimizer.param_groups:
            options["lr"] = torch.tensor(settings.rate, device=context.device)
    return optimizers
