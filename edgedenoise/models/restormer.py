"""Restormer (Zamir et al., "Restormer: Efficient Transformer for High-Resolution Image Restoration", 2022),
changed for raw frames as in thesis §3.4.1.

Attribute names follow the published checkpoints, so that those load.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgedenoise_export.network_output import NetworkOutput, State
from edgedenoise_runtime.errors import Error

from .base import Geometry, Network, create_conv

EXPANSION = 2.66


class ChannelNorm(nn.Module):
    """The bias-free layer norm of the real-noise model: it scales each pixel's channels, and does not centre them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.ParameterDict({"weight": nn.Parameter(torch.ones(width))})

    def forward(self, x: Tensor) -> Tensor:
        centred = x - x.mean(1, keepdim=True)
        return x / ((centred * centred).mean(1, keepdim=True) + 1e-5).sqrt() * self.body["weight"][:, None, None]


class ChannelAttention(nn.Module):
    """Attention between channels, over the whole frame."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.width, self.heads = width, heads
        self.temperature = nn.Parameter(torch.ones(heads, 1, 1))
        self.qkv = create_conv(width, 3 * width, 1, bias=False)
        self.qkv_dwconv = create_conv(3 * width, 3 * width, bias=False, groups=3 * width)
        self.project_out = create_conv(width, width, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        embedded = self.qkv_dwconv(self.qkv(x)).reshape(x.shape[0], 3 * self.heads, self.width // self.heads, -1)
        query, key, value = embedded.split(self.heads, 1)
        scores = functional.normalize(query, dim=3) @ functional.normalize(key, dim=3).transpose(2, 3)
        return self.project_out(((scores * self.temperature).softmax(-1) @ value).reshape(x.shape))


class GatedFeedForward(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden = hidden = int(width * EXPANSION)
        self.project_in = create_conv(width, 2 * hidden, 1, bias=False)
        self.dwconv = create_conv(2 * hidden, 2 * hidden, bias=False, groups=2 * hidden)
        self.project_out = create_conv(hidden, width, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.dwconv(self.project_in(x)).split(self.hidden, 1)
        return self.project_out(functional.gelu(gate) * value)


class TransformerBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm1, self.attn = ChannelNorm(width), ChannelAttention(width, heads)
        self.norm2, self.ffn = ChannelNorm(width), GatedFeedForward(width)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attn(self.norm1(x))
        return x + self.ffn(self.norm2(x))


class Resample(nn.Module):
    def __init__(self, width: int, up: bool) -> None:
        super().__init__()
        shuffle = nn.PixelShuffle(2) if up else nn.PixelUnshuffle(2)
        self.body = nn.Sequential(create_conv(width, 2 * width if up else width // 2, bias=False), shuffle)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x)


class Restormer(Network):
    def __init__(
        self, width: int = 48, blocks: tuple[int, ...] = (4, 6, 6, 8), refinement: int = 4, heads: int = 2
    ) -> None:
        super().__init__()
        if len(blocks) != 4 or width % 2 or not heads or width % heads:
            raise Error("Restormer needs four block counts, and an even width that its heads divide")

        def create_level(channels: int, count: int) -> nn.Sequential:
            return nn.Sequential(*(TransformerBlock(channels, heads) for _ in range(count)))

        self.patch_embed = nn.ModuleDict({"proj": create_conv(4, width, bias=False)})
        self.encoder_level1, self.down1_2 = create_level(width, blocks[0]), Resample(width, up=False)
        self.encoder_level2, self.down2_3 = create_level(2 * width, blocks[1]), Resample(2 * width, up=False)
        self.encoder_level3, self.down3_4 = create_level(4 * width, blocks[2]), Resample(4 * width, up=False)
        self.latent = create_level(8 * width, blocks[3])
        self.up4_3, self.reduce_chan_level3 = (
            Resample(8 * width, up=True),
            create_conv(8 * width, 4 * width, 1, bias=False),
        )
        self.decoder_level3 = create_level(4 * width, blocks[2])
        self.up3_2, self.reduce_chan_level2 = (
            Resample(4 * width, up=True),
            create_conv(4 * width, 2 * width, 1, bias=False),
        )
        self.decoder_level2 = create_level(2 * width, blocks[1])
        self.up2_1, self.decoder_level1 = Resample(2 * width, up=True), create_level(2 * width, blocks[0])
        self.refinement = create_level(2 * width, refinement)
        self.upsample = nn.ConvTranspose2d(2 * width, 2 * width, 2, 2, bias=False)
        self.output = create_conv(2 * width, 3, bias=False)
        self.geometry = Geometry(2, 1, multiple=16, overlap=64, tile_pixels=768**2, blend=True)

    def forward(self, cells: Tensor, state: State | None = None) -> NetworkOutput:
        down1 = self.encoder_level1(self.patch_embed["proj"](self._center_input(cells)))
        down2 = self.encoder_level2(self.down1_2(down1))
        down3 = self.encoder_level3(self.down2_3(down2))
        latent = self.latent(self.down3_4(down3))
        up3 = self.decoder_level3(self.reduce_chan_level3(torch.cat([self.up4_3(latent), down3], 1)))
        up2 = self.decoder_level2(self.reduce_chan_level2(torch.cat([self.up3_2(up3), down2], 1)))
        up1 = self.refinement(self.decoder_level1(torch.cat([self.up2_1(up2), down1], 1)))
        return NetworkOutput(self.output(self.upsample(up1)), {}, [down1, down2, down3, latent, up3, up2, up1])
