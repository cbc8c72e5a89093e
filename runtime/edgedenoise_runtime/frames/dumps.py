"""Headerless frames from files and pipes."""

import itertools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ..arrays import Array
from ..errors import Error
from ..files import READ_CHUNK_BYTES, get_file_size, is_stream
from ..sensor import Sensor
from . import packing

MAX_PADDING_FRACTION = 0.25

log = logging.getLogger("edgedenoise")


def _skip_bytes(source: BinaryIO, byte_count: int) -> None:
    while byte_count and (chunk := source.read(min(byte_count, READ_CHUNK_BYTES))):
        byte_count -= len(chunk)


def read_stream(source: BinaryIO, sensor: Sensor, source_name: object) -> Iterator[Array]:
    """Yield the samples of each frame of `source` as soon as its last row has arrived."""
    frame_bytes = packing.get_frame_bytes(sensor)
    padding_bytes = packing.get_frame_stride_bytes(sensor) - frame_bytes
    _skip_bytes(source, sensor.offset)
    for index in itertools.count():
        data = source.read(frame_bytes)
        if not data and index:
            return
        if len(data) < frame_bytes:
            raise packing.create_size_mismatch_error(f"frame {index + 1} of {source_name}", len(data), sensor)
        yield packing.unpack_frame(np.frombuffer(data, np.uint8), sensor)
        _skip_bytes(source, padding_bytes)


def _find_zero_padded_frame_stride(path: Path, sensor: Sensor) -> int | None:
    """Return the frame stride that divides `path` into frames that zero bytes follow, as in a page-aligned buffer."""
    frame_bytes, payload = packing.get_frame_bytes(sensor), np.memmap(path, np.uint8, "r")[sensor.offset :]
    min_frame_count = max(int(payload.size / frame_bytes / (1 + MAX_PADDING_FRACTION)), 1)
    for frame_count in range(payload.size // frame_bytes, min_frame_count - 1, -1):
        if payload.size % frame_count == 0 and not payload.reshape(frame_count, -1)[:, frame_bytes:][[0, -1]].any():
            return payload.size // frame_count
    return None


def _resolve_frame_stride(path: Path, sensor: Sensor) -> Sensor:
    """Return `sensor` with a frame stride under which the regular file `path` holds only complete frames."""
    byte_count = get_file_size(path, "raw file")
    if packing.count_frames(byte_count, sensor):
        return sensor
    frame_stride = None if sensor.frame_stride else _find_zero_padded_frame_stride(path, sensor)
    if frame_stride is None:
        raise packing.create_size_mismatch_error(path, byte_count, sensor)
    log.info("%s has %d zero bytes of padding after each frame", path, frame_stride - packing.get_frame_bytes(sensor))
    return sensor.replace(frame_stride=frame_stride)


def read_dump(path: Path, sensor: Sensor) -> Iterator[Array]:
    """Yield the samples of each frame of the file or FIFO `path`."""
    try:
        sensor = sensor if is_stream(path) else _resolve_frame_stride(path, sensor)
        packing.get_frame_stride_bytes(sensor)  # Reports an invalid layout before opening a FIFO blocks.
        with path.open("rb") as file:
            yield from read_stream(file, sensor, path)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from error
