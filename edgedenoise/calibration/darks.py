"""Black level and read noise, from lens-cap frames (thesis §3.3.2.3)."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.diagnostics.measurements import estimate_noise_sigma
from edgedenoise_runtime.errors import Error
from edgedenoise_runtime.physics import bayer
from edgedenoise_runtime.physics.noise import Noise
from edgedenoise_runtime.sensor import Sensor

from .captures import Capture, compute_zone_means, reject_capture

HOT_PIXEL_FRACTION = 0.01
MIN_ZONE_SIZE = 16
# As fractions of the white level: the largest pedestal, and its largest difference between colours or gains.
MAX_BLACK_LEVEL, BLACK_LEVEL_TOLERANCE = 0.3, 0.01
# The zone means of a dark frame may span this many noise sigmas, code values, or this fraction of the white level.
MAX_ZONE_RANGE, MIN_VISIBLE_RANGE = 1.5, 0.001
# Ratios of read noise: of a lower gain to a higher one, and of a capture to the fitted model.
MAX_NOISE_INVERSION, MAX_MODEL_MISMATCH = 1.1, 1.25


@dataclass(frozen=True)
class DarkMeasurement:
    """One capture's `means` and `sigmas` at each position of the pattern, and each pixel's extremes, in levels."""

    capture: Capture
    means: Array
    sigmas: Array
    pixel_minima: Array
    pixel_maxima: Array

    def compute_read_noise(self, sensor: Sensor) -> float:
        """Return the standard deviation as a fraction of full scale, before the digital gain."""
        fractions = self.sigmas / (sensor.effective_white_level - np.array(sensor.black_levels))
        return float(np.sqrt(np.mean(fractions**2))) / self.capture.digital_gain

    def __str__(self) -> str:
        return f"{self.capture.path} ({self.capture.gain_label})"


def fit_censored_gaussian(counts: Array) -> tuple[float, float]:
    """Return the maximum-likelihood mean and standard deviation of the histogram `counts`.

    The lowest bin includes all levels below it, and the top HOT_PIXEL_FRACTION is one bin, so neither clipping at 0
    nor hot pixels bias the fit.
    """
    levels = np.flatnonzero(counts)
    step = int(np.gcd.reduce(np.diff(levels))) if len(levels) > 1 else 1
    cumulative = np.cumsum(counts) / counts.sum()
    low, median, upper, high = np.searchsorted(cumulative, [HOT_PIXEL_FRACTION / 10, 0.5, 0.84, 1 - HOT_PIXEL_FRACTION])
    edges = np.arange(low, high + 1, step) + step / 2
    if len(edges) < 2:
        return float(median), 0.0
    bin_fractions = np.diff(cumulative[edges.astype(int).clip(max=len(cumulative) - 1)], prepend=0, append=1)
    initial_sigma = max(float(upper - median), step / 2)

    def compute_negative_log_likelihood(parameters: Array) -> float:
        mean, sigma = median + parameters[0] * initial_sigma, initial_sigma * np.exp(parameters[1])
        probabilities = np.diff(special.ndtr((edges - mean) / sigma), prepend=0, append=1)
        return float(-bin_fractions @ np.log(probabilities + 1e-12))

    options = {"initial_simplex": [[0, 0], [-0.5, 0], [0, 0.5]], "xatol": 1e-5, "fatol": 1e-10}
    shift, log_scale = optimize.minimize(
        compute_negative_log_likelihood, [0, 0], method="Nelder-Mead", options=options
    ).x
    return float(median + shift * initial_sigma), float(initial_sigma * np.exp(log_scale))


def _check_frame_is_dark(label: str, mosaic: Array, sensor: Sensor, first_level: float | None) -> float:
    """Reject a frame that shows a scene, or whose level differs from the capture's `first_level`. Return its level."""
    zone_means, white_level = compute_zone_means(mosaic, sensor, MIN_ZONE_SIZE), sensor.effective_white_level
    low, levels, high = np.percentile(zone_means, [2, 50, 98], axis=(0, 1))
    sigma, level = estimate_noise_sigma(mosaic), float(levels.mean())
    tolerance = max(sigma, BLACK_LEVEL_TOLERANCE * white_level)
    if levels.max() > MAX_BLACK_LEVEL * white_level or np.ptp(levels) > tolerance:
        evidence = f"its colours have the levels {levels.round().tolist()}"
    elif (high - low).max() > max(MAX_ZONE_RANGE * max(sigma, 1), MIN_VISIBLE_RANGE * white_level):
        evidence = (
            f"its regions have levels from {low.min():.0f} to {high.max():.0f}, with a noise sigma of {sigma:.2g}"
        )
    elif first_level is not None and abs(level - first_level) > tolerance:
        evidence = f"its level is {level:.0f}, but the first frame's is {first_level:.0f}"
    else:
        return level
    reject_capture(sensor, f"{label} is not dark: {evidence}; cap the lens")
    return level


