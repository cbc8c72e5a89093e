"""Finds the rows and columns around an image that hold padding or metadata."""

import cv2
import numpy as np

from ..arrays import Array
from ..frames import packing
from ..sensor import Sensor
from .coding_cost import MIN_ROW_BYTES
from .measurements import MIN_MEASURED_SIZE

COMMON_SIZES = (
    (1920, 1080), (2688, 1520), (2560, 1440), (1280, 720), (3840, 2160), (2592, 1944), (2304, 1296), (640, 480),
)  # fmt: skip
_COMMON_WIDTHS = {width for width, _ in COMMON_SIZES}
_MAX_SAMPLED_ROWS = 256
_MAX_STALE_PADDING_BYTES = 512


def _sample_rows(rows: Array) -> Array:
    """Return rows from the middle three quarters, which margin rows do not reach."""
    return rows[len(rows) // 8 : len(rows) - len(rows) // 8 : len(rows) // _MAX_SAMPLED_ROWS * 2 + 1]


def _find_stale_padding(rows: Array, width: int, sample_format: Sensor) -> int | None:
    """Return the column at which the image in the sampled `rows` ends abruptly, near the end of the stride."""
    stride, values = rows.shape[1], packing.unpack_rows(rows, width, sample_format).astype(np.float32)
    # Padding is shorter than the stride's alignment.
    min_used_bytes = max(stride - min(stride & -stride, _MAX_STALE_PADDING_BYTES), stride * 2 // 3)
    smoothed = cv2.blur(values, (1, 8))
    steps = np.percentile(np.abs(smoothed[:, 4:] - smoothed[:, :-4]), 60, axis=0) + 0.5
    roughness = np.abs(values[2:] - values[:-2]).mean(axis=0) + 0.5
    for column in range(packing.count_row_samples(min_used_bytes, stride, sample_format) // 4 * 4, width - 3, 4):
        start = max(column - 64, 4)
        step_ratio = steps[column - 4 : column].min() / steps[start - 4 : column - 4].max()
        noise_threshold = 1.4 * np.percentile(roughness[start:column], 90)
        is_noise = min(np.percentile(roughness[column:], 10), roughness[column : column + 4].min()) > noise_threshold
        is_seam = column % 8 == 0 and width - column >= 8 and step_ratio > (10 if width in _COMMON_WIDTHS else 6)
        if is_seam or is_noise:
            return column
    return None


def find_width(rows: Array, sample_format: Sensor) -> tuple[int, bool]:
    """Return the image width of the uint8 `rows`, and whether the padding after it holds varying, stale bytes."""
    sample, stride = _sample_rows(rows), rows.shape[1]
    full_width = packing.count_row_samples(stride, stride, sample_format)
    # Padding repeats one byte value.
    varying_columns = np.flatnonzero((sample != sample[0, -1]).any(axis=0))
    used_bytes = int(varying_columns[-1]) + 1 if varying_columns.size else stride
    if max(stride // 3, MIN_ROW_BYTES) <= used_bytes < stride:
        width = packing.count_row_samples(used_bytes, stride, sample_format)
        return min(width + width % 2, full_width), False
    stale_column = _find_stale_padding(sample, full_width, sample_format) if stride % 16 == 0 else None
    return stale_column or full_width, stale_column is not None


def compute_seam_strength(rows: Array, sample_format: Sensor) -> float:
    """Return the size of the strongest vertical edge. If rows start at the wrong byte, the image wraps around there."""
    width, _ = find_width(rows, sample_format)
    values = cv2.blur(packing.unpack_rows(_sample_rows(rows), width, sample_format).astype(np.float32), (1, 4))
    steps = np.abs(values[:, 4:] - values[:, :-4]).mean(axis=0)
    return float(np.convolve(steps, np.ones(4), "valid").max() / (4 * np.median(steps) + 1e-9))


def _count_leading_margin_rows(samples: Array) -> int:
    """Count the first rows that hold zeros, a fill pattern or other data, if the image starts abruptly after them."""
    values, reference = samples[: min(len(samples) // 3, 1024)].astype(np.float32), _sample_rows(samples)
    # A distance of 8 is a whole number of groups in every packing.
    steps = np.abs(values[:, 8:] - values[:, :-8])
    fill_fractions = (steps == 0).mean(axis=1)
    reference_roughness = cv2.absdiff(reference[:, 8:], reference[:, :-8]).mean(axis=1)
    is_data = steps.mean(axis=1) > 3 * np.percentile(reference_roughness, 98) + 1
    vertical_steps = np.abs(values[2:10] - values[:8]).mean(axis=1)
    is_data[:2] |= vertical_steps[:2] > 3 * vertical_steps[2:].max(initial=0) + 1
    is_filled = (fill_fractions > 0.75) & (np.median(values, axis=1) < 0.9 * reference.max())
    row_count = int(np.argmin(is_data | is_filled))
    if fill_fractions[row_count : row_count + 4].max() < 0.6:
        return row_count
    # The image has flat rows too, so only rows of zeros count.
    is_zero = np.count_nonzero(values, axis=1) < 0.01 * values.shape[1]
    row_count = int(np.argmin(is_data | is_zero))
    return 0 if is_zero[row_count:].any() else row_count


def find_margin_rows(samples: Array) -> tuple[int, int]:
    """Return the number of rows (before, after) the image in `samples`."""
    if len(samples) < MIN_MEASURED_SIZE or samples.shape[1] < 16:
        return 0, 0
    before, after = _count_leading_margin_rows(samples), _count_leading_margin_rows(samples[::-1])
    # Hardware often garbles the outermost rows of the image itself, and the runtime replaces those. They count as
    # image rows if that gives a more usual height.
    height = len(samples) - before - after
    kept_before, kept_after = before * (before <= 2), after * (after <= 2 and (after < 2 or bool(samples[-2:].any())))
    for extra_before, extra_after in ((kept_before, kept_after), (0, kept_after), (kept_before, 0)):
        extended_height = height + extra_before + extra_after
        if height % 8 and (extended_height % 8 == 0 or (height % 2 and extended_height % 2 == 0)):
            return before - extra_before, after - extra_after
    return before, after
