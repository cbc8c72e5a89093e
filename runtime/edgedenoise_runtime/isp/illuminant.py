"""Illuminant estimation on one frame: gray-world over the samples that are likely to be gray.

Colours are compared as chroma, the pair (warmth, tint) = (ln(r/b) / 2, ln(g/sqrt(rb))). A change of illuminant
translates the chroma of every surface, and real illuminants differ mostly in warmth. docs/white-balance.md describes
the method.
"""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array, Gains
from ..physics.colour import SATURATED

# Darker values have too few code values to give a chroma.
MIN_SIGNAL = 2e-4
MIN_VALID_FRACTION = 1 / 200
# Points of the R2 sequence whose indices differ by these offsets are 2% of the frame apart, in a row and in a column.
NEIGHBOUR_OFFSETS = (616, 1081)
BIN_SIZE, HISTOGRAM_MARGIN = 0.04, 0.64

# Daylight to illuminant A, on typical RGB sensors. It completes presets that span less than MIN_WARMTH_SPAN.
TYPICAL_WARMTH_RANGE, TYPICAL_TINT, TYPICAL_TINT_SPREAD = (-0.2, 0.5), 0.57, 0.1
MIN_WARMTH_SPAN = 0.3
# From direct sun to shade.
DAYLIGHT_WARMTH_SPAN = 0.2
# Light that is warmer than this beyond the presets, such as sodium light, is corrected only in part.
MAX_WARMTH_EXCESS = 0.25

# These constants are tuned for the least angular error on measured illuminants.
BRIGHTNESS_EXPONENT = 8
PIXEL_EXPONENT = 0.25
EDGE_EXPONENT = 2
EDGE_FLOOR = 0.07
EDGE_SIGMA = 0.05
MODE_SIGMA = 0.2
MODE_EXPONENT = 2
PRIOR_WARMTH_SCALE = 0.14
PRIOR_TINT_SCALE = 0.05
PRIOR_EXCESS_SCALE = 0.2
DAYLIGHT_WEIGHT = 40
DAYLIGHT_SIGMA = 0.04

# Each range is a linear ramp, so that the estimate is a continuous function of the frame.
# The spatial deviation of chroma, from a frame that one colour fills to a varied scene.
CHROMA_DEVIATION_RANGE = (0.05, 0.1)
# The distance from the presets at which a frame of one colour goes from being gray to keeping its colour.
UNIFORM_GRAY_DISTANCE_RANGE = (0.16, 0.22)
# The fraction of a varied scene that must be within MAX_GRAY_DISTANCE of the presets.
GRAY_FRACTION_RANGE, MAX_GRAY_DISTANCE = (0.005, 0.03), 0.4
# The fraction of a frame within the presets' range of warmth, whose TINT_QUANTILE then identifies the sensor.
IN_RANGE_FRACTION_RANGE, TINT_QUANTILE = (0.4, 0.6), 0.85
SHADOW_RATIO = 1 / 30
# The fraction of an infrared frame that is within INFRARED_RADIUS of equal channels.
INFRARED_FRACTION_RANGE, INFRARED_RADIUS = (0.6, 0.8), 0.25
LIT_SIGNAL = 0.02

# Maps log RGB to warmth, tint and log brightness.
_LOG_RGB_TO_CHROMA = np.array([[1 / 2, 0, -1 / 2], [-1 / 2, 1, -1 / 2], [1 / 3, 1 / 3, 1 / 3]], np.float32)


def gains_to_chroma(gains: ArrayLike) -> Array:
    """Return the chroma (..., 2) of the illuminants that `gains` (..., 3) neutralize."""
    return np.asarray(-np.log(gains) @ _LOG_RGB_TO_CHROMA[:2].T)


def chroma_to_gains(chroma: Array) -> Gains:
    """The smallest gain is 1, because a channel scaled down would tint saturated highlights."""
    warmth, tint = chroma.tolist()
    red, blue = math.exp(tint - warmth), math.exp(tint + warmth)
    smallest = min(red, 1.0, blue)
    return red / smallest, 1 / smallest, blue / smallest


