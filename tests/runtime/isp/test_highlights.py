import numpy as np
import pytest

from edgedenoise import Sensor, read_raw
from edgedenoise_runtime.isp.highlights import SaturationTracker
from edgedenoise_runtime.isp.raw_sample import RawSample
from runtime_support import SCENE, create_raw_frame, create_runtime
from support import GAINS, SHARED, decode_srgb8, needs_shared, simulate_clean_mosaic, simulate_raw_frame

SENSOR = Sensor.load("os04a10", bits=12)
SKY, GROUND = np.s_[4:28, 4:-4], np.s_[48:, :]


def simulate_sky(sky_exposure, clipping_level, seed=0):
    exposure = np.where(np.arange(128) < 32, sky_exposure, 0.2)[:, None, None]
    raw = simulate_raw_frame(np.full((128, 160, 3), 255), "BGGR", 2000, 12, 256, exposure, seed)
    return raw.clip(0, clipping_level)


@pytest.mark.parametrize("clipping_level", [2400, 3600, 3950, 4095])
@pytest.mark.parametrize("sky_exposure", [1.2, 5], ids=["green clips", "all channels clip"])
def test_frame_is_rendered_as_if_the_white_level_were_stated(runtime, clipping_level, sky_exposure):
    raw = simulate_sky(sky_exposure, clipping_level)
    actual = runtime.process(create_raw_frame(raw, bits=12))
    expected = runtime.process(create_raw_frame(raw, bits=12, white_level=clipping_level))
    assert actual[SKY].mean((0, 1)).min() >= 253
    np.testing.assert_allclose(actual[GROUND].mean((0, 1)), expected[GROUND].mean((0, 1)), atol=1.5)


def test_attenuated_highlights_stay_neutral(runtime):
    image = runtime.process(create_raw_frame(simulate_sky(5, 3600), bits=12), GAINS, digital_gain=0.5)
    assert np.abs(image[SKY].astype(int) - 188).max() <= 2


def test_brightness_changes_smoothly_when_a_stream_first_clips():
    frames = [simulate_sky(5 if 2 <= index < 6 else 0.2, 3000, index) for index in range(16)]
    images = list(create_runtime(bits=12).stream(frames, GAINS))
    steps = np.diff([image[GROUND].mean() for image in images])
    assert np.ptp(images[2][SKY].mean((0, 1))) < 1.5
    assert steps.min() > -0.3 and steps.max() < 3 and steps.sum() > 10


def test_level_is_discarded_when_a_later_frame_exceeds_it():
    tracker = SaturationTracker()
    saturations = [tracker.update(RawSample(simulate_sky(5, level), SENSOR))[0] for level in (3600, 4095, 3800)]
    assert saturations == pytest.approx([3344 / 3839, 1, 3544 / 3839])


def test_hot_pixels_do_not_hide_the_level():
    raw = simulate_sky(5, 3600)
    raw[::7, ::13] = 4095
    assert SaturationTracker().update(RawSample(raw, SENSOR))[0] == pytest.approx(3344 / 3839)


def generate_unclipped_signals():
    rng, with_sky = np.random.default_rng(0), SCENE.copy()
    with_sky[:40] = 255
    chart = np.kron(rng.uniform(0.05, 0.8, (4, 5)), np.ones((32, 32)))
    y, x = np.indices((128, 160))
    patterns = [
        np.full(x.shape, 0.7),
        chart,
        0.7 * x / 160,
        0.4 + 0.3 * np.sin(x / 9),
        0.5 + 0.2 * np.sin((x + y) / 60),
    ]
    for signal in (*patterns, simulate_clean_mosaic(0.8 * decode_srgb8(with_sky)).clip(0)):
        yield signal
        for electrons in (100, 3000, 30_000, 1e6, 1e7):
            yield rng.poisson(signal * electrons) / electrons


@pytest.mark.parametrize("bits", [8, 10, 12, 16])
def test_unclipped_and_synthetic_frames_are_not_brightened(bits):
    sensor = Sensor(bayer="BGGR", bits=bits)
    frames = (np.rint(signal.clip(0, 1) * (2**bits - 1)).astype(np.uint16) for signal in generate_unclipped_signals())
    gains = [SaturationTracker().update(RawSample(raw, sensor))[1] for raw in frames]
    assert gains == [1] * 36


@needs_shared
def test_dng_that_clips_below_its_white_level_tag(runtime):
    image = runtime.process(read_raw(SHARED / "cases/white-level-below-maximum/clipped.dng"))
    assert np.median(image[:40], axis=(0, 1)).min() >= 253
