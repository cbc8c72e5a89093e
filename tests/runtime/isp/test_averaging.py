import numpy as np
import pytest

from edgedenoise import Error
from runtime_support import RAW, SCENE, create_raw_frame, create_runtime
from support import GAINS, compute_psnr, simulate_raw_frame


@pytest.mark.parametrize("model", ["edge", "edge-video"])
@pytest.mark.parametrize(("electrons", "black", "min_gain_db"), [(200, 4096, -0.05), (200, 0, -0.05), (14, 0, 2)])
def test_average_is_at_least_as_good_as_averaging_raw_frames(model, electrons, black, min_gain_db):
    runtime = create_runtime(model, black_level=black)
    frames = [simulate_raw_frame(SCENE, electrons=electrons, black=black, seed=seed) for seed in range(16)]
    (actual,) = runtime.stream(frames, GAINS, average=16)
    baseline = runtime.process(np.rint(np.mean(frames, axis=0)).astype(np.uint16), GAINS)
    assert compute_psnr(actual, SCENE) > compute_psnr(baseline, SCENE) + min_gain_db


def test_last_burst_may_be_shorter_and_frames_may_share_a_buffer(runtime):
    frames, buffer = [simulate_raw_frame(SCENE, seed=seed) for seed in range(4)], np.empty_like(RAW)
    mean, remainder = runtime.stream((np.positive(raw, out=buffer) for raw in frames), GAINS, average=3)
    assert (mean == runtime.open_stream().process_burst(frames[:3], white_balance=GAINS)).all()
    assert (remainder == runtime.process(frames[3], GAINS)).all()


def test_raw_output_of_a_burst_has_the_sensor_levels():
    runtime = create_runtime(bits=8, black_level=(10, 12, 14, 16))
    frames = [np.full((16, 16), level, np.uint8) for level in (40, 41, 41, 41)]
    (mean,) = runtime.stream(frames, strength=0, output="raw", raw_bits=10, average=4)
    assert (mean == 163).all()


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        ([], "at least one frame"),
        (3, "iterable"),
        ([RAW, RAW[:64]], "different sizes"),
        ([RAW, create_raw_frame(RAW, white_level=60000)], "different sensors"),
    ],
)
def test_invalid_burst_reports_error(runtime, frames, message):
    with pytest.raises(Error, match=message):
        runtime.open_stream().process_burst(frames)
