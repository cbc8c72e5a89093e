"""The types of frame that the runtime accepts, and their conversion to LSB-aligned samples."""

import mmap
from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from ..errors import Error
from ..sensor import Sensor, check_size
from . import packing

# Sensors write embedded data into the outermost rows. Fewer out-of-range words in a row are treated as bit errors.
MAX_EMBEDDED_ROWS = 2
MIN_EMBEDDED_WORDS = 4


@dataclass(frozen=True, eq=False)
class RawFrame:
    """A (height, width) mosaic and the sensor that describes it.

    `is_depth_stated` is false if `sensor.bits` is a default that neither the user nor the file gave.
    """

    pixels: Array
    sensor: Sensor
    is_depth_stated: bool = True


Frame = Array | RawFrame | bytes | bytearray | memoryview | mmap.mmap


def unpack_array(array: Array, sensor: Sensor) -> Array:
    """Return the image samples of `array`, which holds either samples or the bytes of a frame."""
    if sensor.size is None:
        return packing.remove_metadata_rows(array, sensor) if array.ndim == 2 else array
    has_frame_rows = array.ndim == 2 and len(array) == packing.get_row_count(sensor)
    if array.dtype == np.uint8:
        if has_frame_rows and (sensor.packing or (sensor.bits > 8 and array.shape[1] >= 2 * sensor.size[0])):
            return packing.unpack_byte_array(array, sensor)
        if array.ndim == 1 or (array.ndim == 2 and sensor.packing):
            return packing.unpack_frame(array, sensor)
    if not has_frame_rows:
        return array
    is_padded = array.shape[1] * array.itemsize == sensor.stride and not sensor.packing
    return packing.remove_metadata_rows(array, sensor)[:, : sensor.size[0] if is_padded else None]


def unpack_words(raw: Frame, sensor: Sensor) -> Array:
    """Return `raw` as a contiguous (height, width) array of native words, which keep their alignment."""
    if isinstance(raw, RawFrame):
        words = raw.pixels
    elif isinstance(raw, np.ndarray):
        words = unpack_array(raw, sensor)
    else:
        try:
            view = memoryview(raw)
        except TypeError:
            accepted_types = "a NumPy array, a bytes-like buffer, or the RawFrame that read_raw returns"
            raise Error(f"a frame must be {accepted_types}, not {type(raw).__name__}") from None
        words = packing.unpack_frame(np.frombuffer(view if view.c_contiguous else view.tobytes(), np.uint8), sensor)
    if words.ndim != 2:
        raise Error(f"a raw frame must have shape (height, width), not {words.shape}")
    if words.dtype.kind != "u" or words.itemsize > 2:
        raise Error(f"a raw frame's dtype must be uint16, or uint8 at 8 bits, not {words.dtype}")
    if words.itemsize == 1 and sensor.bits > 8:
        raise Error(
            f"the frame's dtype is uint8, but the sensor has {sensor.bits} bits. If it holds 8-bit samples, state "
            "bits=8; if it holds the bytes of each row, as picamera2's arrays do, state size, and packing if any"
        )
    check_size(words.shape[1], words.shape[0])
    return np.ascontiguousarray(words, f"u{words.itemsize}")


def align_samples(words: Array, sensor: Sensor) -> Array:
    """Return `words` as LSB-aligned samples. The shift drops the MSBs that Jetson replicates below a sample."""
    return words >> sensor.alignment_shift if sensor.alignment_shift and words.itemsize == 2 else words


def clamp_samples(samples: Array, sensor: Sensor) -> tuple[Array, int, int]:
    """Clamp `samples` to `sensor.bits`, and replace outer rows of embedded data with the nearest of their phase.

    Return the samples, the number that were out of range, and the number of those that were not embedded data.
    """
    max_level = 2**sensor.bits - 1
    if sensor.bits == 8 * samples.itemsize or int(samples.max()) <= max_level:
        return samples, 0, 0
    row_counts = np.count_nonzero(samples > max_level, axis=1)
    total_count, clamped = int(row_counts.sum()), np.minimum(samples, max_level)
    if len(samples) >= 8 * MAX_EMBEDDED_ROWS and not row_counts[MAX_EMBEDDED_ROWS:-MAX_EMBEDDED_ROWS].any():
        for rows, counts in ((clamped, row_counts), (clamped[::-1], row_counts[::-1])):
            for index in np.flatnonzero(counts[:MAX_EMBEDDED_ROWS] >= MIN_EMBEDDED_WORDS):
                rows[index], counts[index] = rows[index + 2], 0
    return clamped, total_count, int(row_counts.sum())


def create_range_error(samples: Array, sensor: Sensor) -> Error:
    return Error(
        f"the frame has values up to {int(samples.max())}, beyond the {2**sensor.bits - 1} that {sensor.bits} bits "
        "hold; check bits, byte order, alignment and metadata rows with edgedenoise inspect FILE"
    )


def validate_frame(raw: Frame, sensor: Sensor) -> tuple[Array, Sensor]:
    """Return a single frame as contiguous, LSB-aligned samples, and the sensor that describes it."""
    sensor = raw.sensor if isinstance(raw, RawFrame) else sensor
    samples = align_samples(unpack_words(raw, sensor), sensor)
    pixels, _, invalid_count = clamp_samples(samples, sensor)
    if invalid_count and sensor.plausibility_checks:
        raise create_range_error(samples, sensor)
    return pixels, sensor
