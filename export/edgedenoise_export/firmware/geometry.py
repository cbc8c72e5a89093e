"""The tiles of a kit's frame, and the memory layout of its tensors."""

from dataclasses import dataclass

import numpy as np

from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.contract import Contract, TensorSpec
from edgedenoise_runtime.frames import packing
from edgedenoise_runtime.inference import tiling
from edgedenoise_runtime.physics import bayer

# C2 of Rockchip's NC1HWC2 layout, for INT8 on the supported chips.
ROCKCHIP_PLANE_CHANNELS = 16


@dataclass(frozen=True)
class TileGrid:
    """The spans are in the padded frame, which starts early by the offset of the CFA's blue pixel."""

    rows: list[tiling.Span]
    columns: list[tiling.Span]

    @classmethod
    def plan(cls, contract: Contract) -> "TileGrid":
        """Return the tiles that `Stream` uses for frames of `contract.sensor.size`."""
        (width, height), (top, left) = packing.get_size(contract.sensor), bayer.get_blue_offset(contract.sensor.bayer)
        return cls(*tiling.plan_tiles(contract, width + left, height + top))

    @property
    def tile_size(self) -> tuple[int, int]:
        return self.columns[0].stop, self.rows[0].stop

    @property
    def padded_size(self) -> tuple[int, int]:
        return self.columns[-1].stop, self.rows[-1].stop

    @property
    def has_overlap(self) -> bool:
        """Whether each tile extends past the seams of its valid region."""
        return all(span.valid_stop < span.stop for span in (*self.rows[:-1], *self.columns[:-1]))


def get_plane_channels(spec: TensorSpec, channel_count: int) -> int:
    """Return the number of channels that are interleaved in memory."""
    return channel_count if spec.layout == "NHWC" else ROCKCHIP_PLANE_CHANNELS


def count_tensor_bytes(spec: TensorSpec, shape: tuple[int, int, int, int]) -> int:
    """Return the size in memory of an 8-bit tensor with the NHWC `shape`. NC1HWC2 pads the last plane."""
    return shape[1] * shape[2] * tiling.round_up(shape[3], get_plane_channels(spec, shape[3]))


def serialize_tensor(spec: TensorSpec, tensor: Array) -> bytes:
    """Return the NHWC `tensor` in the layout of `spec`."""
    channel_count = tensor.shape[3]
    plane_channels = get_plane_channels(spec, channel_count)
    padding = ((0, 0), (0, -channel_count % plane_channels))
    cells = np.pad(tensor.reshape(-1, channel_count), padding, constant_values=spec.zero_point)
    return cells.reshape(len(cells), -1, plane_channels).swapaxes(0, 1).tobytes()