def is_neutral(gains: Gains) -> bool:
    """Equal gains are a placeholder or an infrared preset, and say nothing about visible illuminants."""
    return max(gains) < 1.01 * min(gains)


@dataclass(frozen=True)
class Samples:
    """Planar `rgb` (3, count) and `chroma` (2, count). Clipped and black samples are invalid, with `brightness` 0."""

    rgb: Array
    chroma: Array
    brightness: Array
    is_valid: Array

    @classmethod
    def from_camera_rgb(cls, camera_rgb: Array) -> "Samples":
        rgb = np.ascontiguousarray(camera_rgb.T, np.float32)
        coordinates = _LOG_RGB_TO_CHROMA @ np.log(np.maximum(rgb, MIN_SIGNAL))
        is_valid = (rgb.min(axis=0) > MIN_SIGNAL) & (rgb.max(axis=0) < SATURATED)
        return cls(rgb, coordinates[:2], np.exp(coordinates[2]) * is_valid, is_valid)

    def compute_edges(self) -> "Samples":
        """Return the differences of valid neighbours. Those across a highlight or between grays are gray."""
        differences = [
            np.abs(self.rgb[:, offset:] - self.rgb[:, :-offset]) * (self.is_valid[offset:] & self.is_valid[:-offset])
            for offset in NEIGHBOUR_OFFSETS
        ]
        return Samples.from_camera_rgb(np.hstack(differences).T)

    def compute_chroma_moments(self) -> tuple[Array, float]:
        """Return the chroma's mean and deviation. Unlike a variance, a covariance of neighbours excludes noise."""
        weights, offset = self.is_valid / np.float32(np.count_nonzero(self.is_valid)), NEIGHBOUR_OFFSETS[0]
        mean = self.chroma @ weights
        centred = (self.chroma - mean[:, None]) * self.is_valid
        covariance = (centred[:, offset:] * centred[:, :-offset]).sum(axis=0) @ weights[offset:]
        return mean, math.sqrt(max(float(covariance), 0))


class IlluminantPrior:
    """How likely each bin of a chroma histogram is to hold the illuminant, given a profile's `presets`."""

    def __init__(self, presets: tuple[Gains, ...]) -> None:
        corners = _get_illuminant_corners(presets)
        self.default_chroma, self.min_chroma, self.max_chroma = corners[0], corners.min(axis=0), corners.max(axis=0)
        self._corners = corners
        self._origin = (self.min_chroma - HISTOGRAM_MARGIN).astype(np.float32)
        self._shape = np.ceil((np.ptp(corners, axis=0) + 2 * HISTOGRAM_MARGIN) / BIN_SIZE).astype(np.int32)
        centres = self._origin + BIN_SIZE * (np.indices(self._shape).reshape(2, -1).T + 0.5)
        # The tails are long, because the profile may be another sensor's. They are shorter towards orange and green,
        # where the nearest vivid colours are.
        scales = np.array([PRIOR_WARMTH_SCALE, PRIOR_TINT_SCALE])
        excess = (centres - self.max_chroma).clip(0)
        penalty = _compute_hull_distances(centres / scales, corners / scales) ** 1.5
        penalty += (excess.sum(axis=1) / PRIOR_EXCESS_SCALE) ** 2
        # Daylight is the most common illuminant. Its preset is the first one that is near the coolest.
        daylight = corners[np.argmax(corners[:, 0] < self.min_chroma[0] + DAYLIGHT_WARMTH_SPAN)]
        daylight_distances = np.linalg.norm(centres - daylight, axis=1) / DAYLIGHT_SIGMA
        self.weights = np.exp(-penalty) * (1 + DAYLIGHT_WEIGHT * np.exp(-(daylight_distances**2) / 2))
        self.can_be_gray = _compute_hull_distances(centres, corners) + excess[:, 1] < MAX_GRAY_DISTANCE

    def compute_distance(self, chroma: Array) -> float:
        """Return the distance from the presets. Excess warmth and tint count twice."""
        distance = _compute_hull_distances(chroma[None], self._corners)[0]
        return float(distance + (chroma - self.max_chroma).clip(0).sum())

    def get_bin_indices(self, chroma: Array) -> Array:
        """Chroma beyond the histogram goes to its border bins, whose weight is negligible."""
        positions = ((chroma - self._origin[:, None]) * (1 / BIN_SIZE)).astype(np.int32)
        warmth_bins, tint_bins = np.minimum(np.maximum(positions, 0), self._shape[:, None] - 1)
        return np.asarray(warmth_bins * self._shape[1] + tint_bins, np.intp)

    def compute_histogram(self, bin_indices: Array, weights: Array) -> Array:
        return np.bincount(bin_indices, weights, self.weights.size)

    def blur_histogram(self, histogram: Array, sigma: float) -> Array:
        """Return the blurred `histogram`. `sigma` is in units of chroma."""
        return cv2.GaussianBlur(histogram.reshape(self._shape), (0, 0), sigma / BIN_SIZE).ravel()


