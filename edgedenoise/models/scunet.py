"""SCUNet (Zhang et al., "Practical Blind Image Denoising via Swin-Conv-UNet and Data Synthesis", 2023),
changed for raw frames as in thesis §3.4.2.

Attribute names follow the published checkpoints, so that those load.
"""

import torch
from torch import Tensor, nn

from edgedenoise_export.network_output import NetworkOutput, State
from edgedenoise_export.quantization.fake_quantization import keep_in_float
from edgedenoise_runtime.errors import Error

from .base import Geometry, Network, create_conv

WINDOW = 8
SHIFT = WINDOW // 2
HEAD_SIZE = 32


class WindowAttention(nn.Module):
    offsets: Tensor
    row_mask: Tensor
    column_mask: Tensor

    def __init__(self, width: int, shifted: bool) -> None:
        super().__init__()
        self.width, self.shifted, self.heads = width, shifted, max(1, width // HEAD_SIZE)
        self.embedding_layer = nn.Linear(width, 3 * width)
        self.linear = nn.Linear(width, width)
        span = 2 * WINDOW - 1
        self.relative_position_params = nn.Parameter(0.02 * torch.randn(self.heads, span, span))
        rows, columns = torch.arange(WINDOW**2) // WINDOW, torch.arange(WINDOW**2) % WINDOW
        offsets = (rows[:, None] - rows + WINDOW - 1) * span + columns[:, None] - columns + WINDOW - 1
        self.register_buffer("offsets", offsets, persistent=False)
        # After the shift, the last windows hold pixels from opposite edges, which must not attend to each other.
        for name, positions in (("row_mask", rows), ("column_mask", columns)):
            wrapped = positions >= SHIFT
            self.register_buffer(name, -100.0 * (wrapped[:, None] != wrapped), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """`x` is (batch, height, width, channels)."""
        if self.shifted:
            x = x.roll((-SHIFT, -SHIFT), (1, 2))
        rows, columns, area = x.shape[1] // WINDOW, x.shape[2] // WINDOW, WINDOW**2
        head_size = self.width // self.heads
        windows = x.reshape(-1, WINDOW, columns, WINDOW * self.width).transpose(1, 2).reshape(-1, area, self.width)
        embedded = self.embedding_layer(windows).reshape(-1, area, 3 * self.heads, head_size).transpose(1, 2)
        query, key, value = embedded.split(self.heads, 1)
        scores = (query * head_size**-0.5) @ key.transpose(2, 3) + self.relative_position_params.flatten(1)[
            :, self.offsets
        ]
        if self.shifted:
            # Two small masks, where one combined mask would be as large as the scores.
            last_row = (torch.arange(rows, device=x.device) == rows - 1).reshape(-1, 1, 1, 1)
            last_column = (torch.arange(columns, device=x.device) == columns - 1).reshape(-1, 1, 1)
            scores = scores.reshape(-1, rows, columns, self.heads, area * area)
            scores = scores + last_row * self.row_mask.flatten() + last_column * self.column_mask.flatten()
            scores = scores.reshape(-1, self.heads, area, area)
        attended = self.linear((scores.softmax(-1) @ value).transpose(1, 2).reshape(-1, area, self.width))
        x = attended.reshape(-1, columns, WINDOW, WINDOW * self.width).transpose(1, 2).reshape(x.shape)
        return x.roll((SHIFT, SHIFT), (1, 2)) if self.shifted else x


class SwinBlock(nn.Module):
    def __init__(self, width: int, shifted: bool) -> None:
        super().__init__()
        self.ln1, self.msa, self.ln2 = nn.LayerNorm(width), WindowAttention(width, shifted), nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        # LayerNorm amplifies a low-contrast input to unit variance, so the branches start with small weights.
        with torch.no_grad():
            for layer in (self.msa.linear, self.mlp[2]):
                for parameter in layer.parameters():
                    parameter.mul_(0.05)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.msa(self.ln1(x))
        x = x + self.mlp(self.ln2(x))
        return x


class SwinConvBlock(nn.Module):
    """Half the channels go through convolutions, and half through attention."""

    def __init__(self, width: int, shifted: bool) -> None:
        super().__init__()
        self.half_width = half = width // 2
        self.conv1_1, self.conv1_2 = create_conv(width, width, 1), create_conv(width, width, 1)
        self.conv_block = nn.Sequential(
            create_conv(half, half, bias=False), nn.ReLU(), create_conv(half, half, bias=False)
        )
        self.trans_block = SwinBlock(half, shifted)

    def forward(self, x: Tensor) -> Tensor:
        conv_branch, attention_branch = self.conv1_1(x).split(self.half_width, 1)
        conv_branch = conv_branch + self.conv_block(conv_branch)
        attention_branch = self.trans_block(attention_branch.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        x = x + self.conv1_2(torch.cat([conv_branch, attention_branch], 1))
        return x


class SCUNet(Network):
    """`float_ends` keeps the first layer, the last block and the last two layers in float. INT8 costs most there."""

    def __init__(self, width: int = 64, blocks: int = 4, float_ends: bool = False) -> None:
        super().__init__()
        if width % 2 or any(half % max(1, half // HEAD_SIZE) for half in (width // 2, width, 2 * width, 4 * width)):
            raise Error(f"SCUNet's attention heads cannot share a width of {width}; use a multiple of 16")

        def create_level(channels: int) -> list[nn.Module]:
            return [SwinConvBlock(channels, shifted=index % 2 == 1) for index in range(blocks)]

        def create_encoder(channels: int) -> nn.Sequential:
            return nn.Sequential(*create_level(channels), create_conv(channels, 2 * channels, 2, bias=False))

        def create_decoder(channels: int) -> nn.Sequential:
            return nn.Sequential(nn.ConvTranspose2d(2 * channels, channels, 2, 2, bias=False), *create_level(channels))

        self.m_head = nn.Sequential(create_conv(4, width, bias=False))
        self.m_down1, self.m_down2, self.m_down3 = map(create_encoder, (width, 2 * width, 4 * width))
        self.m_body = nn.Sequential(*create_level(8 * width))
        self.m_up3, self.m_up2, self.m_up1 = map(create_decoder, (4 * width, 2 * width, width))
        self.upsample = nn.ConvTranspose2d(width, width, 2, 2, bias=False)
        self.m_tail = nn.Sequential(create_conv(width, 3, bias=False))
        if float_ends:
            keep_in_float(self.m_head, self.m_up1[-1], self.upsample, self.m_tail)
        self.geometry = Geometry(2, 1, multiple=16 * WINDOW, overlap=128, tile_pixels=1024**2, blend=True)

    @torch.no_grad()
    def _fold_signed_sqrt(self) -> None:
        """Give `m_head` zero weights for the channels that `_split_input` adds."""
        head = self.m_head[0]
        assert isinstance(head, nn.Conv2d)
        head.weight = nn.Parameter(torch.cat([head.weight, torch.zeros_like(head.weight)], 1))
        head.in_channels *= 2

    def _split_input(self, cells: Tensor) -> Tensor:
        """Give signed_sqrt signals below black their own channels, so that a pedestal leaves the others unchanged."""
        if self.input_curve != "signed_sqrt":
            return cells
        signal = self._center_input(cells)
        positive_part = signal.relu()
        return torch.cat([positive_part, signal - positive_part], 1)

    def forward(self, cells: Tensor, state: State | None = None) -> NetworkOutput:
        x = head = self.m_head(self._split_input(cells))
        skips, features = [], []
        for level in (self.m_down1, self.m_down2, self.m_down3):
            *blocks, downsample = level
            for block in blocks:
                x = block(x)
            features.append(x)
            x = downsample(x)
            skips.append(x)
        x = self.m_body(x)
        features.append(x)
        for level in (self.m_up3, self.m_up2, self.m_up1):
            x = level(x + skips.pop())
            features.append(x)
        return NetworkOutput(self.m_tail(self.upsample(x + head)), {}, features)
