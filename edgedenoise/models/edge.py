"""The single-frame student: SCUNet's U shape and convolution branch, without attention.

It uses only operators that every NPU runs well. Space-to-depth and depth-to-space are outside the graph.
"""

import itertools

import torch
from torch import Tensor, nn

from edgedenoise_export.network_output import NetworkOutput, State
from edgedenoise_export.quantization.equalization import EqualizationGroup
from edgedenoise_runtime.errors import Error
from edgedenoise_runtime.physics.colour import SIGNED_SQRT_BLACK

from .base import Geometry, Network, create_conv
from .edge_blocks import (
    CELL,
    CELL_CHANNELS,
    TILE_PIXELS,
    ConvBlock,
    LappedTransformBlock,
    RectifiedInputBlock,
    ResidualBlock,
    UpsampleBlock,
    compute_receptive_radius,
    compute_size_multiple,
    create_output_conv,
    create_residual_blocks,
    find_rectified_layers,
)


class Edge(Network):
    """`down` and `up` list the residual blocks of each level, from the finest. The coarsest has no entry in `up`.

    The finest level decides how much detail to keep. That needs many ReLUs and the noise level, which only the
    decoder knows. `lapped` gives the context and hidden widths of `LappedTransformBlock` and, as a third entry, the
    bottleneck of each `UpsampleBlock`. If it is empty, the finest level is like the others, between a 3x3 input
    convolution and a 1x1 output convolution.

    With `lapped` and the signed_sqrt input curve, the coarse levels start with a `RectifiedInputBlock`.
    """

    def __init__(
        self,
        widths: tuple[int, ...] = (48, 64, 64),
        down: tuple[str, ...] = ("", "3-48-1 3-48-1", "3-32-3 3-32-3 3-32-3"),
        up: tuple[str, ...] = ("", "2-64-2"),
        lapped: tuple[int, ...] = (16, 128, 16),
    ) -> None:
        super().__init__()
        if not 1 < len(widths) == len(down) == len(up) + 1 <= 5:
            raise Error("edge needs 2 to 5 widths, as many entries in down, and one fewer in up")
        if lapped and (len(lapped) not in (2, 3) or down[0]):
            raise Error("lapped takes 2 or 3 widths, and requires down[0] to be empty; or set lapped = []")
        encoder_blocks, decoder_blocks = (list(map(create_residual_blocks, widths, shapes)) for shapes in (down, up))
        in_widths = [CELL_CHANNELS if lapped else widths[0], *widths[1:-1]]
        entry_layers = [
            nn.Identity() if lapped else ConvBlock(create_conv(CELL_CHANNELS, widths[0])),
            *(ConvBlock(create_conv(fine, coarse, 2)) for fine, coarse in zip(in_widths, widths[1:], strict=True)),
        ]
        self.down = nn.ModuleList(
            nn.Sequential(entry, *blocks) for entry, blocks in zip(entry_layers, encoder_blocks, strict=True)
        )
        self.rise = nn.ModuleList(
            UpsampleBlock(coarse, fine, *lapped[2:]) for fine, coarse in itertools.pairwise(widths)
        )
        if lapped:
            self.rise[0] = LappedTransformBlock(widths[1], lapped[0], lapped[1], widths[0])
        self.up = nn.ModuleList(nn.Sequential(*blocks) for blocks in decoder_blocks)
        self.tail = create_output_conv(widths[0], 2 if lapped else 1)
        radius = compute_receptive_radius(encoder_blocks, decoder_blocks, bool(lapped))
        self.geometry = Geometry(CELL, CELL, compute_size_multiple(encoder_blocks), radius, TILE_PIXELS)

    def get_equalization_groups(self) -> list[EqualizationGroup]:
        """Return the groups of a lapped finest level, where nearly all of the quantization error arises."""
        lapped = self.rise[0]
        if not isinstance(lapped, LappedTransformBlock):
            return []
        blocks = [block for block in self.up[0].children() if isinstance(block, ResidualBlock)]
        pairs = [
            [child.conv for child in block.children() if isinstance(child, ConvBlock)] for block in (lapped, *blocks)
        ]
        consumers = [*(block.first.conv for block in blocks), self.tail]
        residual_path = EqualizationGroup([second for _, second in pairs], consumers)
        return [residual_path, *(EqualizationGroup([first], [second]) for first, second in pairs)]

    def get_rectified_layers(self) -> list[nn.Module]:
        return find_rectified_layers(self)

    @torch.no_grad()
    def _fold_signed_sqrt(self) -> None:
        is_lapped = isinstance(self.rise[0], LappedTransformBlock)
        conv = self.get_submodule("rise.0.first.conv" if is_lapped else "down.0.0.conv")
        weight = conv.get_parameter("weight")[:, :CELL_CHANNELS]
        weight /= 1 - SIGNED_SQRT_BLACK
        conv.get_parameter("bias").sub_(SIGNED_SQRT_BLACK * weight.sum((1, 2, 3)))
        if is_lapped:
            self.set_submodule("down.1.0", RectifiedInputBlock(self.get_submodule("down.1.0.conv")))

    def forward(self, cells: Tensor, state: State | None = None) -> NetworkOutput:
        x, features = cells, []
        for level in self.down:
            x = level(x)
            features.append(x)
        for index in reversed(range(len(self.up))):
            x = self.up[index](self.rise[index](x, features[index]))
            features.append(x)
        return NetworkOutput(self.tail(x), {}, features)
