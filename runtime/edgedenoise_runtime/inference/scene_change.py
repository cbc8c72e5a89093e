"""Detecting a change of exposure, or a cut, between a recurrent model's running average and the next frame.

The network sees only a neighbourhood of each pixel. It follows a small change of exposure with a lag, and after a cut
it keeps the history wherever noise masks the difference.
"""

import functools
import math
import statistics
from typing import NamedTuple

import numpy as np

from ..arrays import Array

ZONES_PER_SIDE, MAX_CELLS_PER_ZONE_SIDE = 6, 16
# Zones are usable between these square roots of the signal: above the noise floor, and below clipping.
MIN_ROOT, MAX_ROOT = 0.03, 0.9
MIN_LOG_CHANGE = 0.02
# Each frame's weight in the zones' running means. It is about that of the network's average in a static scene.
ZONE_SMOOTHING = 0.125
# At a cut, this fraction of the zones changes by more than noise explains, and by a fraction of the code range.
MIN_CUT_ZONE_FRACTION, MIN_CUT_STANDARD_ERRORS, MIN_CUT_CHANGE = 0.5, 3.5, 0.015
# Smaller zones consist mostly of padding, which repeats samples.
MIN_CUT_SAMPLE_COUNT = 64
# Odd, so that the subset covers every position of a cell.
SUBSET_STEP = 9


class ZoneSamples(NamedTuple):
    """Square roots of the signal. `means`, (zones,), are of `sample_count` each; `subset` suffices for a variance."""

    means: Array
    subset: Array
    sample_count: int


def _compute_zone_positions(cell_count: int) -> Array:
    """Return (zones, samples) positions along an axis of `cell_count` cells. None repeats within a zone."""
    count = ZONES_PER_SIDE * min(max(cell_count // ZONES_PER_SIDE, 1), MAX_CELLS_PER_ZONE_SIDE)
    return ((2 * np.arange(count) + 1) * cell_count // (2 * count)).reshape(ZONES_PER_SIDE, -1)


@functools.lru_cache(maxsize=8)
def _compute_cell_indices(row_count: int, column_count: int) -> Array:
    """Return the (zones, samples) flat indices of a regular grid of cells."""
    rows, columns = _compute_zone_positions(row_count), _compute_zone_positions(column_count)
    indices = rows[:, None, :, None] * column_count + columns[:, None]
    return np.asarray(indices.reshape(ZONES_PER_SIDE**2, -1))


def sample_zones(cells: Array, code_range: Array) -> ZoneSamples:
    """Sample `cells`, the NHWC codes of a square-root curve. `code_range` holds the codes of black and white."""
    black_code, white_code = code_range.tolist()
    samples = cells.reshape(-1, cells.shape[3]).take(_compute_cell_indices(*cells.shape[1:3]), axis=0)
    samples = samples.reshape(len(samples), -1)
    means, subset = (
        (codes - black_code) / (white_code - black_code)
        for codes in (samples.mean(axis=1, dtype=np.float32), samples[:, ::SUBSET_STEP].astype(np.float32))
    )
    return ZoneSamples(means, subset, samples.shape[1])


def _estimate_signal_factor(frame_roots: Array, history_roots: Array, expected_factor: float) -> float:
    """Return the factor on the signal that takes the history to the frame, or `expected_factor` if it fits as well."""
    roots = np.array([frame_roots, history_roots])
    current, previous = roots[:, ((roots > MIN_ROOT) & (roots < MAX_ROOT)).all(axis=0)]
    if len(current) < roots.shape[1] / 4:
        return expected_factor
    log_factors = sorted((2 * np.log(current / previous)).tolist())
    lower_quartile, median, upper_quartile = (log_factors[len(log_factors) * index // 4] for index in (1, 2, 3))
    # Noise, a moving object or a cut changes the zones by different factors.
    is_changed = abs(median - math.log(expected_factor)) > max(MIN_LOG_CHANGE, upper_quartile - lower_quartile)
    return math.exp(median) if is_changed else expected_factor


class SceneChangeDetector:
    """Compares each frame of one stream with the network's average, and with a plain running mean of the frames.

    Both must show a change. Under strong noise the network's average settles a few codes away from the frames' mean, so
    alone it would report changes in a dark, static scene. The running mean alone does not follow the camera's motion.
    """

    def __init__(self, initial_zones: ZoneSamples) -> None:
        self._mean_roots = initial_zones.means.copy()

    def follow_exposure(self, frame_zones: ZoneSamples, average_zones: ZoneSamples, expected_factor: float) -> float:
        """Rescale the running mean to the frame, and return that factor on the signal: by default `expected_factor`."""
        histories = average_zones.means, self._mean_roots
        estimates = (_estimate_signal_factor(frame_zones.means, history, expected_factor) for history in histories)
        factor = statistics.median([expected_factor, *estimates])
        self._mean_roots *= math.sqrt(factor)
        return factor

    def is_cut(self, frame_zones: ZoneSamples, average_zones: ZoneSamples) -> bool:
        """Return whether the frame shows another scene than the average, after alignment in exposure and position."""
        if frame_zones.sample_count < MIN_CUT_SAMPLE_COUNT:
            return False
        standard_errors = (frame_zones.subset - average_zones.subset).std(axis=1) / math.sqrt(frame_zones.sample_count)
        thresholds = np.maximum(MIN_CUT_STANDARD_ERRORS * standard_errors, MIN_CUT_CHANGE)
        changes = np.abs(frame_zones.means - [average_zones.means, self._mean_roots])
        return bool(np.mean(changes.min(axis=0) > thresholds) >= MIN_CUT_ZONE_FRACTION)

    def add_frame(self, frame_zones: ZoneSamples) -> None:
        self._mean_roots += ZONE_SMOOTHING * (frame_zones.means - self._mean_roots)
