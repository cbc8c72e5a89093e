"""Estimates the bit depth, alignment, black level and clipping level of a frame."""

from typing import Any

import numpy as np

from ..arrays import Array
from ..isp import highlights
from ..isp.raw_sample import RawSample
from ..sensor import Sensor
from . import coding_cost, measurements

# Pedestals that sensors use, as fractions of full scale.
USUAL_PEDESTAL = 64 / 1024
KNOWN_PEDESTALS = (0, 16 / 1024, 32 / 1024, 42 / 1024, 50 / 1024, 60 / 1024, USUAL_PEDESTAL)


def _has_replicated_bits(words: Array, bits: int, word_bits: int) -> bool:
    """Return whether the bits below each sample repeat its MSBs, as Jetson's VI writes them."""
    low_bits = words & 2 ** (word_bits - bits) - 1
    return bool(low_bits.any() and np.mean(low_bits == words >> bits) > 0.999 and len(np.unique(words)) > 8)


def detect_depth(words: Array) -> dict[str, Any]:
    """Return the `bits` and `alignment` of unpacked `words`."""
    if words.itemsize == 1:
        return {"bits": 8}
    peak = int(words[2:-2].max() if len(words) >= 16 else words.max())
    sample = measurements.subsample_rows(words)
    for alignment, word_bits in (("high", 16), ("high14", 14)):
        for bits in range(10, word_bits, 2):
            if peak >> word_bits == 0 and _has_replicated_bits(sample, bits, word_bits):
                return {"bits": bits, "alignment": alignment}
    unused_bits = coding_cost.count_unused_low_bits(sample) // 2 * 2
    if peak.bit_length() in (13, 14) and (unused_bits == 2 or (unused_bits == 4 and peak == 1023 << 4)):
        return {"bits": 14 - unused_bits, "alignment": "high14"}
    if 0 < unused_bits <= 8 and (peak >> 14 or unused_bits >= 4):
        return {"bits": 16 - unused_bits, "alignment": "high"}
    return {"bits": 8 if peak == 255 else max(10, (peak.bit_length() + 1) // 2 * 2)}


def estimate_black_level(sample: Array, blocks: measurements.BlockStatistics, bits: int) -> float:
    """Estimate the pedestal from the darkest blocks, which bound it from above."""
    means = blocks.means[:, blocks.nonzero_fractions.min(axis=0) > 0]
    if means.size < blocks.means.size * 0.95:
        return 0
    darkest = means[:, np.argsort(means.mean(axis=0))[: max(means.shape[1] // 200, 3)]].mean(axis=1)
    shadow_sigma = np.percentile(blocks.sigmas, 10)
    pixel_floors = measurements.compute_pixel_floors(sample) + 2.6 * shadow_sigma
    darkest = pixel_floors if pixel_floors.mean() + shadow_sigma < darkest.mean() else darkest
    upper_bound = min(float(darkest.min()), float(np.percentile(means.min(axis=0), 0.2) + blocks.sigmas.mean() / 4))
    # Light raises the colours by different amounts, so their spread shrinks to 0 at the black level.
    shadows = means[:, means.mean(axis=0) <= np.median(means.mean(axis=0))].mean(axis=1)
    spread_slope = (np.ptp(shadows) - np.ptp(darkest)) / max(shadows.min() - darkest.min(), 1e-3)
    estimate = darkest.min() - np.ptp(darkest) / np.clip(spread_slope, 0.5, 1.5)
    full_scale = 2**bits
    if estimate > 1.5 * USUAL_PEDESTAL * full_scale and np.ptp(darkest) < 0.02 * darkest.min() < 0.2 * np.ptp(shadows):
        return round(upper_bound)
    candidates = [fraction * full_scale for fraction in KNOWN_PEDESTALS if fraction * full_scale <= 1.03 * upper_bound]
    if len(candidates) == len(KNOWN_PEDESTALS) and estimate > 0.5 * candidates[-1]:
        return candidates[-1]
    return min(candidates, key=lambda candidate: abs(candidate - estimate))


def has_deeper_pedestal(sample: Array, blocks: measurements.BlockStatistics, bits: int) -> bool:
    """Return whether a frame whose values fit in `bits` is a dim one with the usual pedestal of 2 more bits."""
    pedestal = USUAL_PEDESTAL * 2 ** (bits + 2)
    is_near = blocks.means.min() < 1.2 * pedestal and blocks.means.max() < 0.95 * 2**bits
    return bool(bits in (10, 12) and is_near and estimate_black_level(sample, blocks, bits + 2) == pedestal)


def find_clipping_level(pixels: Array, sensor: Sensor) -> int | None:
    """Return the level at which the highlights of `pixels` clip, or None if nothing is saturated."""
    sample = RawSample(pixels, sensor)
    level = highlights.measure_peak_level(sample)
    is_full_scale = level >= sensor.effective_white_level
    return level if is_full_scale or highlights.is_clipped_at(sample, level) else None
