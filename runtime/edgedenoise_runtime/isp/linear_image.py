"""A frame between the network and the colour stages."""

import functools
from dataclasses import dataclass

import cv2
import numpy as np

from ..arrays import Array
from ..physics import bayer
from .lut import UINT16_MAX, apply_lut

SAMPLE_COUNT = 4096
# The full scale of an image that is decoded by squaring its 8-bit codes.
SQUARED_WHITE = 255**2
_DEMOSAIC_MARGIN = 2


@dataclass(frozen=True)
class LinearImage:
    """Linear camera RGB in the network's own layout, so that each strip is decoded while it is in the CPU cache.

    `cells` is (rows, columns, cell * cell * 3), or (rows, columns, cell * cell) for a BGGR mosaic. It holds linear
    uint16 values, or uint8 codes that `lut` decodes. `white` is the decoded full scale.
    The image is the `height` x `width` region whose corner is at `top`, `left`.
    """

    cells: Array
    height: int
    width: int
    cell: int = 1
    lut: Array | None = None
    top: int = 0
    left: int = 0
    white: int = UINT16_MAX

    @property
    def channel_count(self) -> int:
        return int(self.cells.shape[2]) // self.cell**2

    def decode_rows(self, start: int, stop: int) -> Array:
        """Return the rows `start` to `stop` as a new (rows, width, 3) uint16 array."""
        is_mosaic = self.channel_count == 1
        cells, skipped_rows = self._get_cell_rows(start, stop, _DEMOSAIC_MARGIN * is_mosaic)
        pixels = self.decode_codes(_split_cell_rows(cells, self.cell)).reshape(len(cells) * self.cell, -1)
        rgb = bayer.demosaic(pixels) if is_mosaic else pixels.reshape(len(pixels), -1, 3)
        return rgb[skipped_rows : skipped_rows + stop - start, self.left : self.left + self.width]

    def extract_mosaic_codes(self, start: int, stop: int) -> Array:
        """Return the rows `start` to `stop` as a (rows, width) mosaic in the frame's CFA order, not decoded."""
        cells, skipped_rows = self._get_cell_rows(start, stop, 0 if self.cell > 1 else 1)
        if self.cell == 1:
            is_odd = (start + self.top - skipped_rows) % 2
            codes = bayer.mosaic(cells, "GRBG" if is_odd else "BGGR") if self.channel_count == 3 else cells[..., 0]
        else:
            if self.channel_count == 3:
                cells = cells.take(_list_cfa_channels(self.cell), axis=2)
            codes = _split_cell_rows(cells, self.cell).reshape(len(cells) * self.cell, -1)
        return np.asarray(codes[skipped_rows : skipped_rows + stop - start, self.left : self.left + self.width])

    def _get_cell_rows(self, start: int, stop: int, margin: int) -> tuple[Array, int]:
        """Return the cells that cover the rows and `margin`, and how many of their rows precede `start`."""
        period = 2 if margin and self.cell == 1 else self.cell
        first_row = max(start + self.top - margin, 0) // period * period
        stop_cell = -(-(stop + self.top + margin) // self.cell)
        return self.cells[first_row // self.cell : stop_cell], start + self.top - first_row

    def decode_codes(self, codes: Array) -> Array:
        """Convert values of `cells` to a new, contiguous array of linear uint16 values."""
        if self.lut is not None and self.white != SQUARED_WHITE:
            return apply_lut(codes.reshape(-1, codes.shape[-1]), self.lut).reshape(codes.shape)
        values = codes.astype(np.uint16, order="C")
        return values if self.lut is None else np.multiply(values, values, out=values)

    def sample(self, grid_shape: tuple[int, int] | None = None) -> Array:
        """Return the pixels at `get_sample_positions(height, width, grid_shape)` as (count, 3), in 0..1."""
        geometry = self.top, self.left, self.cell, self.cells.shape[1:]
        indices = _compute_sample_indices(self.height, self.width, grid_shape, *geometry)
        return (self.decode_codes(self.cells.reshape(-1).take(indices)) / np.float32(self.white)).T


def _split_cell_rows(cells: Array, cell: int) -> Array:
    """Return (rows, columns, cell * cell * channels) as (rows, cell, values in a row of pixels)."""
    row_count, column_count, channel_count = cells.shape
    if cell > 1:
        # OpenCV moves each row of a cell as one element, several times faster than NumPy moves its bytes.
        unit = np.int32 if channel_count // cell * cells.itemsize % 4 == 0 else cells.dtype
        cells = cv2.transpose(cells.view(unit).reshape(row_count * column_count, cell, -1)).view(cells.dtype)
    return cells.reshape(cell, row_count, -1).swapaxes(0, 1)


@functools.cache
def _list_cfa_channels(cell: int) -> Array:
    """Return the channels of an RGB cell that a BGGR CFA samples."""
    return np.asarray(bayer.mosaic(np.arange(cell * cell * 3).reshape(cell, cell, 3)).ravel())


@functools.lru_cache(maxsize=8)
def get_sample_positions(height: int, width: int, grid_shape: tuple[int, int] | None) -> tuple[Array, Array]:
    """Return the rows and columns of SAMPLE_COUNT pixels, or of one pixel in each element of `grid_shape`."""
    count = grid_shape[0] * grid_shape[1] if grid_shape else SAMPLE_COUNT
    # The R2 sequence is evenly distributed and, unlike a regular grid, cannot alias with a pattern in the scene.
    positions = np.outer([0.7548776662466927, 0.5698402909980532], np.arange(count)) % 1
    if grid_shape:
        positions = (positions + np.indices(grid_shape).reshape(2, -1)) / np.array(grid_shape)[:, None]
    rows, columns = (positions * [[height], [width]]).astype(np.intp)
    return rows, columns


@functools.lru_cache(maxsize=8)
def _compute_sample_indices(
    height: int,
    width: int,
    grid_shape: tuple[int, int] | None,
    top: int,
    left: int,
    cell: int,
    row_shape: tuple[int, ...],
) -> Array:
    """Return the (3, count) indices of the samples in the flattened cells, whose shape is (rows, *row_shape)."""
    rows, columns = get_sample_positions(height, width, grid_shape)
    rows, columns, is_mosaic = rows + top, columns + left, row_shape[1] == cell**2
    if is_mosaic:
        rows, columns = rows // 2 * 2 + [[1], [0], [0]], columns // 2 * 2 + [[1], [1], [0]]
    pixels = (rows // cell * row_shape[0] + columns // cell) * cell**2 + rows % cell * cell + columns % cell
    return np.asarray(pixels if is_mosaic else 3 * pixels + np.arange(3)[:, None])


def get_decoded_white(lut: Array | None) -> int:
    """Return the `white` of an image with this `lut`. It is SQUARED_WHITE if a multiplication can replace the LUT."""
    squares = np.arange(256) ** 2 * (UINT16_MAX / SQUARED_WHITE)
    return SQUARED_WHITE if lut is not None and np.abs(lut - squares).max() < 0.6 else UINT16_MAX
