"""Global motion compensation of a recurrent model's running average.

The network keeps its history only where it agrees with the next frame, so a pan would discard all of it.
"""

import itertools
import math

import cv2
import numpy as np

from ..arrays import Array
from . import cell_layout

PATCH_GRID_SHAPE = (3, 4)
# In pixels. Both are multiples of every cell size.
PATCH_SIZE, SEARCH_RADIUS = 96, 24
# In a smaller frame, the patches overlap too much to be independent measurements.
MIN_FRAME_SIZE = 2 * (PATCH_SIZE + SEARCH_RADIUS)
# The best offset's mean log squared error must be this far below the median offset's. Noise alone stays within it.
MIN_CONTRAST = 0.07
# The mean decrease of the patches' log squared error that justifies a search result, and a sub-pixel shift alone.
MIN_SEARCH_IMPROVEMENT, MIN_IMPROVEMENT = 0.02, 0.003
# The patches that a shift improves must outweigh those that it worsens by this factor. Each patch's vote is limited,
# so that a static background of low contrast outvotes a large moving object.
MIN_CONSENSUS, MAX_VOTE = 5, 0.03
# While the camera is static, motion is estimated on one frame in this many.
STATIC_INTERVAL = 4
# The width, in 2x2 Bayer patterns, that the interpolation kernel reads on each side.
KERNEL_RADIUS = 2


def _extract_gray_patch(cells: Array, top: int, left: int, size: int) -> Array:
    """Return the mean of each 2x2 Bayer pattern in a square of `size` pixels."""
    cell = cell_layout.get_cell_size(cells)
    patch = cells[:, top // cell : (top + size) // cell, left // cell : (left + size) // cell]
    mosaic = cell_layout.convert_to_mosaic(patch).astype(np.float32)
    return np.asarray(cv2.resize(mosaic, (size // 2, size // 2), interpolation=cv2.INTER_AREA))


def _compute_error_maps(cells: Array, average: Array) -> Array:
    """Return each patch's squared error at each offset of whole Bayer patterns, as (patches, rows, columns)."""
    cell, window_size, error_maps = cell_layout.get_cell_size(cells), PATCH_SIZE + 2 * SEARCH_RADIUS, []
    tops, lefts = (
        [cell * (index * (size - window_size // cell) // (count - 1)) for index in range(count)]
        for count, size in zip(PATCH_GRID_SHAPE, cells.shape[1:3], strict=True)
    )
    for top, left in itertools.product(tops, lefts):
        window = _extract_gray_patch(cells, top, left, window_size)
        template = _extract_gray_patch(average, top + SEARCH_RADIUS, left + SEARCH_RADIUS, PATCH_SIZE)
        # Removing the mean keeps the precision of float32.
        mean = template.mean()
        error_maps.append(cv2.matchTemplate(window - mean, template - mean, cv2.TM_SQDIFF))
    errors = np.maximum(error_maps, 0)
    return np.asarray(errors + 1e-3 * errors.mean() + 1e-12)


def estimate_shift(cells: Array, average: Array) -> tuple[float, float] | None:
    """Return the (down, right) motion from `average` to `cells` in 2x2 Bayer patterns, or None if there is none."""
    if min(cells.shape[1:3]) * cell_layout.get_cell_size(cells) < MIN_FRAME_SIZE:
        return None
    errors, origin = _compute_error_maps(cells, average), SEARCH_RADIUS // 2
    # The logarithm keeps an object of high contrast from outweighing the background.
    costs = np.log(errors).mean(axis=0)
    row, column = np.add(np.unravel_index(costs[1:-1, 1:-1].argmin(), costs[1:-1, 1:-1].shape), 1).tolist()
    if np.median(costs) - costs[row, column] < MIN_CONTRAST:
        return None
    if costs[origin, origin] - costs[row, column] < MIN_SEARCH_IMPROVEMENT:
        row = column = origin
    # A parabola through each axis's three relative errors gives the sub-pixel part.
    best_errors = errors[:, row, column]
    before = np.array([errors[:, row - 1, column], errors[:, row, column - 1]]) / best_errors
    after = np.array([errors[:, row + 1, column], errors[:, row, column + 1]]) / best_errors
    slopes, curvatures = (after - before) / 2, (after + before) / 2 - 1
    fractions = (-slopes.mean(axis=1) / (2 * np.maximum(curvatures.mean(axis=1), 1e-6))).clip(-0.5, 0.5)
    refined_errors = best_errors * np.maximum(1 + fractions @ slopes + fractions**2 @ curvatures, 0.1)
    improvements = np.log(errors[:, origin, origin] / refined_errors)
    gain, loss = improvements.clip(0, MAX_VOTE).mean(), (-improvements).clip(0, MAX_VOTE).mean()
    if gain - loss < MIN_IMPROVEMENT or gain < MIN_CONSENSUS * loss:
        return None
    return float(row - origin + fractions[0]), float(column - origin + fractions[1])


def _create_cubic_kernel(fraction: float) -> Array:
    """Return the 4 Catmull-Rom taps for a position `fraction` after the second tap.

    They amplify no frequency, which matters because the average is interpolated again on every frame.
    """
    distances = np.abs(np.arange(-1, 3) - fraction)
    inner, outer = np.polyval([1.5, -2.5, 0, 1], distances), np.polyval([-0.5, 2.5, -4, 2], distances)
    return np.where(distances <= 1, inner, outer).astype(np.float32)


def shift_average(average: Array, shift: tuple[float, float]) -> Array:
    """Return `average` moved by `shift` Bayer patterns. Borders keep their values, which the network then rejects."""
    mosaic = cell_layout.convert_to_mosaic(average)
    # With each pair of rows side by side and two channels, the neighbours of a sample have its colour.
    pairs = mosaic.reshape(len(mosaic) // 2, -1, 2)
    offsets = [math.ceil(distance) for distance in shift]
    row_kernel, column_kernel = (_create_cubic_kernel(math.ceil(distance) - distance) for distance in shift)
    # OpenCV does not filter int8, so flip its sign bit before and after.
    is_signed = mosaic.dtype == np.int8
    filtered: Array = cv2.sepFilter2D(
        pairs.view(np.uint8) ^ 128 if is_signed else pairs, -1, column_kernel, row_kernel, anchor=(1, 1)
    )
    if is_signed:
        filtered ^= 128
    source_slices, target_slices = [], []
    for offset, length in zip(offsets, mosaic.shape, strict=True):
        start, stop = max(2 * KERNEL_RADIUS, -2 * offset), min(length - 2 * KERNEL_RADIUS, length - 2 * offset)
        source_slices.append(slice(start, stop))
        target_slices.append(slice(start + 2 * offset, stop + 2 * offset))
    mosaic[tuple(target_slices)] = filtered.view(mosaic.dtype).reshape(mosaic.shape)[tuple(source_slices)]
    return cell_layout.convert_to_cells(mosaic, cell_layout.get_cell_size(average))


class MotionCompensator:
    """Aligns the running average of one stream."""

    def __init__(self) -> None:
        self._static_frame_count = STATIC_INTERVAL

    def align_average(self, average: Array, cells: Array) -> Array:
        """Return `average` aligned with the frame `cells`. Both are NHWC codes with the same quantization."""
        self._static_frame_count += 1
        is_static = self._static_frame_count > STATIC_INTERVAL
        if is_static and self._static_frame_count % STATIC_INTERVAL != 1:
            return average
        if (shift := estimate_shift(cells, average)) is None:
            return average
        self._static_frame_count = 0
        return shift_average(average, shift)
