"""Full-well capacity and PRNU, from frames of an evenly lit surface."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, optimize

from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.diagnostics.measurements import compute_diagonal_detail, estimate_noise_sigma
from edgedenoise_runtime.errors import Error
from edgedenoise_runtime.physics import bayer
from edgedenoise_runtime.physics.noise import Noise
from edgedenoise_runtime.sensor import Sensor

from .captures import Capture, compute_zone_means, reject_capture

BLOCK_SIZE = 16
MIN_ZONE_SIZE = 4
OUTLIER_SIGMAS = 6
MEDIAN_SQUARED_GAUSSIAN = 0.455
MIN_SIGNAL = 0.005
MIN_EXPOSURE_RATIO = 1.5
# The fourth difference cancels lens shading and gradients. Its weights have unit norm, so it preserves noise.
FOURTH_DIFFERENCE = np.array([1, -4, 6, -4, 1]) / 70**0.5
# The texture of a flat frame, beyond its noise and relative to its signal, at this percentile of the zones.
MAX_TEXTURE, TEXTURE_PERCENTILE = 0.01, 80
# The ratio of a frame's variance to the fitted model's, beyond its sampling error.
MAX_MODEL_MISMATCH = 1.2
MAX_PRNU = 0.1


class UnmeasurableError(Error):
    """The flat frames are valid, but do not determine one of the two fits that use them."""


@dataclass(frozen=True)
class FlatMeasurement:
    """One frame's measurements, in fractions of full scale.

    `signals` and `variances` are those of its unclipped blocks. `zone_signals` is (rows, columns, 4).
    """

    capture: Capture
    label: str
    shape: tuple[int, ...]
    signals: Array
    variances: Array
    zone_signals: Array
    noise_sigma: float


def _measure_blocks(plane: Array, position: int, sensor: Sensor) -> Array:
    """Return the (2, count) signal and variance of the blocks that are unclipped and have no outlier."""
    cropped = plane[: len(plane) // BLOCK_SIZE * BLOCK_SIZE, : plane.shape[1] // BLOCK_SIZE * BLOCK_SIZE]
    levels = bayer.space_to_depth(cropped[None, ..., None], BLOCK_SIZE).reshape(-1, BLOCK_SIZE, BLOCK_SIZE)
    blocks = sensor.normalize(levels, position)
    squares = compute_diagonal_detail(blocks).reshape(len(blocks), -1) ** 2
    signal, variance = blocks.mean((1, 2)), squares.mean(1)
    robust_variance = np.median(squares, axis=1) / MEDIAN_SQUARED_GAUSSIAN
    code_value = 1 / (sensor.effective_white_level - sensor.black_levels[position])
    margin, min_signal = 3 * np.sqrt(np.median(variance)), -sensor.black_levels[position] * code_value
    is_unclipped = (signal + margin < 1) & (signal - margin > min_signal) & (signal > MIN_SIGNAL)
    is_usable = is_unclipped & (squares.max(1) < OUTLIER_SIGMAS**2 * robust_variance)
    return np.array([signal, variance - code_value**2 / 12])[:, is_usable]


def _compute_texture(flat: FlatMeasurement, code_value: float) -> float:
    """Return the relative amplitude of detail that is neither noise nor shading. A scene has much, a flat none."""
    zones, margin = flat.zone_signals.mean(axis=2), len(FOURTH_DIFFERENCE) // 2
    detail = np.hypot(*(ndimage.correlate1d(zones, FOURTH_DIFFERENCE, axis) for axis in (0, 1)))
    samples_per_zone = flat.shape[0] * flat.shape[1] / zones.size
    noise_level = 4 * flat.noise_sigma / samples_per_zone**0.5 + code_value / 2
    is_lit = np.pad(zones[margin:-margin, margin:-margin] > max(MIN_SIGNAL, zones.max() / 10), margin)
    if is_lit.shape != zones.shape or not is_lit.any():
        return 0.0
    return float(np.percentile((detail[is_lit] - noise_level) / zones[is_lit], TEXTURE_PERCENTILE))


def measure_flats(capture: Capture, sensor: Sensor) -> Iterator[FlatMeasurement]:
    """Measure each frame. The variance is spatial, so it includes PRNU, and flicker between frames has no effect."""
    black_levels = np.array(sensor.black_levels)
    full_scales, has_signal = sensor.effective_white_level - black_levels, False
    for label, mosaic in capture.read_frames(sensor):
        planes = bayer.split_planes(mosaic[: len(mosaic) // 2 * 2, : mosaic.shape[1] // 2 * 2])
        signals, variances = np.hstack([_measure_blocks(plane, index, sensor) for index, plane in enumerate(planes)])
        zone_signals = (compute_zone_means(mosaic, sensor, MIN_ZONE_SIZE) - black_levels) / full_scales
        noise_sigma = estimate_noise_sigma(mosaic) / full_scales.mean()
        flat = FlatMeasurement(capture, label, mosaic.shape, signals, variances, zone_signals, noise_sigma)
        if (texture := _compute_texture(flat, 1 / full_scales.mean())) > MAX_TEXTURE:
            reject_capture(
                sensor,
                f"{label} is not flat: it has detail of {texture:.1%} of its signal, and the limit is "
                f"{MAX_TEXTURE:.0%}; capture a blank surface, out of focus",
            )
        has_signal |= bool(((zone_signals > MIN_SIGNAL) & (zone_signals < 0.99)).any())
        yield flat
    if not has_signal:
        raise Error(f"{capture.path} is saturated or black throughout; expose flat frames to 5% to 80% of white")


def _check_shot_noise(flats: Sequence[FlatMeasurement], sensor: Sensor, noise: Noise) -> None:
    """Reject frames whose variance differs from the fitted `noise`, as it does at a gain other than the stated one."""
    ratios = []
    for flat in flats:
        expected = noise.compute_variance_at(flat.signals, flat.capture.analog_gain, flat.capture.digital_gain)
        ratios.append(float(np.mean(flat.variances / expected)))
    # A block's variance is the mean of (BLOCK_SIZE / 2) ** 2 squared Gaussians.
    sampling_errors = np.sqrt([8 / BLOCK_SIZE**2 / flat.signals.size for flat in flats])
    mismatches = np.abs(np.log(np.maximum(ratios, 1e-3))) - 4 * sampling_errors
    if mismatches.max() > np.log(MAX_MODEL_MISMATCH):
        listing = " and ".join(
            f"{ratios[index]:.2f} for {flats[index].label} ({flats[index].capture.gain_label})"
            for index in dict.fromkeys([int(np.argmax(ratios)), int(np.argmin(ratios))])
        )
        reject_capture(
            sensor,
            f"no shot noise model fits the flat frames: measured over fitted variance is {listing}; "
            "check the gain of each frame, the black level, and that --dark measured the read noise",
        )


def fit_shot_noise(flats: Sequence[FlatMeasurement], sensor: Sensor, noise: Noise) -> Noise:
    """Return `noise` with fitted `nsat` and `prnu`."""
    paths = ", ".join(dict.fromkeys(str(flat.capture.path) for flat in flats))
    flats = [flat for flat in flats if flat.signals.size]
    if not flats:
        raise UnmeasurableError(f"{paths} has no region that is both noisy and unclipped")
    signal, variance = np.hstack([(flat.signals, flat.variances) for flat in flats])
    gain_pairs = [(flat.capture.analog_gain, flat.capture.digital_gain) for flat in flats]
    block_counts = [flat.signals.size for flat in flats]
    gain = np.repeat(np.prod(gain_pairs, axis=1), block_counts)
    read_variance = np.repeat([noise.compute_terms(*pair)[1] ** 2 for pair in gain_pairs], block_counts)
    low, high = np.percentile(signal / gain, [2, 98])
    if high < MIN_EXPOSURE_RATIO * low:
        raise UnmeasurableError(f"all frames of {paths} are about equally bright; capture several exposures")
    terms, expected = np.column_stack([gain * signal, signal**2]), gain * signal
    # The error of a variance is proportional to it, so reweight iteratively by the model's value.
    for _ in range(3):
        coefficients = optimize.nnls(terms / expected[:, None], (variance - read_variance) / expected)[0]
        expected = terms @ coefficients + read_variance
    if coefficients[0] <= 0 or coefficients[1] > MAX_PRNU**2:
        raise Error(f"the noise of {paths} is not shot noise; check the gains, and disable the sensor's denoising")
    fitted = dataclasses.replace(noise, nsat=float(1 / coefficients[0]), prnu=float(np.sqrt(coefficients[1])))
    _check_shot_noise(flats, sensor, fitted)
    return fitted
