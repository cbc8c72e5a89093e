"""Classifies the periodic pattern of a frame: a Bayer CFA, no CFA, a 4x4 CFA, or the residue of an unknown packing."""

import numpy as np

from ..arrays import Array
from . import measurements


def has_unknown_packing(sample: Array) -> bool:
    """Return whether the noise of `sample` depends on the column in a way that no CFA explains."""
    bands = sample.reshape(-1, measurements.BAND_ROWS, sample.shape[1]).astype(np.float32)
    column_roughness = np.abs(bands[:, 4:] - bands[:, :-4]).mean(axis=(0, 1)) + 0.5
    for period, max_ratio in ((2, 3), (3, 1.5), (4, 3), (5, 1.5), (7, 1.5), (8, 3)):
        lanes = [np.median(column_roughness[lane::period]) for lane in range(period)]
        if max(lanes) > max_ratio * min(lanes) and len(column_roughness) >= 16 * period:
            return True
    return False


def has_4x4_pattern(sample: Array, black_level: float) -> bool:
    """Return whether pixels of one Bayer phase have different colours, as in a quad-Bayer or RGB-IR sensor."""
    values = sample[:, : sample.shape[1] // 4 * 4].astype(np.float32)
    phases = values.reshape(-1, 4, values.shape[1] // 4, 4).transpose(1, 3, 0, 2).reshape(2, 2, 2, 2, -1)
    means = phases.mean(axis=-1)
    chance_difference = 8 * float(values.std()) / phases.shape[-1] ** 0.5
    return bool(np.ptp(means, axis=(0, 2)).max() > max(0.1 * (means.mean() - black_level), chance_difference))


def is_monochrome(blocks: measurements.BlockStatistics, black_level: float) -> bool:
    """Return whether the four planes have the same response. A Bayer CFA differs by more, even under infrared light."""
    zones = measurements.compute_zone_means(blocks) - black_level
    chance_difference = 3 * float(blocks.sigmas.mean()) / (64 * blocks.means.shape[1]) ** 0.5
    is_uniform = np.ptp(zones.mean(axis=1)) + chance_difference < 0.02 * zones.mean()
    return bool(is_uniform and np.ptp(zones, axis=0).mean() < 0.05 * zones.mean())
