"""Thunder, "Thumbnail based Fast Lightweight Image Denoising Network" (2022). sRGB in, sRGB out.

Class names follow the paper's blocks, and equation numbers are the paper's.
"""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgedenoise_export.network_output import NetworkOutput, State

from .base import Geometry, Network, create_conv, create_double_conv

BASES = 8
# Keeps the projection defined when bases coincide, as they do on a flat image.
RIDGE = 1e-2


def _apply_butterfly(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> list[Tensor]:
    return [(a + b) + (c + d), (a - b) + (c - d), (a + b) - (c + d), (a - b) - (c - d)]


def apply_haar(x: Tensor) -> Tensor:
    """Four bands at half the size. The first is the mean, so the first three channels remain an RGB image."""
    return torch.cat(_apply_butterfly(*(x[..., row::2, column::2] for row in (0, 1) for column in (0, 1))), 1) / 4


def apply_inverse_haar(bands: Tensor, channels: int) -> Tensor:
    return functional.pixel_shuffle(torch.stack(_apply_butterfly(*bands.split(channels, 1)), 2).flatten(1, 2), 2)


def solve_linear_system(matrix: Tensor, right: Tensor) -> Tensor:
    """Gauss-Jordan elimination, unrolled because ONNX has no inverse. A positive definite matrix needs no pivots."""
    rows, identity = torch.cat([matrix, right], 2), torch.eye(BASES, device=matrix.device)
    for k in range(BASES):
        pivot_row = rows[:, k : k + 1] / rows[:, k : k + 1, k : k + 1]
        rows = rows - (rows[:, :, k : k + 1] - identity[:, k : k + 1]) * pivot_row
    return rows[:, :, BASES:]


def project_onto_bases(bands: Tensor, bases: Tensor) -> Tensor:
    """Equation 4. The bases are L1-normalised by their mean, so the ridge means the same at any size."""
    with torch.autocast("cuda" if bands.is_cuda else "cpu", enabled=False):
        vectors, signal = bases.float().flatten(2), bands.float().flatten(2)
        vectors = vectors / (vectors.abs().mean(2, keepdim=True) + 1e-6)
        dual = vectors / vectors.shape[2]
        gram = dual @ vectors.transpose(1, 2) + RIDGE * torch.eye(BASES, device=bands.device)
        return (solve_linear_system(gram, dual @ signal.transpose(1, 2)).transpose(1, 2) @ vectors).reshape(bands.shape)


def _create_pointwise_layers(*widths: int) -> list[nn.Module]:
    pairs = itertools.pairwise(widths)
    layers: list[nn.Module] = [layer for pair in pairs for layer in (nn.LeakyReLU(0.2), create_conv(*pair, 1))]
    return layers[1:]


class SRes(nn.Module):
    """Equation 2."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.body, self.merge = create_double_conv(width, hidden), create_conv(width + hidden, width)
        # A hundred of these follow one another, so each starts near the identity.
        with torch.no_grad():
            self.merge.weight.mul_(0.05)
        nn.init.zeros_(self.merge.get_parameter("bias"))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.merge(torch.cat([x, self.body(x)], 1))


class Pair(nn.Module):
    """Equation 1, on two concatenated groups of channels."""

    def __init__(self, first: int, second: int, hidden: int = 32) -> None:
        super().__init__()
        self.sizes = [first, second]
        self.first, self.second, self.both = (SRes(width, hidden) for width in (first, second, first + second))

    def forward(self, x: Tensor) -> Tensor:
        first, second = x.split(self.sizes, 1)
        return self.both(torch.cat([self.first(first), self.second(second)], 1))


class NHL(nn.Module):
    """Mixes signal with noise, and then the thumbnail with the signal."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.high, self.low = Pair(3, width - 6, 16), Pair(3, 3, 16)

    def forward(self, x: Tensor) -> Tensor:
        high = self.high(x[:, 3:])
        return torch.cat([self.low(torch.cat([x[:, :3], high[:, :3]], 1)), high[:, 3:]], 1)


class TSB(nn.Module):
    """Its input and output are two streams, concatenated along the channel axis."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width, self.bands, self.across = width, nn.Sequential(NHL(width), NHL(width)), Pair(width, width)

    def forward(self, x: Tensor) -> Tensor:
        bands, overall = x.split(self.width, 1)
        return self.across(torch.cat([self.bands(bands), overall], 1))


class Shortcut(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.body, self.shortcut = (
            create_double_conv(in_channels, out_channels),
            create_conv(in_channels, out_channels, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.shortcut(x)


class SPB(nn.Module):
    """Refines one level's high bands with the encoder's, projected onto a signal subspace."""

    def __init__(self, width: int) -> None:
        super().__init__()
        high = width - 3
        self.bases, self.fuse = Shortcut(2 * high, BASES), Shortcut(2 * high, high)
        self.pairs = nn.Sequential(Pair(3, high), Pair(3, high))

    def forward(self, x: Tensor, encoded: Tensor) -> Tensor:
        high_bands = x[:, 3:]
        projected = project_onto_bases(encoded, self.bases(torch.cat([high_bands, encoded], 1)))
        return self.pairs(torch.cat([x[:, :3], self.fuse(torch.cat([high_bands, projected], 1))], 1))


class Thunder(Network):
    """Its feature maps are the thumbnail and the coarse image, which its loss needs."""

    input_curve = "srgb"

    def __init__(self, blocks: int = 4) -> None:
        super().__init__()
        self.encode1, self.encode2 = (nn.Sequential(*(TSB(width) for _ in range(blocks))) for width in (12, 48))
        self.attention = nn.Sequential(*_create_pointwise_layers(48, 128, 128, 128, 128, 45))
        self.clean_space = nn.Sequential(
            nn.ReflectionPad2d((0, 1, 0, 1)),
            nn.Conv2d(1, 32, 2),
            nn.LeakyReLU(0.2),
            *_create_pointwise_layers(32, 32, 32, 32, 32, 16),
            nn.PixelShuffle(4),
        )
        self.refine1, self.refine2 = SPB(12), SPB(48)
        self.rise = nn.Sequential(Pair(3, 9), Pair(3, 9))
        self.geometry = Geometry(1, 1, multiple=8, overlap=64, tile_pixels=1280**2, blend=True, domain="srgb")

    def forward(self, cells: Tensor, state: State | None = None) -> NetworkOutput:
        level1 = self.encode1(torch.cat([apply_haar(cells)] * 2, 1))[:, :12]
        level2, overall = self.encode2(torch.cat([apply_haar(level1)] * 2, 1)).split(48, 1)
        thumbnail, high = level2[:, :3], level2[:, 3:]
        high = self.attention(overall) * high + high
        upsampled = self.clean_space(thumbnail.reshape(-1, 1, *thumbnail.shape[2:])).reshape(cells.shape)
        coarse = upsampled + functional.interpolate(thumbnail, scale_factor=4.0, mode="nearest")
        x = self.refine2(apply_haar(self.refine1(apply_haar(coarse), level1[:, 3:])), high)
        return NetworkOutput(apply_inverse_haar(self.rise(apply_inverse_haar(x, 12)), 3), {}, [thumbnail, coarse])
