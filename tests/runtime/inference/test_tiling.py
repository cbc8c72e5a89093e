import pytest

from edgedenoise import Runtime, Sensor
from runtime_support import RecordingBackend, create_runtime
from support import compute_max_abs_error, create_test_image, simulate_raw_frame


@pytest.mark.parametrize(
    ("model", "frame_count"), [("edge", 1), ("edge-lite", 1), ("edge-hq", 1), ("edge-video", 5), ("edge-video-lite", 3)]
)
def test_tiles_match_the_whole_frame(model, frame_count):
    backend = RecordingBackend(model, tile_pixels=1)
    size = 4 * backend.contract.overlap + 75
    frames = [
        simulate_raw_frame(create_test_image(size, size + 2), "RGGB", 30, seed=seed) for seed in range(frame_count)
    ]
    *_, expected = create_runtime(model, bayer="RGGB").stream(frames)
    *_, actual = Runtime(backend, Sensor.load("os04a10", bayer="RGGB")).stream(frames)
    assert compute_max_abs_error(actual, expected) <= 1
    assert len(backend.calls) >= 4 * frame_count


@pytest.mark.parametrize("shape", [(40, 50), (40, 300), (200, 210)])
def test_fixed_size_model_keeps_state_for_smaller_and_larger_frames(shape):
    backend, scene = RecordingBackend("edge-video", size=(128, 128)), create_test_image(*shape)
    frames = [simulate_raw_frame(scene, electrons=40, seed=seed) for seed in range(4)]
    *_, expected = create_runtime("edge-video").stream(frames, "thesis")
    *_, actual = Runtime(backend, "os04a10").stream(frames, "thesis")
    assert abs(actual.astype(int) - expected).mean() < 1
    assert {inputs["cells"].shape for inputs in backend.calls} == {(1, 32, 32, 16)}
