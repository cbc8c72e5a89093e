"""Vectorized random numbers in which each scene of a batch has its own seed."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from edgedenoise_runtime.arrays import Array

MAX_DRAWS = 512


class SceneRandom:
    """Every method returns (scene count, *shape).

    A scene's values depend only on its seed, so a scene can span several training steps without stored parameters.
    """

    def __init__(self, seeds: Sequence[Sequence[int]]) -> None:
        self._values = np.stack([np.random.default_rng(seed).random(MAX_DRAWS) for seed in seeds])
        self._draw_count = 0

    def sample_uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0, *shape: int) -> Array:
        start, self._draw_count = self._draw_count, self._draw_count + math.prod(shape)
        values = self._values[:, start : self._draw_count].reshape(len(self._values), *shape)
        return np.asarray(np.add(low, values * np.subtract(high, low)))

    def sample_log_uniform(self, low: ArrayLike, high: ArrayLike, *shape: int) -> Array:
        return np.asarray(np.exp(self.sample_uniform(np.log(low), np.log(high), *shape)))

    def sample_normal(self, sigma: ArrayLike, *shape: int) -> Array:
        """The Box-Muller transform, limited to about four standard deviations."""
        radius = np.sqrt(-2 * np.log(self.sample_uniform(3e-4, 1, *shape)))
        return np.asarray(radius * np.cos(self.sample_uniform(0, 2 * np.pi, *shape)) * sigma)

    def sample_bernoulli(self, probability: ArrayLike, *shape: int) -> Array:
        return np.less(self.sample_uniform(0, 1, *shape), probability)

    def sample_index(self, count: int, *shape: int) -> Array:
        return self.sample_uniform(0, count, *shape).astype(int)
