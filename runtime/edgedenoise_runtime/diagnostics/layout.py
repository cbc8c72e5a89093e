"""Detects the memory layout of a headerless dump, or of an array of rows of bytes."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..errors import Error
from ..frames import packing
from ..sensor import MAX_FRAME_SIZE, MAX_PIXELS, Sensor
from . import cfa, coding_cost, margins, periods
from .margins import COMMON_SIZES

# The range of a frame's height over its width in which the scene is searched for a repetition.
MIN_ASPECT, MAX_ASPECT = 0.4, 2
_FORMAT_SAMPLE_BYTES = 1 << 17


@dataclass(frozen=True)
class Layout:
    """`sensor` reads words as 16 bits, whatever their depth. `undetermined` lists what is only a guess."""

    sensor: Sensor
    frame_count: int
    undetermined: tuple[str, ...] = ()


class _RowLayout(NamedTuple):
    """`rows` are the first rows of a file, from byte `offset`. `cost` is that of `sample_format`."""

    rows: Array
    offset: int
    cost: float
    sample_format: Sensor
    is_offset_certain: bool = True


def _view_rows(data: Array, offset: int, stride: int, max_row_count: int = MAX_FRAME_SIZE) -> Array:
    row_count = min((data.size - offset) // stride, max_row_count, MAX_PIXELS // stride)
    return data[offset : offset + row_count * stride].reshape(row_count, stride)


def _sample_bands(rows: Array) -> Array:
    """Return three bands of consecutive rows, in the frame's 4x4 phase."""
    band_rows = min(max(_FORMAT_SAMPLE_BYTES // 3 // rows.shape[1], 16), len(rows)) // 8 * 8
    starts = np.linspace(0, len(rows) - band_rows, 5)[1:-1].astype(int) // 4 * 4
    return np.vstack([rows[start : start + band_rows] for start in starts])


def _detect_format(rows: Array) -> tuple[float, Sensor]:
    """Return the (cost, format) that fits `rows` best, without the columns that may be padding."""
    return coding_cost.rank_formats(_sample_bands(rows)[:, : max(rows.shape[1] * 3 // 4, coding_cost.MIN_ROW_BYTES)])[0]


def _list_row_offsets(data: Array, stride: int) -> list[int]:
    """List where the first row may start. Bytes beyond a whole number of rows are a header or a trailer."""
    excess_bytes = data.size % stride
    is_start_blank, is_end_blank = (np.count_nonzero(end) < stride / 4 for end in (data[:stride], data[-stride:]))
    if not excess_bytes or (is_end_blank and not is_start_blank):
        return [0]
    return [excess_bytes] if is_start_blank and not is_end_blank else [0, excess_bytes]


def _detect_row_layout(data: Array, stride: int) -> _RowLayout:
    candidates = []
    for offset in _list_row_offsets(data, stride):
        rows = _view_rows(data, offset, stride, MAX_ASPECT * stride)
        candidates.append(_RowLayout(rows, offset, *_detect_format(rows)))
    best_cost = min(candidate.cost for candidate in candidates)
    candidates = [candidate for candidate in candidates if candidate.cost <= 1.1 * best_cost]
    if len(candidates) == 1:
        return candidates[0]
    seams = [margins.compute_seam_strength(candidate.rows, candidate.sample_format) for candidate in candidates]
    return candidates[int(np.argmin(seams))]._replace(is_offset_certain=max(seams) > 1.2 * min(seams))


def _select_row_layout(data: Array, strides: list[int]) -> _RowLayout:
    """Return the layout of the shortest of `strides` that is not half a row. A longer one is two rows side by side."""
    candidates = [_detect_row_layout(data, stride) for stride in strides]
    samples = [coding_cost.unpack_whole_rows(_sample_bands(each.rows), each.sample_format) for each in candidates]
    correlations = [periods.compute_row_correlation(sample) for sample in samples]
    for index, candidate in enumerate(candidates[:-1]):
        # The halves of Bayer rows form a pattern that repeats every 4 rows.
        halves_bayer_rows = cfa.has_4x4_pattern(samples[index], 0) and not cfa.has_4x4_pattern(samples[index + 1], 0)
        if correlations[index] >= 0.7 * max(correlations) and not halves_bayer_rows:
            return candidate
    return candidates[-1]


def _describe_rows(rows: Array, sample_format: Sensor) -> Layout:
    """Find the image inside the uint8 `rows` of one frame."""
    width, has_stale_padding = margins.find_width(rows, sample_format)
    width = min(width, packing.count_row_samples(rows.shape[1], rows.shape[1], sample_format), MAX_FRAME_SIZE)
    before, after = margins.find_margin_rows(packing.unpack_rows(rows, width, sample_format))
    size, metadata_rows = (width, len(rows) - before - after), (before, after) if after else before
    sensor = dataclasses.replace(sample_format, size=size, stride=rows.shape[1], metadata_rows=metadata_rows)
    notes = []
    if has_stale_padding:
        notes.append(f"width: the bytes after column {width} do not continue the image, so they count as padding")
    if width % 4:
        notes.append(f"width: {width} is unusual, so check that the preview is not sheared")
    return Layout(sensor, 1, tuple(notes))


def detect_array_layout(rows: Array, sample_format: Sensor | None = None) -> Layout:
    """Detect the layout of uint8 `rows` of shape (row count, stride), and their format unless it is given."""
    if len(rows) < periods.MIN_ROWS or rows.shape[1] < coding_cost.MIN_ROW_BYTES:
        sample_format = sample_format or Sensor(bayer="BGGR", bits=8)
        return Layout(sample_format.replace(size=(rows.shape[1] * 8 // sample_format.bits, len(rows))), 1)
    return _describe_rows(rows, sample_format or _detect_format(rows)[1])


def _detect_frame_layout(data: Array, strides: list[int]) -> Layout:
    """Detect the layout of `data` as one frame, with any header and trailer."""
    rows, offset, _, sample_format, is_offset_certain = _select_row_layout(data, strides)
    stride = rows.shape[1]
    layout = _describe_rows(_view_rows(data, offset, stride), sample_format)
    sensor, (before, after) = layout.sensor, layout.sensor.metadata_row_counts
    if offset or before > 16:
        sensor = sensor.replace(offset=offset + before * stride, metadata_rows=(0, after) if after else 0)
    if sensor.offset + packing.get_frame_bytes(sensor) < data.size:
        sensor = sensor.replace(frame_stride=data.size - sensor.offset, metadata_rows=sensor.metadata_row_counts[0])
    note = f"whether {data.size % stride} bytes are a header or a trailer: check that the preview does not wrap around"
    return Layout(sensor, 1, layout.undetermined + (() if is_offset_certain else (note,)))


def _list_frame_strides(byte_count: int, sensor: Sensor) -> set[int]:
    """List the frame strides that divide `byte_count`, and those of common sizes, for a truncated recording."""
    width, stride = packing.get_size(sensor)[0], packing.get_stride_bytes(sensor)
    min_bytes, max_bytes = max(periods.MIN_ROWS, int(MIN_ASPECT * width)) * stride, MAX_ASPECT * width * stride
    frame_strides = (byte_count // periods.list_divisors(byte_count, 2, byte_count // min_bytes)).tolist()
    frame_strides += [
        size[1] * stride for size in COMMON_SIZES if size[0] == width and size[1] * stride < byte_count / 1.25
    ]
    return {frame_stride for frame_stride in frame_strides if frame_stride <= max_bytes}


def _split_frames(data: Array, layout: Layout) -> Layout:
    """Return the layout of `data` as several frames if its scene repeats, or else `layout`, which has one."""
    sensor, notes = layout.sensor, []
    stride, (width, height) = packing.get_stride_bytes(sensor), packing.get_size(sensor)
    # A header precedes either each frame or only the first.
    frame_strides = _list_frame_strides(data.size, sensor) | _list_frame_strides(data.size - sensor.offset, sensor)
    frame_stride = periods.find_frame_stride(data[sensor.offset :], frame_strides, sensor)
    if frame_stride is None and (height > 1.05 * width or height >= MAX_FRAME_SIZE):
        notes.append("height and frame count: the scene does not repeat, so this is one tall frame or several")
        common_strides = [size[1] * stride for size in COMMON_SIZES if size[0] == width]
        frame_stride = next((size for size in common_strides if (data.size - sensor.offset) % size == 0), None)
    if frame_stride is None:
        return dataclasses.replace(layout, undetermined=(*layout.undetermined, *notes))
    start = 0 if data.size % frame_stride == 0 else sensor.offset
    frame = _detect_frame_layout(data[start : start + frame_stride], [stride])
    is_padded = frame_stride != packing.get_frame_bytes(frame.sensor)
    sensor = frame.sensor.replace(offset=start + frame.sensor.offset, frame_stride=frame_stride if is_padded else None)
    if not packing.count_frames(data.size, sensor):
        notes.append("why the last frame is incomplete: truncate the file after the complete frames, or pipe it")
    return Layout(sensor, (data.size - start) // frame_stride, (*frame.undetermined, *notes))


def _guess_common_layout(data: Array) -> Layout | None:
    """Return the best layout of a common size that divides `data`, preferring a single frame."""
    candidates = []
    for width, height in COMMON_SIZES:
        for sample_format in coding_cost.FORMATS:
            stride = packing.get_row_bytes(width, sample_format.bits, sample_format.packing)
            if data.size % (stride * height) == 0:
                cost = coding_cost.estimate_bits_per_byte(
                    _view_rows(data, 0, stride, height)[height // 2 :][:32], sample_format
                )
                frame_count = data.size // (stride * height)
                sensor = sample_format.replace(size=(width, height), stride=stride)
                candidates.append((cost * frame_count**0.02, Layout(sensor, frame_count)))
    return min(candidates, key=lambda candidate: candidate[0])[1] if candidates else None


def detect_layout(data: Array) -> Layout:
    """Detect the layout of `data`, the bytes of a whole file, which may be a memory map."""
    min_bytes = 2 * periods.MIN_ROWS * coding_cost.MIN_ROW_BYTES
    if data.size < min_bytes:
        raise Error(f"{data.size} bytes are too few to detect a layout; the minimum is {min_bytes}")
    period = periods.find_row_period(data)
    if period.is_significant:
        layout = _split_frames(data, _detect_frame_layout(data, period.strides))
        width, height = packing.get_size(layout.sensor)
        # The column pattern of a dark frame looks like very many short rows, and repeated flat frames like a few long.
        if width < 16 * height and (height < 4 * width or width >= 128):
            return layout
    layout = _guess_common_layout(data) or _detect_frame_layout(data, period.strides)
    note = "size and packing: the frame shows no structure; inspect a frame of a lit scene"
    return dataclasses.replace(layout, undetermined=(note,))
