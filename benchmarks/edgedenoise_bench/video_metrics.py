"""PSNR, the PSNR of moving regions, and flicker, accumulated one frame at a time."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.metrics import compute_psnr

MOTION_FRAME_COUNT = 4
MOTION_THRESHOLD_CODES = 8


@dataclass(frozen=True)
class VideoScore:
    """`flicker` is in 8-bit sRGB code values. A field is None if the clip has no moving, or no static, pixels."""

    psnr_db: float
    motion_psnr_db: float | None
    flicker: float | None


def average_scores(scores: Sequence[VideoScore]) -> VideoScore:
    """Average each field over the `scores` that have it."""

    def average_defined(values: Iterable[float | None]) -> float | None:
        defined = [value for value in values if value is not None]
        return statistics.fmean(defined) if defined else None

    return VideoScore(
        statistics.fmean(score.psnr_db for score in scores),
        average_defined(score.motion_psnr_db for score in scores),
        average_defined(score.flicker for score in scores),
    )


def compute_motion_masks(images: Sequence[Array], first_index: int) -> list[Array]:
    """Return a (height, width) boolean mask for each of the integer sRGB `images` from `first_index`, at least 1.

    It is true near pixels that changed within the last MOTION_FRAME_COUNT frames, where ghosts and trails appear.
    """
    smoothed = [cv2.convertScaleAbs(cv2.blur(image, (3, 3)), alpha=255 / np.iinfo(image.dtype).max) for image in images]
    masks = []
    for index in range(first_index, len(images)):
        previous_images = smoothed[max(index - MOTION_FRAME_COUNT, 0) : index]
        change = np.max([cv2.absdiff(previous, smoothed[index]) for previous in previous_images], axis=0)
        has_changed = (change > MOTION_THRESHOLD_CODES).any(axis=2).astype(np.uint8)
        masks.append(cv2.dilate(has_changed, np.ones((5, 5))) > 0)
    return masks


class _MeanSquare:
    """The running mean square of (height, width, 3) arrays."""

    def __init__(self) -> None:
        self._total, self._count = 0.0, 0

    def add(self, values: Array, mask: Array | None = None) -> None:
        self._total += cv2.norm(values, cv2.NORM_L2SQR, mask=None if mask is None else mask.view(np.uint8))
        self._count += values.size if mask is None else 3 * int(np.count_nonzero(mask))

    def get_rms(self) -> float | None:
        return (self._total / self._count) ** 0.5 if self._count else None

    def get_psnr_db(self) -> float | None:
        rms = self.get_rms()
        return None if rms is None else compute_psnr(np.array(rms / 255), 0)


class VideoScorer:
    """Accumulates the error of one method over consecutive frames."""

    def __init__(self) -> None:
        self._error, self._motion_error, self._static_change = _MeanSquare(), _MeanSquare(), _MeanSquare()
        self._previous: tuple[Array, Array] | None = None

    def add_frame(self, image: Array, target: Array, motion_mask: Array) -> None:
        """`image` and `target` are (height, width, 3) sRGB in 0..255, and `target` is float32."""
        error = image - target
        self._error.add(error)
        self._motion_error.add(error, motion_mask)
        if self._previous:
            previous_error, previous_mask = self._previous
            self._static_change.add(error - previous_error, ~(motion_mask | previous_mask))
        self._previous = error, motion_mask

    def get_score(self) -> VideoScore:
        psnr_db = self._error.get_psnr_db()
        assert psnr_db is not None, "add_frame was never called"
        return VideoScore(psnr_db, self._motion_error.get_psnr_db(), self._static_change.get_rms())
