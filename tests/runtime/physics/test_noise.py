import numpy as np
import pytest

from edgedenoise import Sensor
from support import load_reference_scorer, needs_shared

NOISE = Sensor.load("os04a10").noise


@pytest.mark.parametrize("gaussian", [False, True])
def test_full_scale_is_14_electrons_at_60_db(gaussian):
    noisy = NOISE.add_noise(np.full(400_000, 0.5), 60, np.random.default_rng(0), gaussian)
    read_sigma = 15.571 * np.hypot(15.5 * 2.6e-4, 6.7e-4)
    assert noisy.var() == pytest.approx(0.5 / 13.88 + read_sigma**2, rel=0.01)
    assert (np.mean((noisy - 0.5) ** 3) > 1e-3) == (not gaussian)


@needs_shared
@pytest.mark.parametrize("gain_db", [0, 32, 45, 60])
def test_variance_matches_the_reference_scorer(gain_db):
    shot_coefficient, read_variance = load_reference_scorer().noise_terms(gain_db)
    assert NOISE.compute_variance(0.3, gain_db) == pytest.approx(0.3 * shot_coefficient + read_variance)
