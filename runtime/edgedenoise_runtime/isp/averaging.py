"""Averaging a burst of raw frames before the network."""

import statistics

import numpy as np

from ..arrays import Array
from ..physics import bayer
from ..sensor import Sensor
from .lut import quantize_to_uint16
from .raw_sample import RawSample

# The most frames whose sum of uint16 samples fits in uint32.
MAX_AVERAGE = 65_536
# The mean has its own black level, so that it can hold the negative values that clipping removed.
MEAN_BLACK_LEVEL = 4096
MIN_CLIPPED_SAMPLES = 50
# The fraction of the samples, just above the clipping level, from which the noise's density there is estimated.
DENSITY_FRACTION = 0.15


def estimate_clipped_deficit(rows: Array, floor: int) -> float:
    """Estimate how far below `floor` the samples that equal it would have been, on average, in code values.

    This fits a normal distribution to the clipped fraction and to a quantile just above it.
    """
    # Samples between a clipped and an unclipped neighbour are dark, but not in a masked, noiseless region.
    is_clipped = rows == floor
    samples = rows[:, 2:-2][is_clipped[:, :-4] != is_clipped[:, 4:]] - floor
    if np.count_nonzero(samples == 0) < MIN_CLIPPED_SAMPLES:
        return 0.0
    fractions = np.cumsum(np.bincount(samples)) / len(samples)
    level = max(int(np.searchsorted(fractions, fractions[0] + DENSITY_FRACTION * (1 - fractions[0]))), 1)
    if level >= len(fractions) - 1:
        return 0.0
    normal = statistics.NormalDist()
    threshold = normal.inv_cdf(fractions[0])
    sigma = level / (normal.inv_cdf(fractions[level]) - threshold)
    # Rounding puts the threshold half a code value above `floor`.
    return max(float(sigma * (normal.pdf(threshold) / fractions[0] + threshold)) - 0.5, 0.0)


class BurstAverager:
    """Accumulates frames like `first_frame`, and keeps none of them. They are mosaics of `sensor`, or sRGB.

    Noise that is clipped at black biases a mean upwards, and the network cannot infer that from the mean's lower
    noise. So each clipped sample counts as the mean value that such samples would have had.
    """

    def __init__(self, first_frame: Array, sensor: Sensor) -> None:
        self.frame_count, self._sensor, self._dtype = 0, sensor, first_frame.dtype
        self._sum = np.zeros(first_frame.shape, np.uint32)
        self._floor, self._deficit = 0, 0.0
        # The outermost lines may be blank.
        if first_frame.ndim == 2 and (rows := RawSample(first_frame, sensor).rows[2:-2, 2:-2]).size:
            self._floor = int(rows.min())
            self._deficit = estimate_clipped_deficit(rows, self._floor) * (self._floor <= max(sensor.black_levels))
        self._clipped_counts = np.zeros(first_frame.shape, np.uint32) if self._deficit else None

    def add_frame(self, pixels: Array) -> None:
        self._sum += pixels
        if self._clipped_counts is not None:
            self._clipped_counts += pixels == self._floor
        self.frame_count += 1

    def compute_mean(self) -> tuple[Array, Sensor]:
        """Return the mean, and the levels that describe it. The mean of several frames has 16 bits."""
        sensor = self._sensor
        if self.frame_count == 1:
            return self._sum.astype(self._dtype), sensor
        mean = self._sum.astype(np.float32)
        if self._clipped_counts is not None:
            mean -= np.multiply(self._clipped_counts, self._deficit, dtype=np.float32)
        mean /= self.frame_count
        if mean.ndim == 3:
            return quantize_to_uint16(mean / np.iinfo(self._dtype).max), sensor
        mean_sensor = Sensor(bayer=sensor.bayer, bits=16, black_level=MEAN_BLACK_LEVEL, monochrome=sensor.monochrome)
        mosaic = np.empty(mean.shape, np.uint16)
        for position, (target, plane) in enumerate(zip(*map(bayer.split_planes, (mosaic, mean)), strict=True)):
            target[...] = mean_sensor.denormalize(sensor.normalize(plane, position), position)
        return mosaic, mean_sensor
