from pathlib import Path

import cv2
import numpy as np
import pytest

from edgedenoise import Sensor
from edgedenoise_bench import capture, crops, quality
from edgedenoise_bench.baselines import BASELINES
from edgedenoise_bench.temporal_filter import TemporalFilter

SENSOR = Sensor.load("os04a10")


def capture_gray(level, gain_db, rng, sensor=SENSOR):
    return capture.capture_frame(np.full((192, 192, 3), level, np.float32), sensor, gain_db, rng)


def test_unbiased_inverse_preserves_dark_level():
    image = BASELINES["non-local means"].denoise(capture_gray(0.05, 60, np.random.default_rng(0)), 60, 4)
    # IEC 61966-2-1 encodes a linear 0.05 as 63.
    assert image.mean((0, 1)) == pytest.approx([63] * 3, abs=10)


def test_baseline_accepts_image_with_odd_size():
    cv2.imwrite("odd.png", np.full((65, 67, 3), 128, np.uint8))
    frame, target = next(quality.generate_test_pairs([Path("odd.png")], SENSOR, "sharp", 0))
    assert np.abs(BASELINES["non-local means"].denoise(frame, 0, 1) - 255 * target).mean() < 2


@pytest.mark.parametrize("sensor", [SENSOR, Sensor.load("os04a10", bits=10, bayer="GRBG")], ids=["16 bits", "10 bits"])
def test_temporal_filter_averages_static_frames_and_resets_on_change(sensor):
    temporal_filter, rng = TemporalFilter(2.0), np.random.default_rng(0)

    def filter_green(level):
        frame = temporal_filter.filter_frame(capture_gray(level, 45, rng, sensor), 45)
        position = sensor.bayer.index("G")
        return frame.sensor.normalize(frame.pixels[position // 2 :: 2, position % 2 :: 2], position)

    outputs = [filter_green(0.2) for _ in range(9)]
    # The mean of 9 independent frames has a third of the standard deviation.
    assert outputs[-1].std() == pytest.approx(outputs[0].std() / 3, rel=0.2)
    assert outputs[-1].mean() == pytest.approx(0.2, rel=0.01)
    assert filter_green(0.4).mean() == pytest.approx(0.4, rel=0.02)


def test_crops_figure_ends_with_ground_truth(photos, monkeypatch):
    monkeypatch.setattr(crops, "BASELINE_NAMES", ("demosaic",))
    crops.write_crops(Path("crops.png"), [photos / "a-0.png", photos / "b-1.png"])
    noisy, denoised, target = np.split(cv2.imread("crops.png")[192::2, ::2].astype(float), 3, axis=1)
    assert np.abs(target - cv2.imread(str(photos / "b-1.png"))).max() <= 1
    assert np.abs(denoised - target).mean() < np.abs(noisy - target).mean() / 2
