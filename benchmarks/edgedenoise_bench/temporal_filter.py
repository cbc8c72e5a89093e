"""The classical video baseline: a motion-adaptive recursive filter on the Bayer samples, given the true noise."""

import dataclasses

import cv2
import numpy as np

from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.frames.frame import RawFrame
from edgedenoise_runtime.physics import bayer, simulation
from edgedenoise_runtime.sensor import Sensor

# The standard deviation of the Gaussian that pools differences, in Bayer quads.
WINDOW_SIGMA = 2.0
MAX_HISTORY_FRAMES = 16
# The candidates among which `eval` tunes the filter.
THRESHOLDS = (1.0, 1.4, 2.0)


class TemporalFilter:
    """Averages each sample over the frames since its neighbourhood last changed.

    The history is halved where the pooled difference from the average is `threshold` standard deviations of its noise.
    """

    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self._history: tuple[Array, Array] | None = None

    def filter_frame(self, frame: RawFrame, gain_db: float) -> RawFrame:
        """Return the updated average, at 16 bits so that it keeps the precision that averaging gains."""
        sensor = frame.sensor
        planes = bayer.split_planes(frame.pixels)
        signal = cv2.merge([sensor.normalize(plane, position) for position, plane in enumerate(planes)])
        average, frame_counts = self._history or (signal, np.zeros(signal.shape[:2], np.float32))
        difference = signal - average
        variance = simulation.get_noise_model(sensor).compute_variance(_pool(average).clip(0), gain_db)
        # Pooling divides the variance of white noise by 4 pi sigma^2, and the average adds noise of its own.
        variance *= ((1 + 1 / np.maximum(frame_counts, 1)) / (4 * np.pi * WINDOW_SIGMA**2))[..., None]
        squared_z_score = cv2.transform(np.square(_pool(difference)) / (variance + 1e-12), np.full((1, 4), 0.25))
        attenuation = 1 + np.square(np.square(squared_z_score.astype(np.float64) / self._threshold**2))
        frame_counts = np.minimum(frame_counts / attenuation + 1, MAX_HISTORY_FRAMES).astype(np.float32)
        average = average + difference / frame_counts[..., None]
        self._history = average, frame_counts
        output_sensor = _widen_to_16_bits(sensor)
        mosaic = bayer.depth_to_space(average[None], 2)[0, ..., 0]
        return RawFrame(simulation.digitize(mosaic, output_sensor), output_sensor)


def _widen_to_16_bits(sensor: Sensor) -> Sensor:
    scale = 2 ** (16 - sensor.bits)
    first, second, third, fourth = (level * scale for level in sensor.black_levels)
    white_level = sensor.effective_white_level * scale
    return dataclasses.replace(sensor, bits=16, black_level=(first, second, third, fourth), white_level=white_level)


def _pool(planes: Array) -> Array:
    return cv2.GaussianBlur(planes, (0, 0), WINDOW_SIGMA)
