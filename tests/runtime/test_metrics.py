import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio

from edgedenoise_runtime.metrics import compute_psnr


def test_psnr_matches_scikit_image():
    first, second = np.random.default_rng(0).random((2, 9, 9))
    assert compute_psnr(first, second) == pytest.approx(peak_signal_noise_ratio(first, second, data_range=1))
