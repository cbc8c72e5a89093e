"""Infers the format of a raw file from its content."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from .. import image_io
from ..arrays import Array
from ..errors import Error
from ..files import get_file_size, is_stream, read_bytes
from ..frames import dng, mosaics, packing, readers
from ..frames.frame import RawFrame, align_samples, clamp_samples, unpack_words
from ..image_headers import MAX_FILE_BYTES
from ..isp.preview import render_preview
from ..sensor import Sensor
from . import cfa, layout, levels, measurements

PREVIEW_WIDTH = 960
ALL_ORDERS = ("BGGR", "RGGB", "GRBG", "GBRG")
MONOCHROME = "mono"


@dataclass(frozen=True)
class InspectionResult:
    """`noise_sigma` and `clipping_level` are in levels. `orders` lists the Bayer orders that fit, or `MONOCHROME`.

    `undetermined` lists what the file does not reveal, and `unsupported` says why it cannot be processed.
    """

    sensor: Sensor
    pixels: Array
    frame_count: int
    orders: tuple[str, ...]
    noise_sigma: float
    clipping_level: int | None
    undetermined: tuple[str, ...] = ()
    unsupported: str | None = None
    lacks_ccm: bool = False


def _measure_frame(pixels: Array, sensor: Sensor, frame_count: int) -> InspectionResult:
    """Return a result whose sensor has the clipping level as its white level, if that is clearly lower."""
    clipping_level = levels.find_clipping_level(pixels, sensor)
    noise_sigma = measurements.estimate_noise_sigma(measurements.subsample_rows(pixels))
    white_level = sensor.effective_white_level
    if clipping_level and max(*sensor.black_levels, white_level / 4) + 1 < clipping_level < 0.995 * white_level:
        sensor = sensor.replace(white_level=clipping_level)
    orders = (MONOCHROME if sensor.monochrome else sensor.bayer,)
    return InspectionResult(sensor, pixels, frame_count, orders, noise_sigma, clipping_level)


def _inspect_camera_raw(path: Path) -> InspectionResult:
    frame, lacks_ccm = dng.decode_camera_raw(path)
    sensor = dataclasses.replace(frame.sensor, size=frame.pixels.shape[::-1])
    result = _measure_frame(frame.pixels, sensor, 1)
    notes = ("the colour matrix: the file has none, so the command uses that of a sensor profile",)
    return dataclasses.replace(result, undetermined=notes if lacks_ccm else (), lacks_ccm=lacks_ccm)


def _read_dump(path: Path) -> tuple[Array, layout.Layout]:
    if is_stream(path):
        data = np.frombuffer(read_bytes(path, "raw file", MAX_FILE_BYTES), np.uint8)
    else:
        try:
            data = np.asarray(np.memmap(path, np.uint8, "r"))
        except OSError as error:
            raise Error(f"cannot read {path}: {error.strerror}") from error
    detected = layout.detect_layout(data)
    sensor = detected.sensor
    return packing.unpack_frame(data[sensor.offset :][: packing.get_frame_bytes(sensor)], sensor), detected


def _read_mosaic(path: Path) -> tuple[Array, layout.Layout, int | None]:
    arrays = mosaics.read_arrays(path)
    array, max_value = next(arrays)
    frame_count, sample_format = 1 + sum(1 for _ in arrays), None
    if array.dtype != np.uint8 or max_value:
        sample_format = Sensor(bayer="BGGR", bits=8 if array.itemsize == 1 else 16)
        array = unpack_words(array, sample_format)
    detected = layout.detect_array_layout(np.ascontiguousarray(array).view(np.uint8), sample_format)
    words = mosaics.extract_mosaic(array, detected.sensor)
    return words, dataclasses.replace(detected, frame_count=frame_count), max_value


def _detect_orders(
    pixels: Array, blocks: measurements.BlockStatistics, sensor: Sensor
) -> tuple[tuple[str, ...], list[str]]:
    orders = measurements.find_green_diagonal(blocks, np.array(sensor.black_levels), sensor.effective_white_level)
    red_or_blue = "red from blue: choose the panel of the preview whose colours are right"
    if orders:
        return orders, [red_or_blue]
    if measurements.has_structure(pixels) and cfa.is_monochrome(blocks, sensor.black_levels[0]):
        return (MONOCHROME,), ["a monochrome sensor from a Bayer sensor under infrared light: the four planes match"]
    # Green is usually the brighter diagonal.
    is_main_brighter = blocks.means[[0, 3]].mean() > blocks.means[[1, 2]].mean()
    orders = ALL_ORDERS[2:] + ALL_ORDERS[:2] if is_main_brighter else ALL_ORDERS
    return orders, [
        red_or_blue,
        "which diagonal is green: the frame has too little colour, so all four orders are shown",
    ]


def _find_unsupported_format(sample: Array, sensor: Sensor) -> str | None:
    if cfa.has_unknown_packing(sample):
        return "size and packing: the bytes fit none of the supported packings, so the width is probably wrong"
    if cfa.has_4x4_pattern(sample, sensor.black_levels[0]):
        return "the CFA: it repeats every 4x4 pixels, as quad-Bayer and RGB-IR do; capture in a 2x2 Bayer mode"
    return None


def _inspect_samples(words: Array, detected: layout.Layout, max_value: int | None) -> InspectionResult:
    sensor, notes = detected.sensor, list(detected.undetermined)
    words = unpack_words(RawFrame(words, sensor), sensor)
    if not sensor.packing:
        sensor = sensor.replace(**{"bits": max(8, max_value.bit_length())} if max_value else levels.detect_depth(words))
    pixels, _, _ = clamp_samples(align_samples(words, sensor), sensor)
    orders: tuple[str, ...] = ALL_ORDERS
    unsupported = None
    if min(pixels.shape) < measurements.MIN_MEASURED_SIZE:
        notes.append("the Bayer order and the black level: the frame is too small")
    else:
        sample = measurements.subsample_rows(pixels, 1 << 20)
        blocks = measurements.compute_block_statistics(sample)
        if not (sensor.packing or sensor.alignment_shift or max_value) and levels.has_deeper_pedestal(
            sample, blocks, sensor.bits
        ):
            sensor = sensor.replace(bits=sensor.bits + 2)
        sensor = sensor.replace(black_level=levels.estimate_black_level(sample, blocks, sensor.bits))
        unsupported = _find_unsupported_format(sample, sensor)
        orders, order_notes = _detect_orders(pixels, blocks, sensor)
        notes += [*order_notes, "the exact black level: edgedenoise calibrate measures it in a dark frame"]
    result = _measure_frame(pixels, sensor.replace(bayer=orders[0]), detected.frame_count)
    if not (result.clipping_level or sensor.packing or max_value) and 8 < sensor.bits < 16:
        if sensor.alignment == "low":
            notes.insert(0, f"depth: nothing is saturated, so this may be a dark frame of more than {sensor.bits} bits")
        elif sensor.bits == 12 and sensor.alignment == "high" and pixels.max() < 1024:
            notes.insert(0, "depth: nothing is saturated, so this may also be 10 bits with alignment high14")
    undetermined = (unsupported,) if unsupported else tuple(notes)
    return dataclasses.replace(result, orders=orders, undetermined=undetermined, unsupported=unsupported)


def inspect_file(path: Path) -> InspectionResult:
    if not is_stream(path):
        get_file_size(path, "raw file")
    if readers.is_camera_raw(path):
        return _inspect_camera_raw(path)
    if readers.is_headerless(path):
        return _inspect_samples(*_read_dump(path), max_value=None)
    return _inspect_samples(*_read_mosaic(path))


def render_previews(result: InspectionResult) -> Array:
    """Return a labelled preview in each of `result.orders`, side by side."""
    height, width = result.pixels.shape
    size = PREVIEW_WIDTH, min(max(1, PREVIEW_WIDTH * height // width), 4 * PREVIEW_WIDTH)
    panels = []
    for order in result.orders:
        image = render_preview(result.pixels, result.sensor.replace(bayer=order))
        panels.append(image_io.add_label(cv2.resize(image, size, interpolation=cv2.INTER_AREA), order))
    return np.hstack(panels)