_get_prior = functools.lru_cache(maxsize=16)(IlluminantPrior)


def _get_illuminant_corners(presets: tuple[Gains, ...]) -> Array:
    """Return (count, 2) chromas whose convex hull holds the expected illuminants. The first is the default."""
    corners = gains_to_chroma(np.reshape([gains for gains in presets if not is_neutral(gains)], (-1, 3)))
    if len(corners) and np.ptp(corners[:, 0]) >= MIN_WARMTH_SPAN:
        return corners
    mean_tint = corners[:, 1].mean() if len(corners) else TYPICAL_TINT
    tints = mean_tint - TYPICAL_TINT_SPREAD, mean_tint + TYPICAL_TINT_SPREAD
    return np.array([*corners, *((warmth, tint) for warmth in TYPICAL_WARMTH_RANGE for tint in tints)])


def _compute_hull_distances(points: Array, corners: Array) -> Array:
    """Return the distance from each of `points` to the convex hull of `corners`, which is 0 inside it."""
    hull = cv2.convexHull(corners.astype(np.float32))
    return np.maximum([-cv2.pointPolygonTest(hull, point, True) for point in points.tolist()], 0)


def _estimate_sensor_offset(samples: Samples, prior: IlluminantPrior) -> Array:
    """Return the (2, 1) chroma that moves `samples` onto the presets, if nearly the whole frame has a lower tint.

    A scene is rarely all magenta, but a sensor with a weaker infrared filter than the profile's sees every scene so.
    """
    # Deep shadows are excluded, because noise and errors in the black level give them equal channels.
    is_lit = samples.brightness > SHADOW_RATIO * samples.brightness.max()
    warmth, tint = samples.chroma
    is_in_range = is_lit & (warmth > prior.min_chroma[0] - DAYLIGHT_WARMTH_SPAN) & (warmth < prior.max_chroma[0])
    tints, offset = tint[is_in_range], np.zeros((2, 1), np.float32)
    if weight := np.interp(len(tints) / np.count_nonzero(is_lit), IN_RANGE_FRACTION_RANGE, (0, 1)):
        rank = int(TINT_QUANTILE * len(tints))
        offset[1] = weight * max(prior.min_chroma[1] - np.partition(tints, rank)[rank], 0)
    return offset


def _compute_gray_confidence(samples: Samples, prior: IlluminantPrior, bin_indices: Array) -> float:
    """Return 1 if the frame can hold gray surfaces, down to 0 if colours that cannot be gray fill it."""
    mean, deviation = samples.compute_chroma_moments()
    is_varied = np.interp(deviation, CHROMA_DEVIATION_RANGE, (0, 1))
    is_mean_gray = np.interp(prior.compute_distance(mean), UNIFORM_GRAY_DISTANCE_RANGE, (1, 0))
    gray_fraction = prior.can_be_gray[bin_indices[samples.is_valid]].mean()
    return float(max(is_varied, is_mean_gray) * np.interp(gray_fraction, GRAY_FRACTION_RANGE, (0, 1)))


