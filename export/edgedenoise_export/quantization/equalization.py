"""Channel equalization: scaling up weak channels, because all of an activation's channels share one 8-bit range.

After Nagel et al., "Data-Free Quantization Through Weight Equalization and Bias Correction" (2019).
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ..network_output import run_sequence
from .fake_quantization import compute_percentile_range, register_forward_hooks

# Scaling a channel up magnifies the rounding error of the weights that read it, so the scale is limited.
MAX_SCALE = 3.0


@dataclass(frozen=True)
class EqualizationGroup:
    """Convolutions joined only by ReLUs and sums, so that `consumers` can undo a per-channel scale on `producers`."""

    producers: Sequence[nn.Conv2d]
    consumers: Sequence[nn.Conv2d]


@torch.no_grad()
def equalize_channels(network: nn.Module, groups: Sequence[EqualizationGroup], inputs: Iterable[Tensor]) -> None:
    """Rescale the channels of `groups` in place. The network's float output is unchanged."""
    peaks: dict[nn.Module, list[Tensor]] = {consumer: [] for group in groups for consumer in group.consumers}

    def record_peaks(consumer: Any, arguments: tuple[Tensor, ...], _: Tensor) -> None:
        peaks[consumer].append(compute_percentile_range(arguments[0].movedim(1, 0).flatten(1).abs())[1])

    with register_forward_hooks(peaks, record_peaks):
        for cells in inputs:
            run_sequence(network, cells)
    for group in groups:
        peak = torch.stack([batch_peak for consumer in group.consumers for batch_peak in peaks[consumer]]).amax(0)
        scale = (peak.max() / peak).nan_to_num(1).clamp(max=MAX_SCALE)
        scale /= scale.median()
        for producer in group.producers:
            for parameter in producer.parameters():
                parameter.movedim(0, -1).mul_(scale)
        for consumer in group.consumers:
            consumer.weight.div_(scale[:, None, None])
