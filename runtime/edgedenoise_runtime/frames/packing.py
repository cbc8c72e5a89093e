"""The memory layout of a headerless frame, and the conversion of its bytes to samples."""

import cv2
import numpy as np

from ..arrays import Array
from ..errors import Error
from ..sensor import Sensor
from . import pisp

# (sample count, byte count) of the smallest complete group of each packing.
GROUPS = {"raw10": (4, 5), "raw12": (2, 3), "raw14": (4, 7), "compact10": (4, 5), "compact12": (2, 3), "pisp": (8, 8)}


def get_row_bytes(width: int, bits: int, packing: str | None) -> int:
    """Return the length of a row without padding. MIPI and PiSP rows end on a complete group."""
    if packing is None:
        return width * (1 if bits == 8 else 2)
    if packing.startswith("compact"):
        return -(-width * bits // 8)
    group_samples, group_bytes = GROUPS[packing]
    return -(-width // group_samples) * group_bytes


def count_row_samples(used_bytes: int, stride: int, sensor: Sensor) -> int:
    """Return the number of samples in the groups that hold the first `used_bytes` of a row of `stride` bytes."""
    group_samples, group_bytes = GROUPS[sensor.packing] if sensor.packing else (1, get_row_bytes(1, sensor.bits, None))
    return min(-(-used_bytes // group_bytes), stride // group_bytes) * group_samples


def get_size(sensor: Sensor) -> tuple[int, int]:
    if sensor.size is None:
        raise Error("a headerless frame needs its size (--size WxH); edgedenoise inspect FILE proposes one")
    return sensor.size


def get_stride_bytes(sensor: Sensor) -> int:
    width, _ = get_size(sensor)
    row_bytes = get_row_bytes(width, sensor.bits, sensor.packing)
    if sensor.stride and sensor.stride < row_bytes:
        raise Error(f"stride {sensor.stride} is less than the {row_bytes} bytes that a row of {width} pixels needs")
    return sensor.stride or row_bytes


def get_row_count(sensor: Sensor) -> int:
    """Return the number of rows of a frame in memory, metadata rows included."""
    return get_size(sensor)[1] + sum(sensor.metadata_row_counts)


def get_frame_bytes(sensor: Sensor) -> int:
    """Return the length of a frame's rows, without the header and the padding after the frame."""
    return get_stride_bytes(sensor) * get_row_count(sensor)


def get_frame_stride_bytes(sensor: Sensor) -> int:
    frame_bytes = get_frame_bytes(sensor)
    if sensor.frame_stride and sensor.frame_stride < frame_bytes:
        raise Error(
            f"frame_stride {sensor.frame_stride} is less than the {frame_bytes} bytes of a frame; "
            "it is the distance from the start of one frame to the start of the next"
        )
    return sensor.frame_stride or frame_bytes


def count_frames(byte_count: int, sensor: Sensor) -> int:
    """Return the number of frames in `byte_count` bytes, or 0 if one is incomplete. The last needs no padding."""
    frame_count, remainder = divmod(max(byte_count - sensor.offset, 0), get_frame_stride_bytes(sensor))
    return frame_count if remainder == 0 else (frame_count + 1) * (remainder >= get_frame_bytes(sensor))


def create_size_mismatch_error(source_name: object, byte_count: int, sensor: Sensor) -> Error:
    """Describe the mismatch, and list each single change of `sensor` that would resolve it."""
    (width, height), frame_bytes = get_size(sensor), get_frame_bytes(sensor)
    layout = f"size {width}x{height}, {sensor.packing or f'{sensor.bits} bits'} and stride {get_stride_bytes(sensor)}"
    message = f"{source_name} has {byte_count:,} bytes, but a frame with {layout} has {frame_bytes:,}"
    for name in ("offset", "frame_stride"):
        message += f", with {name} {getattr(sensor, name)}" if getattr(sensor, name) else ""
    payload_bytes = byte_count - sensor.offset
    if payload_bytes > frame_bytes and not sensor.frame_stride:
        frame_count, excess_bytes = divmod(payload_bytes, frame_bytes)
        causes = [f"a header (--offset {sensor.offset + excess_bytes})"]
        if payload_bytes % frame_count == 0:
            causes.append(f"padding after each frame (--frame-stride {payload_bytes // frame_count})")
        if payload_bytes % (frame_count * get_row_count(sensor)) == 0:
            causes.append(f"padding after each row (--stride {payload_bytes // frame_count // get_row_count(sensor)})")
        if excess_bytes:
            message += f". The other {excess_bytes:,} bytes may be {', '.join(causes)} or a truncated frame"
    return Error(f"{message}. edgedenoise inspect FILE proposes a layout")


def _view_group_field(rows: Array, byte_offset: int, dtype: str, packing: str, group_count: int) -> Array:
    """Return a view of the value at `byte_offset` in each group, which may be unaligned."""
    return np.ndarray((len(rows), group_count), dtype, rows, byte_offset, (rows.strides[0], GROUPS[packing][1]))


def _unpack_mipi(rows: Array, packing: str, bits: int, group_count: int) -> Array:
    """A group holds the 8 MSBs of each sample, then the LSBs of all samples as one little-endian number."""
    (group_samples, group_bytes), low_bits = GROUPS[packing], bits - 8
    samples = _view_group_field(rows, 0, f"u{group_samples}", packing, group_count).copy().view(np.uint8)
    samples = samples.astype(np.uint16)
    samples <<= low_bits
    for index in range(group_bytes - group_samples):
        contributions = np.arange(256)[:, None] << 8 * index >> low_bits * np.arange(group_samples) & 2**low_bits - 1
        # One LUT entry holds the LSBs of a whole group, as a type of that width that OpenCV accepts.
        lut = contributions.astype(np.uint16).view(np.float64 if group_samples == 4 else np.int32)
        low_bytes = _view_group_field(rows, group_samples + index, "u1", packing, group_count).copy()
        samples |= cv2.LUT(low_bytes, lut).view(np.uint16)
    return samples


def _unpack_compact(rows: Array, packing: str, bits: int, group_count: int) -> Array:
    """Rockchip's layout: a little-endian bit stream of samples."""
    positions = [divmod(index * bits, 8) for index in range(GROUPS[packing][0])]
    fields = [_view_group_field(rows, byte, "<u2", packing, group_count).copy() >> shift for byte, shift in positions]
    samples: Array = np.asarray(cv2.merge(fields)).reshape(len(rows), -1)
    samples &= 2**bits - 1
    return samples


def unpack_rows(rows: Array, width: int, sensor: Sensor) -> Array:
    """Convert uint8 `rows` of shape (height, stride) to (height, `width`) samples. Words keep their alignment."""
    rows = np.ascontiguousarray(rows)
    if sensor.packing is None:
        dtype = "u1" if sensor.bits == 8 else "<u2" if sensor.byte_order == "little" else ">u2"
        return rows[:, : get_row_bytes(width, sensor.bits, None)].view(dtype)
    group_samples, group_bytes = GROUPS[sensor.packing]
    group_count = -(-width // group_samples)
    if sensor.packing == "pisp":
        return pisp.decompress_rows(rows[:, : group_count * group_bytes])[:, :width]
    if rows.shape[1] < group_count * group_bytes:
        rows = np.pad(rows, ((0, 0), (0, group_bytes)))
    unpack = _unpack_mipi if sensor.packing.startswith("raw") else _unpack_compact
    return unpack(rows, sensor.packing, sensor.bits, group_count)[:, :width]


def remove_metadata_rows(rows: Array, sensor: Sensor) -> Array:
    before, after = sensor.metadata_row_counts
    return rows[before : max(len(rows) - after, 0)]


def unpack_frame(data: Array, sensor: Sensor) -> Array:
    """Convert one frame's uint8 bytes to (height, width) samples.

    `data` may begin with the `sensor.offset` header, and may end with the padding that `sensor.frame_stride` implies.
    """
    frame_bytes, data = get_frame_bytes(sensor), data.ravel()
    if data.size != frame_bytes:
        if count_frames(data.size, sensor) != 1:
            raise create_size_mismatch_error("the buffer", data.size, sensor)
        data = data[sensor.offset :][:frame_bytes]
    rows = remove_metadata_rows(data.reshape(get_row_count(sensor), -1), sensor)
    return unpack_rows(rows, get_size(sensor)[0], sensor)


def unpack_byte_array(rows: Array, sensor: Sensor) -> Array:
    """Unpack a uint8 array of shape (row count, stride), as picamera2 returns it. Its shape gives the stride."""
    width, stride = get_size(sensor)[0], rows.shape[1]
    row_bytes = get_row_bytes(width, sensor.bits, sensor.packing)
    if stride < row_bytes:
        raise Error(f"the uint8 array has rows of {stride} bytes, but {width} {sensor.packing} pixels need {row_bytes}")
    return unpack_rows(remove_metadata_rows(rows, sensor), width, sensor)
