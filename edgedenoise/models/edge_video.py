"""The recurrent student: a motion-adaptive temporal filter inside the edge architecture.

The coarse levels compare the frame with `average`, the running mean of the input cells, and predict a gate that is
near 1 where nothing moves. The finest level then denoises the updated average, not the frame.
"""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgedenoise_export.network_output import NetworkOutput, State
from edgedenoise_export.quantization.equalization import EqualizationGroup
from edgedenoise_export.quantization.fake_quantization import MAX_CODE, FixedRangeQuantizationPoint, QuantizationPoint
from edgedenoise_runtime.contract import StateSpec, TensorSpec
from edgedenoise_runtime.errors import Error

from .base import Geometry, Network, create_conv
from .edge_blocks import (
    CELL,
    CELL_CHANNELS,
    TILE_PIXELS,
    ConvBlock,
    LappedTransformBlock,
    UnitRangeConv,
    UpsampleBlock,
    compute_receptive_radius,
    compute_size_multiple,
    create_output_conv,
    create_rectifying_conv,
    create_residual_blocks,
    find_rectified_layers,
    initialize_conv,
    upsample_nearest,
)

CONTEXT_CHANNELS = 16
MOTION_GAIN = 0.6
# The input's scale, centred on 0, so that the difference and the sum of two inputs need no rounding.
DIFFERENCE_RANGE = (-128 / MAX_CODE, 127 / MAX_CODE)


