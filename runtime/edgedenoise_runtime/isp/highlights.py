"""Neutral highlights for a sensor that saturates below its stated white level."""

import numpy as np

from .raw_sample import RawSample

# All are fractions of full scale. A sensor that clips above MAX_SATURATION does not tint its highlights visibly.
MIN_SATURATION, MAX_SATURATION = 0.5, 0.985
# The spread of clipped samples. Shot noise is larger, unless the full well exceeds about 400,000 electrons.
PLATEAU_TOLERANCE = 0.0015
MIN_PLATEAU_SAMPLES = 12
MAX_NOISELESS_FRACTION = 0.6
# The fraction of the remaining difference by which the gain moves on each frame.
GAIN_SMOOTHING = 0.1


def measure_peak_level(sample: RawSample) -> int:
    """Return the highest level that two neighbours of one colour both reach, which excludes hot pixels."""
    return int(np.minimum(sample.rows[:, :-2], sample.rows[:, 2:]).max(initial=0))


def is_clipped_at(sample: RawSample, level: int) -> bool:
    """Return whether a noisy frame has a noiseless plateau at `level`, its peak."""
    rows, tolerance = sample.rows, int(PLATEAU_TOLERANCE * sample.full_scale)
    left, centre, right = rows[:, :-4], rows[:, 2:-2], rows[:, 4:]
    lower = np.minimum(np.minimum(left, centre), right)
    is_plateau, is_near_peak = lower >= level - tolerance, lower >= level - 2 * tolerance - 1
    plateau_count = np.count_nonzero(is_plateau)
    # Clipping accumulates samples at the peak, where the density of noise would be lowest.
    if plateau_count < MIN_PLATEAU_SAMPLES or np.count_nonzero(is_near_peak) > 1.5 * plateau_count:
        return False
    # A synthetic frame has plateaus too, but no more noise in its darker regions or in a plateau's other colours.
    slopes = centre.astype(np.int32) - left
    plateau_noise = np.minimum(np.abs(slopes[is_plateau]), tolerance).mean()
    is_lit = ~is_near_peak & (lower > int(sample.black_level))
    is_smooth = is_lit & (np.abs(right - slopes - centre) <= 1 + int(7 * plateau_noise))
    repeats_vertically = is_lit[2:] & (centre[2:] == centre[:-2])
    noiseless_count = max(np.count_nonzero(is_smooth), np.count_nonzero(repeats_vertically))
    return bool(
        noiseless_count < MAX_NOISELESS_FRACTION * np.count_nonzero(is_lit)
        and np.count_nonzero(is_plateau[:, 1:] & is_smooth[:, :-1]) < MAX_NOISELESS_FRACTION * plateau_count
    )


class SaturationTracker:
    """Remembers the signal at which a stream's sensor clips, and ramps the gain that brings it to white."""

    def __init__(self) -> None:
        self._saturation = 1.0
        self._gain: float | None = None

    def update(self, sample: RawSample) -> tuple[float, float]:
        """Return `saturation` and `highlight_gain` for `IspParameters`. The first frame gets the whole gain."""
        peak_level = measure_peak_level(sample)
        peak = (peak_level - sample.black_level) / sample.full_scale
        if abs(peak - self._saturation) > 2 * PLATEAU_TOLERANCE:
            if MIN_SATURATION <= peak <= MAX_SATURATION and is_clipped_at(sample, peak_level):
                self._saturation = peak
            elif peak > self._saturation:
                self._saturation = 1.0
        target = 1 / self._saturation
        gain = self._gain or target
        self._gain = target if abs(target - gain) < 1e-3 else gain + GAIN_SMOOTHING * (target - gain)
        return self._saturation, self._gain
