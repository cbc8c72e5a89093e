"""The base class of every architecture."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from edgedenoise_export.network_output import NetworkOutput, State
from edgedenoise_export.quantization.equalization import EqualizationGroup
from edgedenoise_runtime.contract import Domain, InputCurve, StateSpec
from edgedenoise_runtime.errors import Error
from edgedenoise_runtime.physics.colour import SIGNED_SQRT_BLACK


@dataclass(frozen=True)
class Geometry:
    """The fields of the model contract that an architecture determines. Sizes are in frame pixels."""

    input_cell: int
    output_cell: int
    multiple: int
    overlap: int
    tile_pixels: int
    blend: bool = False
    domain: Domain = "raw"
    states: tuple[StateSpec, ...] = ()


class Network(nn.Module):
    """Maps `cells`, (batch, channels, rows, columns) in 0..1 and encoded by `input_curve`, to a `NetworkOutput`.

    A U-shaped network's `features` are the maps at the end of each resolution level, in execution order.
    """

    geometry: Geometry
    input_curve: InputCurve = "sqrt"

    def forward(self, cells: Tensor, state: State | None = None) -> NetworkOutput:
        raise NotImplementedError

    def get_equalization_groups(self) -> list[EqualizationGroup]:
        """Return the convolutions whose channels may be rescaled before INT8 calibration."""
        return []

    def get_rectified_layers(self) -> list[nn.Module]:
        """Return the layers that are followed by a ReLU whose channels tend to die during training."""
        return []

    def get_gate_layer(self) -> nn.Module | None:
        """Return the layer whose output, clipped to 0..1, weights the state "average" against `features[0]`."""
        return None

    def convert_input_curve(self, input_curve: InputCurve) -> None:
        """Switch to `input_curve` in place. The output is unchanged for signals above black, apart from the borders."""
        if (self.input_curve, input_curve) == ("sqrt", "signed_sqrt"):
            self._fold_signed_sqrt()
        elif self.input_curve != input_curve:
            raise Error(f"a network with input_curve={self.input_curve!r} cannot be converted to {input_curve!r}")
        self.input_curve = input_curve

    def _fold_signed_sqrt(self) -> None:
        """Adapt the weights to signed_sqrt input. A first layer that reads `_center_input` directly needs no change."""

    def _center_input(self, cells: Tensor) -> Tensor:
        """Map black to 0 and white to 1, for networks whose first layer has no bias to absorb the curve's offset."""
        return (cells - SIGNED_SQRT_BLACK) / (1 - SIGNED_SQRT_BLACK) if self.input_curve == "signed_sqrt" else cells

    @torch.no_grad()
    def count_macs_per_pixel(self, width: int = 1024, height: int = 1024) -> float:
        """Count with torch's FLOP counter, on the meta device, where tensors have a shape and no data."""
        cell = self.geometry.input_cell
        channels = cell**2 * (1 if self.geometry.domain == "raw" else 3)
        tensors = {name: tensor.to("meta") for name, tensor in (*self.named_parameters(), *self.named_buffers())}
        cells = torch.zeros(1, channels, height // cell, width // cell, device="meta")
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            torch.func.functional_call(self, tensors, cells)
        return counter.get_total_flops() / 2 / (width * height)


def create_conv(
    in_channels: int, out_channels: int, kernel_size: int = 3, *, bias: bool = True, groups: int = 1
) -> nn.Conv2d:
    """An odd `kernel_size` keeps the resolution, and 2 halves it."""
    stride = 2 if kernel_size == 2 else 1
    return nn.Conv2d(in_channels, out_channels, kernel_size, stride, (kernel_size - 1) // 2, bias=bias, groups=groups)


def create_double_conv(in_channels: int, out_channels: int) -> nn.Sequential:
    first, second = create_conv(in_channels, out_channels), create_conv(out_channels, out_channels)
    return nn.Sequential(first, nn.LeakyReLU(0.2), second, nn.LeakyReLU(0.2))
