"""The validation stage of a stream."""

from typing import NamedTuple

from ..arrays import Array
from ..frames.frame import Frame, RawFrame, align_samples, clamp_samples, create_range_error, unpack_words
from ..sensor import Sensor
from . import measurements, plausibility

# After this many frames of noise or flat colour, the stream counts as running, and no heuristic may stop it.
MAX_FEATURELESS_FRAMES = 150
# A larger fraction of out-of-range samples is a wrong format, not bit errors.
MAX_OUT_OF_RANGE_FRACTION = 0.05


class ValidatedFrame(NamedTuple):
    """`pixels` is contiguous, LSB-aligned and within the bit depth; `out_of_range_count` samples were not."""

    pixels: Array
    sensor: Sensor
    out_of_range_count: int


class FrameValidator:
    """Validates the frames of one stream.

    Out-of-range samples are an error in the first frame, and are clamped in later ones. The plausibility checks run on
    the first frame, on the first that is not constant, and on the first that shows a scene. A change of sensor or frame
    size starts over. A rejected frame leaves the state unchanged.
    """

    def __init__(self) -> None:
        self._format: tuple[Sensor, tuple[int, ...]] | None = None
        self._featureless_count = 0
        self._is_running = False

    def validate(self, raw: Frame, sensor: Sensor, is_depth_stated: bool = True) -> ValidatedFrame:
        """`sensor` and `is_depth_stated` describe `raw`, unless it is a `RawFrame`, which has its own."""
        if isinstance(raw, RawFrame):
            sensor, is_depth_stated = raw.sensor, raw.is_depth_stated
        words = unpack_words(raw, sensor)
        samples = align_samples(words, sensor)
        pixels, out_of_range_count, invalid_count = clamp_samples(samples, sensor)
        is_first = self._format != (sensor, pixels.shape)
        if sensor.plausibility_checks and (is_first or not self._is_running):
            featureless_count = 0 if is_first else self._featureless_count
            has_structure = measurements.has_structure(samples)
            is_constant = not has_structure and samples[::7].min() == samples[::7].max()
            if is_first or has_structure or not (is_constant or featureless_count):
                plausibility.check_word_format(words, sensor)
                if (
                    invalid_count > (0 if is_first else MAX_OUT_OF_RANGE_FRACTION * pixels.size)
                    and not featureless_count
                ):
                    raise create_range_error(samples, sensor)
                plausibility.check_plausibility(pixels, sensor, is_depth_stated)
            self._format, self._featureless_count = (sensor, pixels.shape), featureless_count + (not is_constant)
            self._is_running = has_structure or self._featureless_count >= MAX_FEATURELESS_FRAMES
        return ValidatedFrame(pixels, sensor, out_of_range_count)
