"""Heuristic checks that a frame agrees with its sensor profile. `Sensor.plausibility_checks` disables them."""

import functools
import logging

import cv2
import numpy as np

from ..arrays import Array
from ..errors import Error
from ..sensor import Sensor
from . import coding_cost, depth_evidence, measurements

ADVICE = "edgedenoise inspect FILE proposes the settings"
OVERRIDE = "If the settings are right, give --no-plausibility-checks (plausibility_checks=False)"
_FORMAT_SAMPLE_SHAPE = (32, 840)
_SEGMENT_PIXELS = 16

log = logging.getLogger("edgedenoise")


def create_error(problem: str) -> Error:
    return Error(f"{problem}; {ADVICE}. {OVERRIDE}")


def check_word_format(words: Array, sensor: Sensor) -> None:
    """Raise an `Error` if the unshifted `words` of a frame have another byte order, alignment or packing."""
    if sensor.packing or min(words.shape) < measurements.MIN_MEASURED_SIZE:
        return
    if words.itemsize == 1:
        _check_bytes(words)
        return
    sample = measurements.subsample_rows(words, measurements.MAX_SAMPLE_PIXELS // 8)
    _check_byte_order(sample, sensor)
    _check_alignment(sample, sensor)


def _check_bytes(frame: Array) -> None:
    row_count, column_count = _FORMAT_SAMPLE_SHAPE
    rows = frame[max(len(frame) - row_count, 0) // 2 :][:row_count, :column_count]
    # In every other format, some bytes hold LSBs, which look like uniform noise.
    if measurements.compute_roughness(rows) < 8 or len(np.unique(rows)) < 128:
        return
    ranking = coding_cost.rank_formats(rows)
    best_cost, best_format = ranking[0]
    saved_bits = next(cost for cost, sample_format in ranking if sample_format.bits == 8) - best_cost
    # PiSP data is already compressed, so little can be saved. Other data costs far more when it is decoded as PiSP.
    if best_format.packing == "pisp" and saved_bits > 0.2:
        raise create_error("the bytes are Raspberry Pi 5 compressed raw, not 8-bit samples: state packing pisp")
    if saved_bits > 0.75:
        raise create_error(f"the bytes look like {best_format.packing or '16-bit words'}, not 8-bit samples")


def _check_byte_order(sample: Array, sensor: Sensor) -> None:
    roughness, swapped = measurements.compute_roughness(sample), sample.byteswap()
    # 8-bit samples in the high byte also become smoother when swapped.
    if roughness > 2000 and measurements.compute_roughness(swapped) < 0.6 * roughness and np.ptp(sample & 255):
        other_order = "big" if sensor.byte_order == "little" else "little"
        raise create_error(
            f"the frame is noise as it is read, and an image with its bytes swapped: state byte_order {other_order} "
            "(--byte-order) for a dump, or call byteswap() on an array"
        )


def _check_alignment(sample: Array, sensor: Sensor) -> None:
    shift = sensor.alignment_shift
    if not shift or int(sample.max()) >> sensor.bits:
        return
    # The bits below an MSB-aligned sample are zero, or replicate its MSBs.
    low_bits = sample & 2**shift - 1
    if np.mean((low_bits != 0) & (low_bits != sample >> sensor.bits)) > 0.5:
        raise create_error(f"alignment is {sensor.alignment}, but the samples are in the low {sensor.bits} bits")


def check_plausibility(pixels: Array, sensor: Sensor, is_depth_stated: bool) -> None:
    """Raise an `Error` if the LSB-aligned `pixels` contradict `sensor`."""
    if not sensor.plausibility_checks or min(pixels.shape) < measurements.MIN_MEASURED_SIZE:
        return
    sample, peak = measurements.subsample_rows(pixels), int(pixels[2:-2].max())
    blocks = measurements.compute_block_statistics(sample)
    _check_width(pixels, sample)
    _check_highlights(sample, peak, sensor)
    _check_black_level(blocks, peak, sensor)
    if not is_depth_stated and sensor.bits > 12 and peak < 2**12:
        _check_default_depth(sample, blocks, peak, sensor)
    if not sensor.monochrome:
        _check_bayer_order(blocks, sensor)


def _compute_segment_errors(bands: Array) -> tuple[float, float]:
    """Return the mean absolute difference between row segments: 2 rows apart, and adjacent in a row."""
    size = bands.shape[1] // _SEGMENT_PIXELS, len(bands)
    segments = cv2.resize(bands.astype(np.float32), size, interpolation=cv2.INTER_AREA)
    segments = segments.reshape(-1, measurements.BAND_ROWS, size[0])
    return float(np.abs(segments[:, 2:] - segments[:, :-2]).mean()), float(np.abs(np.diff(segments)).mean())


def _check_width(pixels: Array, sample: Array) -> None:
    """At the right width, a segment resembles the one 2 rows below more than the one beside it."""
    vertical_error, horizontal_error = _compute_segment_errors(sample)
    if vertical_error <= 1.1 * horizontal_error:
        return
    height, width = pixels.shape
    # A multiple of the width also fits horizontal stripes.
    widths = np.arange(max(width // 4, measurements.MIN_MEASURED_SIZE), 4 * max(width, height))
    widths = widths[(pixels.size % widths == 0) & ((2 * widths % width != 0) | (widths == height))]
    widths = widths[pixels.size // widths >= measurements.MIN_MEASURED_SIZE]
    for other_width in sorted(widths.tolist(), key=lambda candidate: candidate != height):
        other_sample = measurements.subsample_rows(pixels.reshape(-1, other_width), measurements.MAX_SAMPLE_PIXELS // 4)
        other_error, other_horizontal_error = _compute_segment_errors(other_sample)
        if other_error < min(0.6 * vertical_error, 0.9 * other_horizontal_error):
            cause = f"width and height are swapped: state {height}x{width}"
            cause = cause if other_width == height else "the size is wrong"
            raise create_error(f"the rows do not line up at size {width}x{height}, so {cause}")


def _check_highlights(sample: Array, peak: int, sensor: Sensor) -> None:
    bits = depth_evidence.get_filled_depth(peak)
    if bits and sensor.effective_white_level > 2 * peak and depth_evidence.has_clipped_highlights(sample, peak):
        raise create_error(
            f"the frame's highlights clip at {peak}, the full scale of {bits} bits, but the sensor has "
            f"{sensor.bits}: state bits={bits}"
        )


def _check_black_level(blocks: measurements.BlockStatistics, peak: int, sensor: Sensor) -> None:
    black_levels = np.array(sensor.black_levels)[:, None]
    # Zeros are excluded, because padding and blanked regions hold them.
    levels = blocks.means / blocks.nonzero_fractions.clip(0.5)
    tolerance = np.maximum(black_levels / 5, 2) + 0.5 * blocks.sigmas
    is_below = (blocks.nonzero_fractions >= 0.5) & (levels < black_levels - tolerance)
    below_count = np.count_nonzero(is_below.any(axis=0))
    if below_count >= max(2, is_below.shape[1] / 100):
        depth_hint = ", or bits if the frame has 10" if peak < 1024 and sensor.bits > 10 else ""
        raise create_error(
            f"{below_count / is_below.shape[1]:.0%} of the frame lies far below the black level {black_levels.max():g} "
            f"({sensor.name} at {sensor.bits} bits), at about {np.median(levels[is_below]):.0f}: "
            f"state black_level (--black-level){depth_hint}"
        )


@functools.cache
def _warn_of_ambiguous_depth(bits: int) -> None:
    """Warn once in a process, because `Runtime.process` checks each frame."""
    log.warning("no bit depth was stated and the frame fits in 12 bits; it is processed as a dim %d-bit frame", bits)


def _check_default_depth(sample: Array, blocks: measurements.BlockStatistics, peak: int, sensor: Sensor) -> None:
    if evidence := depth_evidence.find_lower_depth_evidence(sample, blocks, peak, sensor):
        bits = 10 if peak < 1024 else 12
        raise Error(
            f"no bit depth was stated, so {sensor.bits} bits are assumed, but the frame looks like {bits} bits: it has "
            f"no value above {peak}, and {evidence}. State the depth, even if it is {sensor.bits}, with --bits {bits} "
            f'or sensor=Sensor.load("{sensor.name}", bits={bits}); {ADVICE}'
        )
    if measurements.has_structure(sample):
        _warn_of_ambiguous_depth(sensor.bits)


def _check_bayer_order(blocks: measurements.BlockStatistics, sensor: Sensor) -> None:
    orders = measurements.find_green_diagonal(blocks, np.array(sensor.black_levels), sensor.effective_white_level)
    if orders and sensor.bayer not in orders:
        raise create_error(
            f"the frame's green pixels are on the other diagonal: bayer is {' or '.join(orders)}, not {sensor.bayer}"
        )