@torch.no_grad()
def _create_motion_conv(channel_count: int) -> nn.Conv2d:
    """Initialize a convolution on the difference to low-pass filters, each with both signs.

    From random weights, the gate stays constant for thousands of steps.
    """
    conv = initialize_conv(create_conv(CELL_CHANNELS, channel_count, 2), 4, 0)
    # Masks on the 8x8 window: all of it, each colour, and each quadrant.
    colours = functional.one_hot(torch.tensor([[2, 1], [1, 0]]).repeat(2, 2).flatten()).T[..., None, None]
    quadrants = torch.eye(4).reshape(4, 1, 2, 2).expand(4, CELL_CHANNELS, 2, 2)
    window = quadrants.sum(0, keepdim=True)
    masks = torch.cat([window, colours * window, quadrants])
    kernels = conv.weight[: channel_count // 2]
    kernels[: len(masks)] = (masks * MOTION_GAIN / masks.sum((1, 2, 3), keepdim=True).sqrt())[: len(kernels)]
    conv.weight[channel_count - len(kernels) :] = -kernels
    return conv


class AverageEncoder(nn.Module):
    """Adds features of the average to the frame's. NPUs run this faster than one convolution on a concatenation."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv, self.quantizer = ConvBlock(create_conv(CELL_CHANNELS, width, 2)), QuantizationPoint()

    def forward(self, features: Tensor, average: Tensor) -> Tensor:
        return self.quantizer(features + self.conv(average))


class EdgeVideo(Network):
    """`widths` are those of the levels at 1/8 and 1/16 of the frame's size.

    `encoder`, `bottleneck` and `decoder` list residual blocks, at 1/8, 1/16 and 1/8 size. `lapped_widths` are the
    widths of the finest level's one or two hidden layers. The coarse levels read three maps at 1/8 size:
    `frame_channels` features of the frame, `state_channels` of `state`, and `motion_channels` of the difference
    between the frame and `average`. With `encode_average`, they read `average` itself too.
    """

    input_curve = "signed_sqrt"

    def __init__(
        self,
        widths: tuple[int, ...] = (64, 64),
        lapped_widths: tuple[int, ...] = (128, 48),
        encoder: str = "3-48-1 3-48-1",
        bottleneck: str = "3-32-3 3-32-3 3-32-3",
        decoder: str = "2-64-2",
        frame_channels: int = 64,
        state_channels: int = 16,
        motion_channels: int = 16,
        encode_average: bool = True,
    ) -> None:
        super().__init__()
        if len(widths) != 2 or len(lapped_widths) not in (1, 2):
            raise Error(f"edge-video needs 2 widths and 1 or 2 lapped_widths, not {widths} and {lapped_widths}")
        middle, coarse = widths
        encoder_blocks = [[], create_residual_blocks(middle, encoder), create_residual_blocks(coarse, bottleneck)]
        decoder_blocks = [[], create_residual_blocks(middle, decoder)]
        self.difference_quantizer = FixedRangeQuantizationPoint(DIFFERENCE_RANGE)
        self.rectifying_conv = UnitRangeConv(create_rectifying_conv(frame_channels))
        self.motion_conv = UnitRangeConv(_create_motion_conv(motion_channels))
        self.fusion_quantizer = FixedRangeQuantizationPoint()
        self.fusion_conv = ConvBlock(create_conv(frame_channels + state_channels + motion_channels, middle, 1))
        self.average_encoder = AverageEncoder(middle) if encode_average else None
        self.encoder = nn.Sequential(*encoder_blocks[1])
        self.bottleneck = nn.Sequential(ConvBlock(create_conv(middle, coarse, 2)), *encoder_blocks[2])
        self.upsample = UpsampleBlock(coarse, middle, CONTEXT_CHANNELS)
        self.decoder = nn.Sequential(*decoder_blocks[1])
        self.gate_conv = UnitRangeConv(initialize_conv(create_conv(middle, CELL_CHANNELS, 1), 0.3, 0.3))
        self.state_conv = UnitRangeConv(initialize_conv(create_conv(middle, state_channels, 1), 0.3, 0.5))
        self.product_quantizer = FixedRangeQuantizationPoint(DIFFERENCE_RANGE)
        self.average_quantizer = FixedRangeQuantizationPoint()
        self.lapped_transform = LappedTransformBlock(middle, CONTEXT_CHANNELS, *lapped_widths)
        self.output_conv = create_output_conv(lapped_widths[-1], 2)
        states = (
            StateSpec(
                name="average",
                output_name="next_average",
                channels=CELL_CHANNELS,
                tensor=TensorSpec(CELL),
                holds_input=True,
            ),
            StateSpec(name="state", output_name="next_state", channels=state_channels, tensor=TensorSpec(2 * CELL)),
        )
        radius = compute_receptive_radius(encoder_blocks, decoder_blocks, lapped=True)
        self.geometry = Geometry(CELL, CELL, compute_size_multiple(encoder_blocks), radius, TILE_PIXELS, states=states)

    def get_equalization_groups(self) -> list[EqualizationGroup]:
        convs = [block.conv for block in self.lapped_transform.children() if isinstance(block, ConvBlock)]
        return [
            EqualizationGroup([producer], [consumer])
            for producer, consumer in itertools.pairwise([*convs, self.output_conv])
        ]

    def get_rectified_layers(self) -> list[nn.Module]:
        return find_rectified_layers(self)

    def get_gate_layer(self) -> nn.Module:
        return self.gate_conv.conv

    def _create_initial_state(self, cells: Tensor) -> State:
        batch_size, _, rows, columns = cells.shape
        return {
            spec.name: cells.new_zeros(batch_size, spec.channels, *spec.get_shape(columns * CELL, rows * CELL)[1:3])
            for spec in self.geometry.states
        }

    def forward(self, cells: Tensor, state: State | None = None) -> NetworkOutput:
        state = state or self._create_initial_state(cells)
        difference = self.difference_quantizer(functional.hardtanh(state["average"] - cells, *DIFFERENCE_RANGE))
        inputs = torch.cat([self.rectifying_conv(cells), state["state"], self.motion_conv(difference)], 1)
        features = self.fusion_conv(self.fusion_quantizer(inputs))
        if self.average_encoder:
            features = self.average_encoder(features, state["average"])
        encoded = self.encoder(features)
        coarse = self.bottleneck(encoded)
        decoded = self.decoder(self.upsample(coarse, encoded))
        # In INT8 only the product is rounded.
        gated_difference = self.product_quantizer(upsample_nearest(self.gate_conv(decoded)) * difference)
        average = self.average_quantizer(cells + gated_difference)
        fine = self.lapped_transform(decoded, average)
        next_state = {"average": average, "state": self.state_conv(decoded)}
        return NetworkOutput(self.output_conv(fine), next_state, [cells, encoded, coarse, decoded, fine])
