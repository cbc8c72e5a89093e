"""The integer-only building blocks of the edge architectures. Attribute names are checkpoint keys."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgedenoise_export.quantization.fake_quantization import FixedRangeQuantizationPoint, QuantizationPoint
from edgedenoise_runtime.errors import Error
from edgedenoise_runtime.inference.tiling import round_up
from edgedenoise_runtime.physics.colour import SIGNED_SQRT_BLACK

from .base import create_conv

CELL = 4
CELL_CHANNELS = CELL**2
# A whole 4K frame. Larger frames are tiled, which keeps the activations near 150 MB.
TILE_PIXELS = 9_000_000


@torch.no_grad()
def initialize_conv(conv: nn.Conv2d, weight_gain: float, bias: float) -> nn.Conv2d:
    """Scale torch's default weights by `weight_gain`, and fill the bias."""
    conv.weight.mul_(weight_gain)
    nn.init.constant_(conv.get_parameter("bias"), bias)
    return conv


def create_unit_stride_conv(in_channels: int, out_channels: int, kernel_size: int, pad_even: bool) -> nn.Conv2d:
    """2x2 kernels come in pairs: the one with `pad_even` adds a row and a column, and the other removes them."""
    return nn.Conv2d(in_channels, out_channels, kernel_size, padding=(kernel_size - 1 + pad_even) // 2)


def create_output_conv(in_channels: int, kernel_size: int) -> nn.Conv2d:
    # The initial output is near mid-gray, where the ISP's clipping passes gradients.
    return initialize_conv(create_unit_stride_conv(in_channels, 3 * CELL_CHANNELS, kernel_size, False), 0.3, 0.3)


def upsample_nearest(x: Tensor) -> Tensor:
    return functional.interpolate(x, scale_factor=2.0)


class ConvBlock(nn.Module):
    def __init__(self, conv: nn.Conv2d, relu: bool = False) -> None:
        super().__init__()
        # torch's default initialization attenuates the signal in every layer.
        self.conv, self.relu, self.site = initialize_conv(conv, 2 if relu else 1.5, 0), relu, QuantizationPoint()

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x)
        return self.site(functional.relu(x) if self.relu else x)


