"""Ranks the sample formats of a dump's bytes. The right format is the one under which they compress best."""

import math

import numpy as np

from ..arrays import Array
from ..frames import packing, pisp
from ..sensor import PACKING_BITS, Sensor

_WORDS = Sensor(bayer="BGGR", bits=16)
# Words count as 16 bits here, whatever their depth.
FORMATS = (
    _WORDS,
    _WORDS.replace(byte_order="big"),
    _WORDS.replace(bits=8),
    *(_WORDS.replace(packing=name) for name in PACKING_BITS),
)
MIN_ROW_BYTES = 32
MIN_ROWS = 8


def count_unused_low_bits(samples: Array) -> int:
    used_bits = int(np.bitwise_or.reduce(samples, axis=None))
    return (used_bits & -used_bits).bit_length() - 1 if used_bits else 0


def unpack_whole_rows(rows: Array, sample_format: Sensor) -> Array:
    """Unpack every complete group of the uint8 `rows`."""
    return packing.unpack_rows(
        rows, packing.count_row_samples(rows.shape[1], rows.shape[1], sample_format), sample_format
    )


def _estimate_sample_bits(values: Array, steps: Array | float, distance: int) -> float:
    """Estimate the bits that code a sample from its neighbours at `distance`, for Laplacian differences."""
    target = values[distance:, distance:]
    step = steps if np.isscalar(steps) else np.asarray(steps)[distance:, distance:]
    errors = [np.abs(target - other) / step for other in (values[:-distance, distance:], values[distance:, :-distance])]
    means = [float(error[:, parity::2].mean()) for error in errors for parity in (0, 1)]
    return float(np.mean([math.log2(1 + 2 * math.e * mean) for mean in means]))


def estimate_bits_per_byte(rows: Array, sample_format: Sensor) -> float:
    """Estimate the compressed size of uint8 `rows`, which are consecutive rows of a frame, read as `sample_format`."""
    samples = unpack_whole_rows(rows, sample_format)
    values, steps, side_bits = samples.astype(np.float32), 1.0, 0.0
    if sample_format.packing == "pisp":
        modes = (rows[:, : samples.shape[1] : 4] & 3).reshape(len(rows), -1, 1, 2)
        steps = np.array(pisp.QUANTIZATION_STEPS, np.float32)[modes.repeat(4, axis=2).reshape(samples.shape)]
        side_bits = 0.25
    elif sample_format.bits == 16:
        steps = 2.0 ** count_unused_low_bits(samples)
    elif sample_format.bits == 8:
        lane_changes = [np.abs(values[2:, lane::2] - values[:-2, lane::2]).mean() for lane in (0, 1)]
        if max(lane_changes) > 10 * min(lane_changes):
            return 16  # Every other byte is almost constant, so these are the halves of dark words.
    # The nearest sample of the same colour is 2 pixels away in a Bayer CFA, and 4 in a 4x4 CFA.
    sample_bits = min(_estimate_sample_bits(values, steps, distance) for distance in (2, 4)) + side_bits
    return (
        sample_bits
        * samples.shape[1]
        / packing.get_row_bytes(samples.shape[1], sample_format.bits, sample_format.packing)
    )


def rank_formats(rows: Array) -> list[tuple[float, Sensor]]:
    """Return (bits per byte, format) for each of `FORMATS`, best first."""
    costs = [(estimate_bits_per_byte(rows, sample_format), sample_format) for sample_format in FORMATS]
    return sorted(costs, key=lambda cost: cost[0])
