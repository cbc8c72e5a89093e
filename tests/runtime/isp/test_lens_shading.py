import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator

from edgedenoise_runtime.isp import lens_shading
from runtime_support import create_runtime
from support import GAINS, decode_srgb8, simulate_clean_mosaic


def compute_falloff(height, width):
    """Return the (height, width, 3) response of a lens that passes half of green in the corners, and less of red."""
    y, x = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
    return 1 / (1 + (x**2 + y**2)[..., None] / 2 * (1.5, 1, 0.9))


def test_gain_map_matches_scipy():
    grid = np.random.default_rng(0).uniform(1, 4, (4, 6, 3))
    gain_map, unit_gain = lens_shading.build_gain_map(tuple(tuple(map(tuple, row)) for row in grid), 31, 20)
    interpolator = RegularGridInterpolator((np.linspace(0, 30, 4), np.linspace(0, 19, 6)), grid)
    np.testing.assert_allclose(gain_map * unit_gain, interpolator(np.indices((31, 20)).transpose(1, 2, 0)), rtol=1e-4)


def test_flat_frame_is_uniform_and_awb_measures_the_corrected_colours():
    falloff, clean = compute_falloff(192, 256), simulate_clean_mosaic(decode_srgb8(np.full((192, 256, 3), 170)))
    for row, column in np.ndindex(2, 2):
        clean[row::2, column::2] *= falloff[row::2, column::2, 2 - row - column]
    raw = (np.random.default_rng(0).poisson(clean * 4000) / 4000 * 65535).astype(np.uint16)
    stream = create_runtime(lens_shading=1 / compute_falloff(13, 17)).open_stream(output="linear")

    def measure_nonuniformity(**options):
        block_means = stream.process(raw, **options).reshape(6, 32, 8, 32, 3).mean(axis=(1, 3))
        return np.abs(block_means / block_means.mean(axis=(0, 1)) - 1).max()

    assert measure_nonuniformity(white_balance="gray-world") < 0.02
    assert stream.statistics.white_balance_gains == pytest.approx(GAINS, rel=0.015)
    assert measure_nonuniformity(lens_shading=False) > 0.25
