import numpy as np
import pytest

from edgedenoise import RawFrame, Runtime, Sensor
from edgedenoise_runtime.isp.digital_gain import GainSplitter
from edgedenoise_runtime.isp.raw_sample import RawSample
from edgedenoise_runtime.physics import colour
from runtime_support import RAW, RecordingBackend, create_runtime
from support import GAINS, SHARED, compute_psnr, needs_shared


def simulate_flat_frame(signal, sigma, sensor, seed=0):
    full_scale = 2**sensor.bits - 1 - sensor.black_level
    levels = sensor.black_level + full_scale * np.random.default_rng(seed).normal(signal, sigma, (96, 128))
    return np.rint(levels).clip(0).astype(np.uint16)


def test_digital_gain_equals_exposure(runtime):
    assert compute_psnr(runtime.process(RAW // 4, GAINS, digital_gain=4), runtime.process(RAW, GAINS)) > 36


@pytest.mark.parametrize(
    ("bits", "black_level", "sigma", "expected"),
    [(16, 4096, 1e-4, 64), (16, 4096, 0.005, 7), (16, 0, 0.005, 7), (16, 4096, 0.06, 1), (10, 64, 1e-4, 33.6)],
)
def test_gain_before_the_network_is_limited_by_noise_and_quantization(bits, black_level, sigma, expected):
    sensor = Sensor(bayer="BGGR", bits=bits, black_level=black_level)
    sample = RawSample(simulate_flat_frame(0, sigma, sensor), sensor)
    assert GainSplitter().update(64, sample) == pytest.approx(expected, rel=0.15)


def test_split_is_constant_while_the_noise_is():
    sensor, splitter = Sensor(bayer="BGGR", bits=16, black_level=4096), GainSplitter()
    samples = (RawSample(simulate_flat_frame(0, 0.005, sensor, seed), sensor) for seed in range(10))
    assert len({splitter.update(64, sample) for sample in samples}) == 1


@pytest.mark.parametrize(("input_gain", "expected_gain"), [(None, 7), (2, 2), (100, 16)])
def test_remaining_gain_applies_after_the_network(input_gain, expected_gain):
    sensor, backend = Sensor(bayer="BGGR", bits=16, black_level=4096), RecordingBackend("edge-video")
    raw = simulate_flat_frame(0.02, 0.005, sensor)
    image = Runtime(backend, sensor).process(raw, (1, 1, 1), 16, output="linear", input_gain=input_gain)
    input_signal = colour.decode_signed_sqrt(backend.calls[0]["cells"] / 255)
    assert input_signal.mean() == pytest.approx(0.02 * expected_gain, rel=0.15)
    assert image.mean() == pytest.approx(0.32, rel=0.05)


@needs_shared
@pytest.mark.parametrize("model", ["edge", "edge-video", "edge-video-lite"])
def test_10_bit_frame_keeps_its_colour_at_a_gain_of_64(model):
    raw = np.fromfile(SHARED / "cases/digital-gain-colour-shift/dark_768x512_10bit_rggb.raw", "<u2").reshape(512, 768)
    frame = RawFrame(raw, Sensor.load("os04a10", bits=10, bayer="RGGB"))
    image = create_runtime(model).process(frame, (1.9, 1, 1.7), 64)
    np.testing.assert_allclose(image.mean(axis=(0, 1)), (125, 112, 77), atol=6)
    linear = create_runtime(model).process(
        RawFrame(raw, Sensor(bayer="RGGB", bits=10, black_level=64)), (1, 1, 1), 64, output="linear"
    )
    raw_means = np.array([raw[::2, ::2].mean(), raw[::2, 1::2].mean(), raw[1::2, 1::2].mean()])
    np.testing.assert_allclose(linear.mean(axis=(0, 1)), (raw_means - 64) / 959 * 64, rtol=0.03)


def test_noisy_black_frame_stays_dark_under_digital_gain(runtime):
    sensor = Sensor.load("os04a10", plausibility_checks=False)
    signal = sensor.noise.add_noise(np.zeros((128, 128)), 54, np.random.default_rng(0))
    frame = RawFrame(np.rint(signal.clip(0) * 65535).astype(np.uint16), sensor)
    assert runtime.process(frame, GAINS, 16).mean((0, 1)).max() < 20
    assert runtime.process(frame, GAINS, 16, input_gain=16).mean((0, 1)).max() > 25
