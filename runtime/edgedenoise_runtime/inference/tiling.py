"""Covering a frame with equal, overlapping tiles."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..contract import Contract

BLEND_PIXELS = 32


class Span(NamedTuple):
    """A tile's extent along one axis, in pixels. Its output is used from `valid_start` to `valid_stop`."""

    start: int
    stop: int
    valid_start: int
    valid_stop: int


def round_up(value: int, multiple: int) -> int:
    return value + -value % multiple


def plan_spans(length: int, tile_size: int, margin: int) -> list[Span]:
    """The arguments are multiples of the network's stride, so every tile has the sampling grid of the whole frame."""
    if length <= tile_size:
        return [Span(0, tile_size, 0, length)]
    starts = [*range(0, length - tile_size, tile_size - 2 * margin), length - tile_size]
    seams = [0, *(start + tile_size - margin for start in starts[:-1]), length]
    return [Span(start, start + tile_size, *seams[index : index + 2]) for index, start in enumerate(starts)]


def get_margin(contract: Contract, tile_size: int) -> int:
    """Return the contract's overlap, or a quarter of a fixed `tile_size` that is too small for it."""
    return min(round_up(contract.overlap, contract.multiple), tile_size // 4 // contract.multiple * contract.multiple)


def _compute_tile_size(length: int, tile_count: int, contract: Contract) -> int:
    margin = round_up(contract.overlap, contract.multiple)
    tile_size = round_up(-(-(length + 2 * margin * (tile_count - 1)) // tile_count), contract.multiple)
    return min(max(tile_size, 4 * margin), length)


def plan_tiles(contract: Contract, width: int, height: int) -> tuple[list[Span], list[Span]]:
    """Return the rows and columns of the grid that processes the fewest pixels within `contract.tile_pixels`."""
    width, height = round_up(width, contract.multiple), round_up(height, contract.multiple)

    def plan_grid(tile_width: int, tile_height: int) -> tuple[list[Span], list[Span]]:
        rows = plan_spans(height, tile_height, get_margin(contract, tile_height))
        return rows, plan_spans(width, tile_width, get_margin(contract, tile_width))

    if contract.size or width * height <= contract.tile_pixels:
        return plan_grid(*contract.size or (width, height))
    tile_widths, tile_heights = (
        sorted({_compute_tile_size(length, count, contract) for count in range(1, length // 64 + 2)})
        for length in (width, height)
    )
    max_pixels = max(contract.tile_pixels, tile_widths[0] * tile_heights[0])
    # For each width, only the tallest tile that fits can be the best.
    grids = (
        plan_grid(tile_width, max(size for size in tile_heights if tile_width * size <= max_pixels))
        for tile_width in tile_widths
        if tile_width * tile_heights[0] <= max_pixels
    )
    return min(grids, key=lambda grid: count_processed_pixels(*grid))


def count_processed_pixels(rows: list[Span], columns: list[Span]) -> int:
    """Return the number of pixels that the network computes, overlap included."""
    return sum(span.stop - span.start for span in rows) * sum(span.stop - span.start for span in columns)


def iterate_tiles(rows: list[Span], columns: list[Span]) -> Iterator[tuple[Span, Span]]:
    return itertools.product(rows, columns)


def read_tile(tensor: Array, row: Span, column: Span, cell: int) -> Array:
    """Return a tile of the whole frame's NHWC `tensor`, whose elements each cover `cell` x `cell` pixels."""
    return np.ascontiguousarray(
        tensor[:, row.start // cell : row.stop // cell, column.start // cell : column.stop // cell]
    )


def write_tile(tensor: Array, tile: Array, row: Span, column: Span, cell: int, blend: bool) -> None:
    """Write the NHWC `tile` into the whole frame's `tensor`, from the start of its valid region to its far edges.

    Later tiles overwrite the far margins. With `blend`, the tile fades in over the margins of earlier tiles.
    """
    fades = [min(BLEND_PIXELS, span.valid_start - span.start) // cell if blend else 0 for span in (row, column)]
    top, left = row.valid_start // cell - fades[0], column.valid_start // cell - fades[1]
    source = tile[:, top - row.start // cell :, left - column.start // cell :]
    target = tensor[:, top : row.stop // cell, left : column.stop // cell]
    if any(fades):
        row_weights, column_weights = (
            np.minimum(np.arange(1, length + 1, dtype=np.float32) / (fade + 1), 1)
            for length, fade in zip(source.shape[1:3], fades, strict=True)
        )
        weights = (row_weights[:, None] * column_weights)[..., None]
        source = np.rint(source * weights + target * (1 - weights))
    target[...] = source