def measure_dark(capture: Capture, sensor: Sensor) -> DarkMeasurement:
    counts = np.zeros((4, 2**16), np.int64)
    first_level, extremes = None, None
    for label, mosaic in capture.read_frames(sensor):
        level = _check_frame_is_dark(label, mosaic, sensor, first_level)
        counts += [np.bincount(plane.ravel(), minlength=2**16) for plane in bayer.split_planes(mosaic)]
        if extremes is None:
            first_level, extremes = level, (mosaic.copy(), mosaic.copy())
        extremes = np.minimum(extremes[0], mosaic), np.maximum(extremes[1], mosaic)
    assert extremes is not None
    means, sigmas = np.array([fit_censored_gaussian(histogram) for histogram in counts]).T
    if not sigmas.all():
        raise Error(f"{capture.path} shows no noise: nearly all its pixels are equal; raise the gain or the bit depth")
    return DarkMeasurement(capture, means, sigmas, *extremes)


def fit_black_level(darks: Sequence[DarkMeasurement], sensor: Sensor) -> list[float]:
    """Return the level at each position of the pattern, weighting the captures by inverse variance."""
    lowest = min(darks, key=lambda dark: dark.means.mean())
    for dark in darks:
        tolerance = max(dark.sigmas.max(), lowest.sigmas.max(), BLACK_LEVEL_TOLERANCE * sensor.effective_white_level)
        if dark.means.mean() - lowest.means.mean() > tolerance:
            reject_capture(
                sensor,
                f"{dark} is not dark: its level is {dark.means.mean():.0f}, but that of {lowest} is "
                f"{lowest.means.mean():.0f}; cap the lens, and use one black level setting",
            )
    means, sigmas = np.array([(dark.means, dark.sigmas) for dark in darks]).swapaxes(0, 1)
    return [round(max(float(level), 0), 2) for level in np.average(means, 0, sigmas**-2.0)]


def _check_read_noise(darks: Sequence[DarkMeasurement], sensor: Sensor, noise: Noise) -> None:
    """Reject captures whose noise falls as the gain rises, or differs from the fitted `noise`."""
    remedy = "check the gain before each ="
    for lower, higher in itertools.combinations(sorted(darks, key=lambda dark: dark.capture.analog_gain), 2):
        ratio = lower.compute_read_noise(sensor) / higher.compute_read_noise(sensor)
        if ratio > MAX_NOISE_INVERSION and lower.capture.analog_gain < higher.capture.analog_gain:
            reject_capture(sensor, f"{lower} has {ratio:.2f} times the read noise of {higher}; {remedy}")
    ratios = [dark.compute_read_noise(sensor) / noise.compute_terms(dark.capture.analog_gain, 1)[1] for dark in darks]
    if np.abs(np.log(ratios)).max() > np.log(MAX_MODEL_MISMATCH):
        listing = ", ".join(f"{ratio:.2f} for {dark}" for dark, ratio in zip(darks, ratios, strict=True))
        reject_capture(sensor, f"no read noise model fits the dark frames: measured over fitted is {listing}; {remedy}")


def fit_read_noise(darks: Sequence[DarkMeasurement], sensor: Sensor, noise: Noise) -> Noise:
    """Return `noise` with fitted `ct1n` and `ct2n`. One analog gain cannot separate them, so then both are scaled."""
    analog_gains = np.array([dark.capture.analog_gain for dark in darks])
    variances = np.array([dark.compute_read_noise(sensor) for dark in darks]) ** 2
    if len(set(analog_gains)) == 1:
        scale = float(np.sqrt(variances.mean())) / noise.compute_terms(analog_gains[0], 1)[1]
        ct1n, ct2n = noise.ct1n * scale, noise.ct2n * scale
    else:
        terms = np.column_stack([analog_gains**2, np.ones_like(analog_gains)]) / variances[:, None]
        ct1n, ct2n = np.sqrt(optimize.nnls(terms, np.ones_like(analog_gains))[0]).tolist()
    fitted = dataclasses.replace(noise, ct1n=ct1n, ct2n=ct2n)
    _check_read_noise(darks, sensor, fitted)
    return fitted
