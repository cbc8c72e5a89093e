"""Defective pixel correction: the static defect map, and the blank or garbled border lines of capture hardware."""

import functools

import numpy as np

from ..arrays import Array
from ..errors import Error
from .parameters import Defects

BAYER_PERIOD = 2
# Odd, so that the samples fall on both colours of a line.
BORDER_SAMPLE_STEP = 7
MIN_SIZE_FOR_BORDER_CHECK = 64
SOURCE_COUNT = 4
# Offsets to pixels of the same colour, nearest first, with opposite offsets adjacent.
_HALF_OFFSETS = [(row, column) for row in range(3) for column in range(-2, 3) if (row, column) > (0, 0)]
_HALF_OFFSETS.sort(key=lambda offset: np.hypot(*offset))
_OFFSETS = BAYER_PERIOD * np.array([sign * np.array(offset) for offset in _HALF_OFFSETS for sign in (1, -1)])


def _get_edge_views(mosaic: Array) -> tuple[Array, ...]:
    return mosaic, mosaic[::-1], mosaic.T, mosaic.T[::-1]


def _find_defective_lines(lines: Array, white_level: float) -> list[int]:
    """Return which of the first two `lines` differ from the next line of their phase far more than inner lines do."""
    samples = lines[:6, ::BORDER_SAMPLE_STEP].astype(np.int32)
    differences = np.abs(samples[:4] - samples[BAYER_PERIOD:]).sum(axis=1).tolist()
    threshold = max(4 * max(differences[2:]), 0.01 * white_level * samples.shape[1])
    return [index for index in (0, 1) if differences[index] > threshold]


@functools.lru_cache(maxsize=4)
def find_replacement_sources(defects: Defects, height: int, width: int) -> tuple[Array, Array]:
    """Return the flat indices of the (x, y) `defects`, (count,), and of the pixels that replace them, (count, 4).

    The sources are the nearest pixels of the same colour that are not defects. A defect becomes their mean, rounded.
    """
    positions = np.array(defects)[:, ::-1]
    if (is_outside := (positions >= (height, width)).any(axis=1)).any():
        raise Error(
            f"the defect at (x, y) = {defects[is_outside.argmax()]} is outside the {width}x{height} frame; "
            "calibrate the defect map at this size, or give defects=False"
        )
    targets = positions @ (width, 1)
    sources, pending = np.tile(targets[:, None], SOURCE_COUNT), np.arange(len(targets))
    # The search radius doubles for the pixels inside a large cluster.
    for doubling in range(max(height, width).bit_length()):
        candidates = positions[pending, None] + _OFFSETS * 2**doubling
        indices = candidates @ (width, 1)
        is_usable = ((candidates >= 0) & (candidates < (height, width))).all(axis=2) & ~np.isin(indices, targets)
        usable_counts = is_usable.sum(axis=1, keepdims=True)
        ranks = np.arange(SOURCE_COUNT) % np.maximum(usable_counts, 1)
        nearest = np.take_along_axis(np.argsort(~is_usable, axis=1, kind="stable"), ranks, axis=1)
        is_resolved = usable_counts[:, 0] > 0
        sources[pending[is_resolved]] = np.take_along_axis(indices, nearest, axis=1)[is_resolved]
        if not len(pending := pending[~is_resolved]):
            break
    return targets, sources


def correct_defects(mosaic: Array, defects: Defects, white_level: float) -> Array:
    """Replace `defects`, and replace defective border lines with the nearest line of the same Bayer phase.

    Return a corrected copy, or `mosaic` itself if there is nothing to correct.
    """
    edge_views = _get_edge_views(mosaic) if min(mosaic.shape) >= MIN_SIZE_FOR_BORDER_CHECK else ()
    indices_per_edge = [_find_defective_lines(view, white_level) for view in edge_views]
    if not defects and not any(indices_per_edge):
        return mosaic
    corrected = mosaic.copy()
    if defects:
        targets, sources = find_replacement_sources(defects, *mosaic.shape)
        np.put(corrected, targets, (mosaic.take(sources).sum(axis=1) + SOURCE_COUNT // 2) // SOURCE_COUNT)
    for view, line_indices in zip(_get_edge_views(corrected), indices_per_edge, strict=False):
        for index in line_indices:
            view[index] = view[index + BAYER_PERIOD]
    return corrected
