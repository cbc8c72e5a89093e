"""Bayer CFA geometry: pattern orders, mosaics, and the space-to-depth cells that a network reads."""

import typing
from typing import Literal

import cv2
import numpy as np

from ..arrays import Array, ArrayOrTensor

Order = Literal["BGGR", "GBRG", "GRBG", "RGGB"]
ORDERS: tuple[Order, ...] = typing.get_args(Order)
PHASES = ((0, 0), (0, 1), (1, 0), (1, 1))


def get_blue_offset(order: str) -> tuple[int, int]:
    """The row and column of the blue pixel. Adding or removing that many rows and columns gives BGGR."""
    return divmod(order.index("B"), 2)


def get_channel_indices(order: str) -> list[int]:
    """The RGB channel at each of PHASES."""
    return ["RGB".index(letter) for letter in order]


def split_planes(frame: ArrayOrTensor) -> list[ArrayOrTensor]:
    """Views of a (..., height, width) mosaic, one for each of PHASES."""
    return [frame[..., row::2, column::2] for row, column in PHASES]


def mosaic(rgb: ArrayOrTensor, order: str = "BGGR") -> ArrayOrTensor:
    """(..., height, width, 3) to (..., height, width)."""
    frame = rgb[..., 1] * 1
    for (row, column), channel in zip(PHASES, get_channel_indices(order), strict=True):
        frame[..., row::2, column::2] = rgb[..., row::2, column::2, channel]
    return frame


def demosaic(bggr: Array) -> Array:
    """Edge-aware interpolation of a uint8 or uint16 mosaic."""
    # OpenCV replicates the neighbours of its outermost pixels, so pad the mosaic and crop the result.
    padded = cv2.copyMakeBorder(bggr, 2, 2, 2, 2, cv2.BORDER_REFLECT_101)
    return np.ascontiguousarray(cv2.cvtColor(padded, cv2.COLOR_BayerBGGR2RGB_EA)[2:-2, 2:-2])


def space_to_depth(image: ArrayOrTensor, cell: int) -> ArrayOrTensor:
    """(batch, height, width, c) to (batch, height / cell, width / cell, cell * cell * c), by row, column, colour."""
    batch, height, width, channel_count = image.shape
    blocks = image.reshape(batch, height // cell, cell, width // cell, cell * channel_count)
    return blocks.swapaxes(2, 3).reshape(batch, height // cell, width // cell, -1)


def depth_to_space(cells: ArrayOrTensor, cell: int) -> ArrayOrTensor:
    batch, rows, columns, _ = cells.shape
    return cells.reshape(batch, rows, columns, cell, -1).swapaxes(2, 3).reshape(batch, rows * cell, columns * cell, -1)
