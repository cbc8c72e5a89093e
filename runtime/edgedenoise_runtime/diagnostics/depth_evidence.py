"""Evidence that a frame has fewer bits than its sensor profile states."""

import numpy as np

from ..arrays import Array
from ..sensor import Sensor
from .measurements import BlockStatistics, compute_pixel_floors

# The usual 10-bit pedestal of 64, less a margin.
MIN_PEDESTAL = 48
PEDESTAL_AT_12_BITS = 256
# Frames with a lower peak are almost black at any depth.
MIN_PEAK = 400
# Under infrared light, the colour planes' means differ by less than this fraction.
INFRARED_COLOUR_SPREAD = 0.06


def get_filled_depth(peak: int) -> int | None:
    """Return the bit depth whose full scale `peak` is. Sensors that scale their output stop a few levels short."""
    bits = peak.bit_length()
    return bits if bits in (8, 10, 12, 14) and 2**bits - peak <= 8 else None


def has_clipped_highlights(sample: Array, peak: int) -> bool:
    """Return whether the histogram of `sample` has a spike at its `peak`."""
    peak_count, near_count = np.count_nonzero(sample == peak), np.count_nonzero(sample >= int(peak * 0.98))
    if peak_count < max(16, sample.size / 5000, near_count / 3):
        return False
    # A noiseless chart also has many equal values, but only a few distinct ones.
    return bool(np.count_nonzero(np.bincount(sample.ravel())) > 128)


def _select_blocks(blocks: BlockStatistics, low_quantile: float, high_quantile: float) -> BlockStatistics:
    """Return the blocks between two quantiles of brightness, and at least 4 blocks."""
    order = np.argsort(blocks.means.mean(axis=0))
    start = max(min(int(low_quantile * len(order)), len(order) - 4), 0)
    return blocks.select(order[start : max(int(high_quantile * len(order)), start + 4)])


def _estimate_level_and_variance(blocks: BlockStatistics) -> tuple[float, float]:
    """Texture only adds variance, so this uses the half of the blocks that has the least for its level."""
    levels, variances = blocks.means.mean(axis=0), np.square(blocks.sigmas).mean(axis=0)
    smoothest = np.argsort(variances / (levels + 1))[: (len(levels) + 1) // 2]
    return float(levels[smoothest].mean()), float(variances[smoothest].mean())


def _is_too_clean(blocks: BlockStatistics, sensor: Sensor, factor: float) -> bool:
    """Return whether `blocks` have less than `factor` times the noise variance of `sensor`'s lowest gain."""
    if sensor.noise is None:
        return False
    (level, variance), white_level = _estimate_level_and_variance(blocks), sensor.effective_white_level
    return bool(variance < factor * white_level**2 * sensor.noise.compute_variance(level / white_level, 0))


def _compute_spread(plane_levels: Array) -> float:
    return float(np.ptp(plane_levels) / max(plane_levels.max(), 1))


def _has_colour(blocks: BlockStatistics) -> bool:
    return _compute_spread(blocks.means.mean(axis=1)) > INFRARED_COLOUR_SPREAD


def _has_pedestal(sample: Array, blocks: BlockStatistics, sensor: Sensor) -> bool:
    """Light raises each colour by a different amount and brings shot noise. A pedestal does neither."""
    darkest = _select_blocks(blocks, 0, 0.03)
    block_floors, spread = darkest.means.mean(axis=1), _compute_spread(blocks.means.mean(axis=1))
    # Noise that is clipped at 0 also raises all means alike.
    if block_floors.min() < MIN_PEDESTAL or darkest.nonzero_fractions.mean() < 0.82:
        return False
    shadows = _select_blocks(blocks, 0, 0.1)
    shadow_level, shadow_variance = _estimate_level_and_variance(shadows)
    level, variance = _estimate_level_and_variance(_select_blocks(blocks, 0.6, 1))
    # Solve variance = k * level + k**2 for the levels per electron k, assuming one electron of read noise.
    electron_levels = ((level**2 + 4 * variance) ** 0.5 - level) / 2
    if _has_colour(blocks):
        for floors in (compute_pixel_floors(sample), block_floors):
            if floors.min() >= MIN_PEDESTAL and _compute_spread(floors) < min(0.15, 0.5 * spread):
                return True
        is_at_usual_pedestal = block_floors.min() > 0.8 * PEDESTAL_AT_12_BITS
        if electron_levels > 40 and is_at_usual_pedestal and _compute_spread(block_floors) < 0.75 * spread:
            return True
    lacks_shot_noise = shadow_variance < 0.6 * electron_levels * (shadow_level + electron_levels)
    # At a low gain, texture in the bright blocks would have the same effect.
    return lacks_shot_noise and (electron_levels > 100 or _is_too_clean(shadows, sensor, 0.7))


def _is_well_exposed_at_12_bits(blocks: BlockStatistics, peak: int) -> bool:
    """Infrared frames are exempt, because night scenes are often as dim as that."""
    level, variance = _estimate_level_and_variance(_select_blocks(blocks, 0.6, 1))
    peak_sigma = (variance * peak / max(level, 1)) ** 0.5
    scene_peak = max(float(blocks.means.max()), peak - 4 * peak_sigma)
    return peak >= 3072 and scene_peak >= 2200 and _has_colour(blocks)


def find_lower_depth_evidence(sample: Array, blocks: BlockStatistics, peak: int, sensor: Sensor) -> str | None:
    """Return why a frame whose `peak` fits in 12 bits is not a dim frame of `sensor`, or None if it may be one."""
    if np.median(blocks.sigmas) < 0.5:
        return None  # A synthetic pattern.
    if peak in (1023, 4095) or _is_well_exposed_at_12_bits(blocks, peak):
        return "it is well exposed at that depth"
    if _has_pedestal(sample, blocks, sensor):
        return "it has a pedestal"
    if peak >= MIN_PEAK and _is_too_clean(blocks, sensor, 0.2):
        return f"it has less noise than {sensor.name} has at {sensor.bits} bits"
    return None
