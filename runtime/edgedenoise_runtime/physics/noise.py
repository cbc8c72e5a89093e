"""The sensor's noise model (thesis §3.3.2.3), with the signal in 0..1."""

import math
from dataclasses import dataclass

import numpy as np

from ..arrays import Array, ArrayOrTensor
from ..errors import Error


@dataclass(frozen=True)
class Noise:
    conversion_gain: float
    max_analog_gain: float
    nsat: float
    ct1n: float
    ct2n: float
    prnu: float = 0.0

    def __post_init__(self) -> None:
        for name in ("conversion_gain", "max_analog_gain", "nsat"):
            if getattr(self, name) <= 0:
                raise Error(f"noise.{name} must be above 0")
        for name in ("ct1n", "ct2n", "prnu"):
            if not 0 <= getattr(self, name) < 1:
                raise Error(
                    f"noise.{name} is a fraction of full scale, so it must be from 0 to 1, not {getattr(self, name)}"
                )

    def split_gain(self, gain_db: float) -> tuple[float, float]:
        """Return the analog and digital factors whose product is the total gain."""
        total = 10 ** (gain_db / 20) / self.conversion_gain
        analog = min(total, self.max_analog_gain)
        return analog, total / analog

    def compute_terms(self, analog: float, digital: float) -> tuple[float, float]:
        """Return the signal of one electron, and the standard deviation of the read noise.

        The thesis prints CT1n times CT2n. They are independent sources, so they add in quadrature.
        """
        return analog * digital / self.nsat, digital * math.hypot(analog * self.ct1n, self.ct2n)

    def compute_variance(self, signal: ArrayOrTensor, gain_db: float) -> ArrayOrTensor:
        return self.compute_variance_at(signal, *self.split_gain(gain_db))

    def compute_variance_at(self, signal: ArrayOrTensor, analog: float, digital: float) -> ArrayOrTensor:
        electron, read = self.compute_terms(analog, digital)
        return electron * signal + read**2 + (self.prnu * signal) ** 2

    def add_noise(self, signal: Array, gain_db: float, rng: np.random.Generator, gaussian: bool = False) -> Array:
        """Return `signal` plus noise, unclipped. Shot noise is Poisson, or Gaussian as in the thesis."""
        signal = signal.clip(0)
        normal = rng.standard_normal(signal.shape, np.float32)
        if gaussian:
            return np.asarray(signal + normal * self.compute_variance(signal, gain_db) ** 0.5, np.float32)
        electron, read = self.compute_terms(*self.split_gain(gain_db))
        deviation = np.hypot(read, self.prnu * signal) if self.prnu else read
        return np.asarray(rng.poisson(signal / electron).astype(np.float32) * electron + normal * deviation, np.float32)