class UnitRangeConv(nn.Module):
    """A convolution whose output is clipped to 0..1. In INT8 the quantizer does the clipping."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv, self.quantizer = conv, FixedRangeQuantizationPoint()

    def forward(self, x: Tensor) -> Tensor:
        return self.quantizer(functional.hardtanh(self.conv(x), 0, 1))


@torch.no_grad()
def create_rectifying_conv(channel_count: int) -> nn.Conv2d:
    """Initialize a convolution that copies one pixel of an 8x8 window to each channel, with black at 0.

    Its output is clipped, so it is the same with and without a pedestal. Linear features cannot tell those cases
    apart, although under strong noise the same mean code stands for up to twice the signal with a pedestal.
    """
    conv = create_conv(CELL_CHANNELS, channel_count, 2)
    conv.weight.copy_(torch.eye(channel_count, conv.weight[0].numel()).view_as(conv.weight))
    return initialize_conv(conv, 1, -SIGNED_SQRT_BLACK)


class RectifiedInputBlock(nn.Module):
    """Replaces `conv`, a linear 2x2 convolution on sqrt cells, with the same function of signed_sqrt cells.

    The rectifier's first channels are the window's pixels, clipped at black. The others are the unclipped means of each
    CFA position in each cell, which the projection ignores until it is trained.
    """

    def __init__(self, conv: nn.Module) -> None:
        super().__init__()
        weight = conv.get_parameter("weight").flatten(1)
        width, pixel_count = weight.shape
        rectifier = create_rectifying_conv(pixel_count + CELL_CHANNELS)
        self.rectifier = UnitRangeConv(rectifier)
        self.projection = ConvBlock(create_conv(rectifier.out_channels, width, 1))
        cfa_masks = functional.one_hot(torch.arange(4).view(2, 2).repeat(2, 2).flatten()).T.contiguous()
        with torch.no_grad():
            rectifier.weight[pixel_count:] = torch.kron(cfa_masks / 4, torch.eye(4)).view(-1, CELL_CHANNELS, 2, 2)
            rectifier.get_parameter("bias")[pixel_count:] = 0
            self.projection.conv.weight.zero_()[:, :pixel_count, 0, 0] = weight / (1 - SIGNED_SQRT_BLACK)
            self.projection.conv.get_parameter("bias").copy_(conv.get_parameter("bias"))

    def forward(self, cells: Tensor) -> Tensor:
        return self.projection(self.rectifier(cells))


class ResidualBlock(nn.Module):
    """`shape` is "first kernel size-hidden width-second kernel size", such as "3-64-1"."""

    def __init__(self, width: int, shape: str) -> None:
        super().__init__()
        if not re.fullmatch(r"[135]-[1-9]\d{0,2}-[135]|2-[1-9]\d{0,2}-2", shape):
            raise Error(f"an edge block is written KERNEL-WIDTH-KERNEL, such as 3-64-1 or 2-96-2, not {shape!r}")
        first_kernel, hidden_width, second_kernel = map(int, shape.split("-"))
        # The second convolution pads, because OpenVINO runs the pair faster in that order.
        self.first = ConvBlock(create_unit_stride_conv(width, hidden_width, first_kernel, False), relu=True)
        self.second = ConvBlock(create_unit_stride_conv(hidden_width, width, second_kernel, True))
        self.site, self.receptive_radius = QuantizationPoint(), (first_kernel + second_kernel) // 2 - 1
        # A new block is near the identity, so blocks can be added to a trained network.
        initialize_conv(self.second.conv, 0.02, 0)

    def forward(self, x: Tensor) -> Tensor:
        return self.site(x + self.second(self.first(x)))


def create_residual_blocks(width: int, shapes: str) -> list[ResidualBlock]:
    return [ResidualBlock(width, shape) for shape in shapes.split()]


def find_rectified_layers(network: nn.Module) -> list[nn.Module]:
    return [module.first.conv for module in network.modules() if isinstance(module, ResidualBlock)]


class UpsampleBlock(nn.Module):
    """A 1x1 convolution and a nearest-neighbour resize, because OpenVINO runs a transposed convolution in float.

    With `bottleneck_channels`, only that many channels are resized, and a second 1x1 convolution expands them.
    """

    def __init__(self, in_channels: int, out_channels: int, bottleneck_channels: int = 0) -> None:
        super().__init__()
        self.narrow = ConvBlock(create_conv(in_channels, bottleneck_channels or out_channels, 1))
        self.site = QuantizationPoint()
        self.widen = (
            ConvBlock(create_conv(bottleneck_channels, out_channels, 1)) if bottleneck_channels else nn.Identity()
        )

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.site(skip + self.widen(upsample_nearest(self.narrow(x))))


class LappedTransformBlock(nn.Module):
    """The finest level: it reads the input cells, and `context_channels` of the coarser levels' features.

    With the 2x2 output convolution it is a lapped transform on windows of 8x8 pixels that overlap by half.
    Without `out_channels`, it has one hidden layer and not two.
    """

    def __init__(self, in_channels: int, context_channels: int, hidden_channels: int, out_channels: int = 0) -> None:
        super().__init__()
        self.narrow = initialize_conv(create_conv(in_channels, context_channels, 1), 0.3, 0.5)
        self.context, self.site = FixedRangeQuantizationPoint(), FixedRangeQuantizationPoint()
        self.first = ConvBlock(
            create_unit_stride_conv(CELL_CHANNELS + context_channels, hidden_channels, 2, True), relu=True
        )
        self.second = (
            ConvBlock(create_conv(hidden_channels, out_channels, 1), relu=True) if out_channels else nn.Identity()
        )

    def forward(self, x: Tensor, cells: Tensor) -> Tensor:
        context = upsample_nearest(self.context(functional.hardtanh(self.narrow(x), 0, 1)))
        return self.second(self.first(self.site(torch.cat([cells.to(context.dtype), context], 1))))


def compute_receptive_radius(
    encoder_blocks: Sequence[Sequence[ResidualBlock]], decoder_blocks: Sequence[Sequence[ResidualBlock]], lapped: bool
) -> int:
    """Return how many pixels beyond an aligned tile can affect its output. Levels are listed from the finest."""

    def compute_level_radius(blocks: Sequence[ResidualBlock], level: int) -> int:
        return sum(block.receptive_radius for block in blocks) * (CELL << level)

    # One cell is for the lapped windows, which run last, or else for the input convolution, which runs first.
    radius = CELL * lapped
    for level, blocks in enumerate(decoder_blocks):
        radius = round_up(radius + compute_level_radius(blocks, level), CELL << level + 1)
    encoder_radius = sum(compute_level_radius(blocks, level) for level, blocks in enumerate(encoder_blocks))
    return radius + encoder_radius + CELL * (not lapped)


def compute_size_multiple(encoder_blocks: Sequence[Sequence[ResidualBlock]]) -> int:
    # A 2x2 block needs two rows and two columns, even at the coarsest level.
    has_even_kernel = any(block.first.conv.kernel_size[0] == 2 for block in encoder_blocks[-1])
    return CELL << len(encoder_blocks) - 1 + has_even_kernel