def _compute_infrared_confidence(samples: Samples, is_achromatic: Array) -> float:
    """Return 1 if the samples with nearly equal channels are most of the signal, and most of the lit area.

    Neither is sufficient: a magenta object can be most of the signal, and the noise of a night scene most of the area.
    """
    signal = samples.rgb.max(axis=0)
    signal *= signal < SATURATED
    fractions = (weights @ is_achromatic / weights.sum() for weights in (signal, np.minimum(signal, LIT_SIGNAL)))
    return float(np.interp(min(fractions), INFRARED_FRACTION_RANGE, (0, 1)))


def _average_gray_samples(samples: Samples, prior: IlluminantPrior, bin_indices: Array, offset: Array) -> Array:
    """Return the mean chroma of `samples`, weighted by the probability that each one's bin holds the illuminant."""
    peak_brightness = samples.brightness.max()
    sample_weights = (samples.brightness.astype(float) / peak_brightness) ** BRIGHTNESS_EXPONENT
    pixel_histogram = prior.compute_histogram(bin_indices, sample_weights)
    edges = samples.compute_edges()
    edge_histogram = prior.compute_histogram(prior.get_bin_indices(edges.chroma + offset), edges.brightness)
    edge_histogram = prior.blur_histogram(edge_histogram, EDGE_SIGMA)
    # With `peak_brightness` in the divisor, the noise of a frame without edges stays below EDGE_FLOOR.
    edge_evidence = edge_histogram / (edge_histogram.max() + peak_brightness) + EDGE_FLOOR
    # An exponent below 1 keeps a large uniform object from outweighing everything else.
    posterior = prior.weights * pixel_histogram**PIXEL_EXPONENT * edge_evidence**EDGE_EXPONENT
    # Of two distant modes, keep the stronger: their mean would suit neither.
    posterior *= prior.blur_histogram(posterior / posterior.max(), MODE_SIGMA) ** MODE_EXPONENT
    # The mean is over samples and not bin centres, so BIN_SIZE does not limit its precision.
    weights = sample_weights * (posterior / np.maximum(pixel_histogram, 1e-30))[bin_indices]
    return np.asarray(samples.chroma @ weights / weights.sum())


def estimate_illuminant(samples: Samples, presets: Iterable[Gains], fallback: Array | None = None) -> Array | None:
    """Return the illuminant's chroma, or None if nearly all `samples` are clipped or black.

    If no surface can be gray under an illuminant near `presets`, return `fallback`, which defaults to the first preset.
    """
    if np.count_nonzero(samples.is_valid) < MIN_VALID_FRACTION * samples.is_valid.size:
        return None
    prior = _get_prior(tuple(map(tuple, presets)))
    offset = _estimate_sensor_offset(samples, prior)
    bin_indices = prior.get_bin_indices(samples.chroma + offset)
    estimate = prior.default_chroma if fallback is None else fallback
    if confidence := _compute_gray_confidence(samples, prior, bin_indices):
        gray = _average_gray_samples(samples, prior, bin_indices, offset)
        gray[0] = min(gray[0], prior.max_chroma[0] + MAX_WARMTH_EXCESS)
        estimate = estimate + confidence * (gray - estimate)
    is_achromatic = samples.is_valid & (np.square(samples.chroma).sum(axis=0) < INFRARED_RADIUS**2)
    if confidence := _compute_infrared_confidence(samples, is_achromatic):
        estimate = estimate + confidence * (gains_to_chroma(1 / (samples.rgb @ is_achromatic)) - estimate)
    return estimate
