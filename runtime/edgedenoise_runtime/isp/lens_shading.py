"""Lens shading correction (LSC), from a grid of gains whose corners lie on the frame's corner pixels."""

import functools

import cv2
import numpy as np

from ..arrays import Array
from .lut import UINT16_MAX
from .parameters import ShadingGrid


def _locate_nodes(positions: Array, length: int, node_count: int) -> tuple[Array, Array, Array]:
    """Return the grid nodes before and after each of `positions` along an axis, and the second node's weight."""
    coordinates = positions * ((node_count - 1) / (length - 1))
    before = coordinates.astype(np.intp)
    return before, np.minimum(before + 1, node_count - 1), (coordinates - before)[..., None]


def interpolate_gains(grid: ShadingGrid, rows: Array, columns: Array, height: int, width: int) -> Array:
    """Return the bilinear (..., 3) gains at the pixels `rows`, `columns` of a `width` x `height` frame."""
    nodes = np.array(grid)
    top, bottom, bottom_weight = _locate_nodes(rows, height, nodes.shape[0])
    left, right, right_weight = _locate_nodes(columns, width, nodes.shape[1])
    upper, lower = (nodes[row, left] * (1 - right_weight) + nodes[row, right] * right_weight for row in (top, bottom))
    return np.asarray(upper * (1 - bottom_weight) + lower * bottom_weight)


@functools.lru_cache(maxsize=4)
def build_gain_map(grid: ShadingGrid, height: int, width: int) -> tuple[Array, float]:
    """Return a (height, width, 3) uint16 map of the gains, and the gain that one unit of it represents."""
    node_count, unit_gain = len(grid), float(np.max(grid)) / UINT16_MAX
    # One row of pixels for each row of nodes.
    node_rows = interpolate_gains(grid, np.arange(node_count)[:, None], np.arange(width), max(node_count, 2), width)
    node_rows = (node_rows / unit_gain).astype(np.float32)
    gain_map = np.empty((height, width, 3), np.uint16)
    for row, top, bottom, (weight,) in zip(
        gain_map, *_locate_nodes(np.arange(height), height, node_count), strict=True
    ):
        cv2.addWeighted(node_rows[top], 1 - weight, node_rows[bottom], weight, 0, row, cv2.CV_16U)
    return gain_map, unit_gain
