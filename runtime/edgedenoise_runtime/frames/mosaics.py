"""Mosaics in files that record their dimensions: NumPy arrays and single-channel images."""

import io
import logging
import tokenize
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from .. import image_io
from ..arrays import Array
from ..errors import Error
from ..files import get_file_size, is_stream, read_bytes
from ..image_headers import MAX_FILE_BYTES, parse_headers
from ..sensor import MAX_STRIDE_BYTES, Sensor, check_size
from . import packing
from .frame import unpack_array

SUFFIXES = (".npy", ".png", ".tif", ".tiff", ".pgm")

log = logging.getLogger("edgedenoise")


def _read_npy(path: Path) -> Array:
    """Return the (frame count, height, width) array of `path`, as a memory map if it is a regular file."""
    try:
        if is_stream(path):
            array = np.lib.format.read_array(io.BytesIO(read_bytes(path, "raw file", MAX_FILE_BYTES)))
        else:
            get_file_size(path, "raw file")
            array = np.lib.format.open_memmap(path, "r")
    except (ValueError, OSError, EOFError, OverflowError, SyntaxError, TypeError, tokenize.TokenError) as error:
        raise Error(f"{path} is damaged, or is not a plain .npy array: {error}") from error
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.ndim not in (2, 3) or not array.size or (array.ndim == 3 and array.shape[2] <= 4):
        raise Error(f"{path} has shape {array.shape}; a mosaic is (height, width), or (frames, height, width)")
    check_size(array.shape[-1], array.shape[-2])
    return np.asarray(array).reshape(-1, *array.shape[-2:])


def read_arrays(path: Path) -> Iterator[tuple[Array, int | None]]:
    """Yield each 2-D array of `path`, and the PGM maxval if that states the bit depth."""
    if path.suffix.lower() == ".npy":
        yield from ((array, None) for array in _read_npy(path))
        return
    data = read_bytes(path, "raw file", MAX_FILE_BYTES)
    for header in parse_headers(data, path):
        page = image_io.decode_page(data, header, cv2.IMREAD_UNCHANGED, path)
        if page.ndim != 2:
            name = f"page {header.page_index + 1} of {path}" if header.page_index else path
            raise Error(f"{name} is a colour image, but a raw mosaic has one channel")
        # Most writers state 65535 for any depth above 8 bits. OpenCV scales 8-bit ASCII samples to 255.
        max_value = 255 if data.startswith(b"P2") and page.itemsize == 1 else header.max_value
        yield page, None if max_value == 65535 else max_value


def _holds_words(rows: Array, sensor: Sensor) -> bool:
    """Return whether uint8 `rows` are 16-bit words, whose high bytes vary much less than their low bytes."""
    if rows.shape[1] % 2 or len(rows) < 4:
        return False
    even_change, odd_change = (cv2.absdiff(rows[2:, lane::2], rows[:-2, lane::2]).mean() for lane in (0, 1))
    return bool(even_change > 4 * odd_change if sensor.byte_order == "little" else odd_change > 4 * even_change)


def _infer_size(rows: Array, sensor: Sensor) -> tuple[int, int]:
    """Return the size of the image in the byte array `rows`, without the zero bytes that end each row."""
    used_columns = np.flatnonzero(rows.any(axis=0))
    used_bytes = int(used_columns[-1]) + 1 if used_columns.size else rows.shape[1]
    width = packing.count_row_samples(used_bytes, rows.shape[1], sensor)
    return width, len(rows) - sum(sensor.metadata_row_counts)


def resolve_layout(array: Array, sensor: Sensor, path: Path) -> Sensor:
    """Return `sensor` with the size and stride under which `extract_mosaic` finds the image in `array`."""
    stride = array.shape[1] * array.itemsize
    if sensor.size is None:
        if array.dtype == np.uint8 and sensor.bits > 8 and (sensor.packing or _holds_words(array, sensor)):
            sensor = sensor.replace(size=_infer_size(array, sensor), stride=stride)
            log.info("%s holds rows of bytes; its size appears to be %dx%d (--size)", path, *packing.get_size(sensor))
        return sensor
    width, row_count = sensor.size[0], packing.get_row_count(sensor)
    is_larger = array.shape != (row_count, width) and len(array) >= row_count and array.shape[1] >= width
    if is_larger and stride <= MAX_STRIDE_BYTES and not (array[row_count:].any() or array[:, width:].any()):
        return sensor.replace(stride=stride)
    return sensor


def extract_mosaic(array: Array, sensor: Sensor) -> Array:
    """Return a copy of the samples of `array`, without its padding and metadata rows."""
    if sensor.size and array.shape[1] * array.itemsize == sensor.stride:
        array = array[: packing.get_row_count(sensor)]
    return np.array(unpack_array(array, sensor))
