"""The U-Net (Ronneberger et al., 2015) with which the thesis chooses its data (§3.3.4).

The thesis gives only a parameter count, 0.766 M. Four levels from a width of 20 come within 2% of it.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgedenoise_export.network_output import NetworkOutput, State

from .base import Geometry, Network, create_conv, create_double_conv


class UNet(Network):
    def __init__(self, width: int = 20) -> None:
        super().__init__()
        widths = [width, 2 * width, 4 * width, 8 * width]
        self.down = nn.ModuleList(create_double_conv(*pair) for pair in zip([4, *widths], widths, strict=False))
        self.rise = nn.ModuleList(nn.ConvTranspose2d(2 * channels, channels, 2, 2) for channels in widths[2::-1])
        self.up = nn.ModuleList(create_double_conv(2 * channels, channels) for channels in widths[2::-1])
        self.upsample, self.tail = nn.ConvTranspose2d(width, width, 2, 2), create_conv(width, 3)
        self.geometry = Geometry(2, 1, multiple=16, overlap=112, tile_pixels=2_400_000)

    def forward(self, cells: Tensor, state: State | None = None) -> NetworkOutput:
        x, features = self._center_input(cells), []
        for index, level in enumerate(self.down):
            x = level(functional.max_pool2d(x, 2) if index else x)
            features.append(x)
        for upsample, level, skip in zip(self.rise, self.up, features[2::-1], strict=True):
            x = level(torch.cat([upsample(x), skip], 1))
            features.append(x)
        return NetworkOutput(self.tail(self.upsample(x)), {}, features)
