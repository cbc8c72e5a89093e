"""A copy of a few rows of a raw frame, and the noise that they show."""

import functools

import numpy as np

from ..arrays import Array
from ..sensor import Sensor

MAX_ROW_COUNT = 128
MAX_NOISE_PIXELS = 1 << 15
RUN_LENGTH = 32
DARK_QUANTILE = 0.25
# Texture only adds variance, so the estimate uses a low quantile of the runs' variances. For pure noise, which has
# about 15 degrees of freedom in a run, that quantile is this fraction of the true variance.
VARIANCE_QUANTILE, VARIANCE_QUANTILE_BIAS = 0.25, 0.74
# Clipping reduces the measured sigma. These are distances of the mean above the clipping level, in measured sigmas,
# and the factors that restore the sigma of normal noise.
CLIPPING_CORRECTION = (0.68, 1.25, 2.05, 3), (1.71, 1.15, 1.02, 1)


class RawSample:
    """Evenly spaced rows of `mosaic`. It is a copy, so it stays valid when the caller reuses the frame's buffer."""

    def __init__(self, mosaic: Array, sensor: Sensor) -> None:
        # An odd step alternates between the two row phases of the CFA.
        self.rows = mosaic[:: -(-len(mosaic) // MAX_ROW_COUNT) | 1].copy()
        self.black_level = sum(sensor.black_levels) / 4
        self.full_scale = sensor.effective_white_level - self.black_level

    @functools.cached_property
    def _run_statistics(self) -> tuple[Array, Array]:
        """The mean and the noise variance, in code values, of each horizontal run of samples of one colour."""
        rows = self.rows[:: self.rows.size // MAX_NOISE_PIXELS | 1]
        run_length = min(RUN_LENGTH, rows.shape[1] // 2)
        if run_length < 3:
            return np.zeros(1), np.zeros(1)
        pairs = rows[:, : rows.shape[1] - rows.shape[1] % (2 * run_length)].reshape(-1, run_length, 2)
        runs = pairs.transpose(1, 0, 2).astype(np.float32, order="C").reshape(run_length, -1)
        # The second difference cancels gradients, and has 6 times the variance of the noise.
        variances = np.square(runs[:-2] - 2 * runs[1:-1] + runs[2:]).mean(axis=0) / 6
        # Constant runs are saturated or masked, unless the whole frame is noiseless.
        is_noisy = variances > 0 if variances.any() else slice(None)
        return runs.mean(axis=0)[is_noisy], variances[is_noisy]

    def _estimate_sigma(self, variances: Array) -> float:
        return float(np.sqrt(np.quantile(variances, VARIANCE_QUANTILE) / VARIANCE_QUANTILE_BIAS)) / self.full_scale

    def estimate_noise_sigma(self) -> float:
        """Return the standard deviation of the noise in the smoother regions, as a fraction of full scale."""
        return self._estimate_sigma(self._run_statistics[1])

    def estimate_shadow_noise_sigma(self) -> float:
        """Return the same for the darkest part of the frame, before any clipping. It approaches the read noise."""
        means, variances = self._run_statistics
        # The margin includes runs that are brighter only by chance. Clipped noise has a higher variance in those.
        margin = self.estimate_noise_sigma() * self.full_scale / 2
        is_dark = means <= np.quantile(means, DARK_QUANTILE) + margin
        sigma = self._estimate_sigma(variances[is_dark])
        headroom = (float(means[is_dark].mean()) - int(self.rows.min())) / self.full_scale
        return sigma and sigma * float(np.interp(headroom / sigma, *CLIPPING_CORRECTION))
