"""Finds the row stride and the frame stride of a dump from the periodicity of its bytes."""

from dataclasses import dataclass

import cv2
import numpy as np

from ..arrays import Array
from ..frames import packing
from ..sensor import MAX_FRAME_SIZE, Sensor
from .coding_cost import MIN_ROW_BYTES

MIN_ROWS = 12
_SAMPLE_BYTES = 1 << 20
# A whole number of groups in RAW10 and RAW12, so that their bytes of LSBs do not modulate the blurred signal.
_BLUR_BYTES = 60
_ROW_MULTIPLES = np.array([2, 4, 6, 8])
_THUMBNAIL_SIZE = 12
_DTYPES = ("u1", "<u2", ">u2")


@dataclass(frozen=True)
class RowPeriod:
    """`strides` are the candidates. `is_significant` is false if the rows show no common structure."""

    strides: list[int]
    is_significant: bool


def list_divisors(number: int, minimum: int, maximum: int) -> Array:
    candidates = np.arange(minimum, min(maximum, number) + 1)
    return np.asarray(candidates[number % candidates == 0])


def _compute_edge_correlation(sample: Array, dtype: str) -> Array:
    """Return the autocorrelation of the horizontal gradient of `sample`, at each lag in bytes."""
    item_size = np.dtype(dtype).itemsize
    values, blur = sample[: sample.size // 2 * 2].view(dtype).astype(np.float32), _BLUR_BYTES // item_size
    # Clipping keeps a few words of metadata from dominating a dark frame.
    blurred = cv2.blur(np.minimum(values, np.percentile(values[::97], 99.5))[None], (blur, 1))[0]
    gradient = np.zeros(cv2.getOptimalDFTSize(values.size * 3 // 2), np.float32)
    gradient[: values.size - blur] = blurred[blur:] - blurred[:-blur]
    spectrum = cv2.dft(gradient[None])
    correlation = cv2.idft(cv2.mulSpectrums(spectrum, spectrum, 0, conjB=True), flags=cv2.DFT_REAL_OUTPUT)[0]
    return np.asarray(correlation / max(correlation[0], 1e-9)).repeat(item_size)


def _select_best_stride(scores: Array, byte_count: int) -> int:
    """The scene's slopes move the peak by a few bytes, so a stride that divides the file or is aligned is preferred."""
    best = int(np.argmax(scores))
    nearby = np.arange(max(best - 8, MIN_ROW_BYTES), min(best + 9, len(scores)))
    for preferred, min_ratio in ((nearby[byte_count % nearby == 0], 0.8), (nearby[nearby % 8 == 0], 0.95)):
        if preferred.size and scores[preferred].max() > min_ratio * scores[best]:
            return int(preferred[np.argmax(scores[preferred])])
    return best


def find_row_period(data: Array) -> RowPeriod:
    """`data` holds the bytes of a file of at least `MIN_ROWS` rows of `MIN_ROW_BYTES`."""
    sample = data[max(data.size - _SAMPLE_BYTES, 0) // 4 * 2 :][:_SAMPLE_BYTES]
    max_stride = min(2 * MAX_FRAME_SIZE, sample.size // MIN_ROWS)
    lags = np.arange(max_stride + 1)[:, None] * _ROW_MULTIPLES
    scores = np.max([_compute_edge_correlation(sample, dtype)[lags].mean(axis=1) for dtype in _DTYPES], axis=0)
    scores[:MIN_ROW_BYTES] = -1
    best = _select_best_stride(scores, data.size)
    # Half the stride scores best if adjacent rows match.
    related = [best, best * 2] if best % 2 else [best // 2, best, best * 2]
    chance_correlation = 4 * (_BLUR_BYTES / sample.size) ** 0.5
    strides = [stride for stride in related if MIN_ROW_BYTES <= stride <= max_stride]
    return RowPeriod(strides, bool(scores.max() > chance_correlation + 0.03))


def compute_row_correlation(samples: Array) -> float:
    """Return the correlation of the edges in adjacent rows. It is low if they are the two halves of one row."""
    segment_size = min(16, samples.shape[1] // 8 * 2)
    segment_count = samples.shape[1] // segment_size
    edges = np.diff(samples[:, : segment_count * segment_size].reshape(len(samples), segment_count, -1).mean(axis=2))
    # Clipping keeps the steps at the borders of padding from dominating.
    limit = np.percentile(np.abs(edges), 85) + 1e-3
    edges = edges.clip(-limit, limit)
    even_power, odd_power = (np.square(edges[parity::2]).mean() + 1e-9 for parity in (0, 1))
    return float(np.mean(edges[1:] * edges[:-1]) / np.sqrt(even_power * odd_power))


def _create_thumbnail(data: Array, row_count: int, sensor: Sensor) -> Array:
    stride = packing.get_stride_bytes(sensor)
    rows = data[: row_count * stride].reshape(row_count, stride)[:: row_count // 192 * 2 + 1]
    values = packing.unpack_rows(rows, packing.get_size(sensor)[0], sensor).astype(np.float32)
    thumbnail = cv2.resize(values, (_THUMBNAIL_SIZE, _THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA)
    return np.asarray(thumbnail / (thumbnail.mean() + 1e-9))


def find_frame_stride(data: Array, frame_strides: set[int], sensor: Sensor) -> int | None:
    """Return the shortest of `frame_strides` after which the scene repeats. `data` starts with a row of `sensor`."""
    matches: list[tuple[float, int]] = []
    for frame_stride in sorted(frame_strides):
        if matches and frame_stride > 1.25 * matches[0][1]:
            break
        # The last rows may be the next frame's header.
        row_count = min(frame_stride * 7 // 8, data.size - frame_stride) // packing.get_stride_bytes(sensor)
        if row_count < 2:
            continue
        first, second = (_create_thumbnail(data[start:], row_count, sensor) for start in (0, frame_stride))
        error = float(np.abs(first - second).mean() / (np.abs(first - first.mean(axis=0)).mean() + 1e-9))
        if error < 0.3:
            matches.append((error, frame_stride))
    return min(matches)[1] if matches else None
