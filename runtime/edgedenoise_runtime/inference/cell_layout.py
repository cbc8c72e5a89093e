"""Fast conversions between a frame and a network's space-to-depth cells."""

import math

import cv2
import numpy as np

from ..arrays import Array
from ..physics import bayer


def get_cell_size(mosaic_cells: Array) -> int:
    return math.isqrt(mosaic_cells.shape[3])


def convert_to_cells(frame: Array, cell: int) -> Array:
    """Convert a contiguous mosaic or RGB `frame` to NHWC cells of `cell` x `cell` pixels."""
    if frame.ndim == 2 and cell * frame.itemsize == 4:
        # Each row of a cell is one int32, which OpenCV interleaves far faster than NumPy transposes bytes.
        cell_rows = frame.view(np.int32)
        return np.asarray(cv2.merge([cell_rows[row::cell] for row in range(cell)])).view(frame.dtype)[None]
    return np.ascontiguousarray(bayer.space_to_depth(np.atleast_3d(frame)[None], cell))


def convert_to_mosaic(cells: Array) -> Array:
    """Convert the NHWC `cells` of a mosaic to a new (height, width) array."""
    cell = get_cell_size(cells)
    cell_rows = cells[0].view(np.int32) if cell * cells.itemsize % 4 == 0 else cells[0]
    row_count, column_count = cell_rows.shape[:2]
    rows = cell_rows.reshape(row_count, column_count, cell, -1).swapaxes(1, 2).copy()
    return rows.reshape(row_count * cell, -1).view(cells.dtype)
