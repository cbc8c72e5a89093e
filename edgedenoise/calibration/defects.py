"""The static defect map, from lens-cap frames."""

from collections.abc import Sequence

import cv2
import numpy as np

from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.errors import Error
from edgedenoise_runtime.physics import bayer
from edgedenoise_runtime.sensor import MAX_DEFECT_COUNT, Sensor

from .captures import check_same_shape, reject_capture
from .darks import DarkMeasurement

# A defect differs from black by both of these: noise sigmas, and a fraction of the white level.
MIN_DEFECT_SIGMAS, MIN_DEFECT_SIGNAL = 6, 0.005
MAX_DEFECT_FRACTION = 0.02
# A solid square of this size is a light leak, and not a cluster of defects.
LIGHT_LEAK_SIZE = 17


def _compute_defect_mask(dark: DarkMeasurement, sensor: Sensor) -> Array:
    """Mark the pixels that are too bright, or too dark, in every frame of the capture."""
    mask = np.zeros(dark.pixel_minima.shape, np.uint8)
    thresholds = np.maximum(MIN_DEFECT_SIGMAS * dark.sigmas, MIN_DEFECT_SIGNAL * sensor.effective_white_level)
    planes = (bayer.split_planes(array) for array in (mask, dark.pixel_minima, dark.pixel_maxima))
    for plane, minima, maxima, mean, threshold in zip(*planes, dark.means, thresholds, strict=True):
        plane[...] = (minima > mean + threshold) | (maxima < mean - threshold)
    has_leak = cv2.erode(mask, np.ones((LIGHT_LEAK_SIZE,) * 2, np.uint8), borderValue=(0,)).any()
    if has_leak or mask.mean() > MAX_DEFECT_FRACTION:
        reject_capture(sensor, f"{dark} is not dark: {mask.mean():.2%} of its pixels are far from black; cap the lens")
    return mask


def find_defects(darks: Sequence[DarkMeasurement], sensor: Sensor) -> list[list[int]]:
    """Return the [x, y] of each pixel that is defective at any of the gains of `darks`, row by row."""
    check_same_shape([(str(dark), dark.pixel_minima.shape) for dark in darks])
    positions = np.argwhere(np.any([_compute_defect_mask(dark, sensor) for dark in darks], axis=0))
    if len(positions) > MAX_DEFECT_COUNT:
        raise Error(
            f"the dark frames have {len(positions)} defects, and a profile holds at most {MAX_DEFECT_COUNT}; "
            "shorten the exposure, capture several frames at each gain, or add --no-defect-map"
        )
    return [[x, y] for y, x in positions.tolist()]
