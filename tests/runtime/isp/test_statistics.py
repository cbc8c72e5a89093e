import re

import numpy as np
import pytest

from edgedenoise import Error
from runtime_support import RAW, create_runtime
from support import GAINS, ROOT, decode_srgb8, simulate_raw_frame


@pytest.mark.parametrize("output", ["srgb8", "raw"])
def test_statistics_of_a_known_scene(output):
    exposure = np.full((256, 256, 1), 0.1)
    exposure[:64, 128:] = 8
    raw = simulate_raw_frame(np.full((256, 256, 3), 255), "GRBG", 1000, exposure=exposure)
    stream = create_runtime(bayer="GRBG").open_stream(output=output, white_balance="gray-world")
    stream.process(raw, digital_gain=2)
    statistics, expected_rgb = stream.statistics, 0.2 / np.array(GAINS)
    assert statistics.white_balance_gains == pytest.approx(GAINS, rel=0.02)
    assert statistics.zone_means.shape == (16, 16, 3)
    np.testing.assert_allclose(statistics.zone_means[8:].mean(axis=(0, 1)), expected_rgb, rtol=0.02)
    np.testing.assert_allclose(statistics.zone_means[:3, 9:], 1, atol=0.05)
    assert statistics.saturated_fraction == pytest.approx(1 / 8, abs=0.01)
    gray_bin = int(256 * expected_rgb @ (0.25, 0.5, 0.25))
    assert statistics.histogram[gray_bin - 3 : gray_bin + 4].sum() == pytest.approx(7 / 8, abs=0.02)
    assert statistics.histogram.sum() == pytest.approx(1)


@pytest.mark.parametrize("sigma", [0.7, 5, 60])
def test_noise_sigma_matches_the_simulated_noise(sigma):
    ramp = np.linspace(600, 1200, 320) + np.zeros((128, 1))
    raw = np.rint(np.random.default_rng(0).normal(ramp, sigma)).astype(np.uint16)
    stream = create_runtime(bits=12, plausibility_checks=False).open_stream()
    stream.process(raw, digital_gain=2)
    assert stream.statistics.noise_sigma == pytest.approx(2 * np.hypot(sigma, 12**-0.5) / 3839, rel=0.08)


def test_statistics_stay_valid_when_buffers_are_reused(runtime):
    first, second, buffer = runtime.open_stream(), runtime.open_stream(), RAW.copy()
    with pytest.raises(Error, match="process a frame first"):
        _ = first.statistics
    first.process(RAW)
    second.process(buffer)
    statistics, buffer[...] = second.statistics, 0
    second.process(buffer)
    for name in ("histogram", "zone_means", "saturated_fraction", "noise_sigma", "white_balance_gains"):
        np.testing.assert_array_equal(getattr(statistics, name), getattr(first.statistics, name))


def test_documented_auto_exposure_loop_converges():
    section = (ROOT / "docs/isp.md").read_text().partition("## Auto exposure")[2]
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1], namespace)
    assert namespace["digital_gain"] > 1
    assert decode_srgb8(namespace["image"][..., 1]).mean() == pytest.approx(0.18, rel=0.1)
