"""Auto white balance (AWB) over a stream, and the CCM for the estimated illuminant."""

from typing import Protocol

import numpy as np

from ..arrays import Array, Gains, Matrix
from ..physics import colour
from ..sensor import Sensor
from . import illuminant

AUTO, GRAY_WORLD = "auto", "gray-world"
# The weight of the target in each frame's gains. They settle in about a second at 30 fps.
SMOOTHING = 0.1
# "auto" measures one frame in this many, so that its mean cost does not exceed gray-world's.
MEASUREMENT_INTERVAL = 10
# The illuminant is unchanged while this fraction of the samples keeps its chroma, to within the tolerance.
MIN_STATIC_FRACTION, STATIC_CHROMA_TOLERANCE = 1 / 3, 0.04
# The weight of each measurement while the illuminant is unchanged: a time constant of 17 s at 30 fps.
STATIC_SMOOTHING = 0.02


class SampledImage(Protocol):
    def sample(self) -> Array:
        """Return (count, 3) linear camera RGB in 0..1, at the first `count` points of the R2 sequence, in order."""


class AutoWhiteBalance:
    """The AWB state of one stream. Illuminants are stored as chroma; see `illuminant.gains_to_chroma`."""

    def __init__(self) -> None:
        self._current: Array | None = None
        self._target: Array | None = None
        self._reference_chroma: Array | None = None
        self._frames_until_measurement = 0

    def update(self, image: SampledImage, sensor: Sensor, method: str) -> Gains:
        """Return the gains for `image`, the stream's next frame, by the `method` AUTO or GRAY_WORLD."""
        if sensor.monochrome:
            return 1.0, 1.0, 1.0
        if method == GRAY_WORLD:
            gains = colour.estimate_gray_world_gains(image.sample())
            self._target = illuminant.gains_to_chroma(gains) if gains else self._current
            self._reference_chroma, self._frames_until_measurement = None, 0
        elif sensor.as_shot_gains and not illuminant.is_neutral(sensor.as_shot_gains):
            self._current = self._target = illuminant.gains_to_chroma(sensor.as_shot_gains)
        elif self._frames_until_measurement:
            self._frames_until_measurement -= 1
        else:
            self._measure_illuminant(image, sensor)
        if self._target is None:
            return sensor.default_wb_gains
        previous = self._target if self._current is None else self._current
        self._current = previous + SMOOTHING * (self._target - previous)
        return illuminant.chroma_to_gains(self._current)

    def _measure_illuminant(self, image: SampledImage, sensor: Sensor) -> None:
        samples = illuminant.Samples.from_camera_rgb(image.sample())
        estimate = illuminant.estimate_illuminant(samples, sensor.white_balance.values(), self._target)
        if estimate is None:
            return
        self._frames_until_measurement = MEASUREMENT_INTERVAL - 1
        if self._target is not None and self._is_illuminant_unchanged(samples):
            self._target = self._target + STATIC_SMOOTHING * (estimate - self._target)
        else:
            self._target, self._reference_chroma = estimate, np.where(samples.is_valid, samples.chroma, np.nan)

    def _is_illuminant_unchanged(self, samples: illuminant.Samples) -> bool:
        """A new illuminant changes the chroma of every sample, and an object only of those that it covers."""
        if self._reference_chroma is None:
            return False
        is_static = (np.abs(samples.chroma - self._reference_chroma) < STATIC_CHROMA_TOLERANCE).all(axis=0)
        return bool(np.count_nonzero(is_static) > MIN_STATIC_FRACTION * np.count_nonzero(samples.is_valid))


def interpolate_ccm(sensor: Sensor, gains: Gains) -> Matrix:
    """Return the CCM for the illuminant that `gains` neutralize.

    The matrices of `sensor.ccm_by_preset` are interpolated linearly in warmth, and never extrapolated.
    """
    if not sensor.ccm_by_preset:
        return sensor.ccm
    warmth = illuminant.gains_to_chroma([gains, *(sensor.white_balance[name] for name in sensor.ccm_by_preset)])[:, 0]
    order = np.argsort(warmth[1:])
    weights = np.array([np.interp(warmth[0], warmth[1:][order], unit[order]) for unit in np.eye(len(order))])
    red, green, blue = (weights @ np.reshape(list(sensor.ccm_by_preset.values()), (-1, 9))).reshape(3, 3).tolist()
    return tuple(red), tuple(green), tuple(blue)
