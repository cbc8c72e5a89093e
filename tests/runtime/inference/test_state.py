"""The recurrent state across changes of gain, exposure and scene."""

import numpy as np
import pytest

from edgedenoise import Runtime, Sensor
from runtime_support import SCENE, RecordingBackend, create_runtime
from support import GAINS, compute_psnr, create_test_image, decode_srgb8, simulate_raw_frame


def capture_frame(exposure, seed, scene=SCENE):
    return simulate_raw_frame(scene, electrons=300, black=4096, exposure=exposure, seed=seed)


@pytest.mark.parametrize(
    ("exposures", "gains", "align"),
    [
        ((0.25, 0.25), (1, 4), False),
        ((0.25, 0.25), (4, 1), False),
        ((0.25, 0.25), (2, 2.2), True),
        ((0.5, 1), (1, 1), True),
        ((0.5, 0.45), (1, 1), True),
        ((1, 0.5), (1, 2), True),
    ],
)
def test_change_of_gain_or_exposure_keeps_the_history_and_leaves_no_ghost(exposures, gains, align):
    runtime = create_runtime("edge-video", black_level=4096)
    stream = runtime.open_stream(white_balance=GAINS, output="linear", align=align)
    for seed in range(6):
        stream.process(capture_frame(exposures[0], seed), digital_gain=gains[0])
    raw, expected = capture_frame(exposures[1], 6), (decode_srgb8(SCENE) * exposures[1] * gains[1]).clip(0, 1)
    actual, fresh = stream.process(raw, digital_gain=gains[1]), runtime.process(raw, GAINS, gains[1], output="linear")
    assert actual.mean() == pytest.approx(fresh.mean(), rel=0.02)
    assert compute_psnr(255 * actual, 255 * expected) > compute_psnr(255 * fresh, 255 * expected) + 0.3


class StateCheckingBackend(RecordingBackend):
    """Asserts that the stream returns the average to the network unchanged."""

    def run(self, inputs):
        assert not self.calls or (inputs["average"] == self.outputs["next_average"]).all()
        self.outputs = super().run(inputs)
        return self.outputs


@pytest.mark.parametrize("name", ["edge-video", "edge-video-lite"])
def test_dark_static_scene_shows_no_cut_and_no_change_of_exposure(name):
    backend, scene = StateCheckingBackend(name), create_test_image(384, 384)
    stream = Runtime(backend, Sensor.load("os04a10", black_level=4096)).open_stream(white_balance=GAINS)
    for seed in range(50):
        stream.process(simulate_raw_frame(scene, electrons=10, black=4096, exposure=0.1, seed=seed))
    assert len(backend.calls) == 50


def test_noise_and_objects_do_not_change_the_state():
    with_object = SCENE.copy()
    with_object[:, :50] = 240
    scenes = [SCENE] * 4 + [with_object, SCENE]
    backend = StateCheckingBackend("edge-video")
    stream = Runtime(backend, Sensor.load("os04a10", black_level=4096)).open_stream()
    for seed, scene in enumerate(scenes):
        stream.process(capture_frame(0.5, seed, scene))
    assert len(backend.calls) == len(scenes)
    assert not np.any(backend.calls[0]["average"])


@pytest.mark.parametrize("exposure", [1, 0.1])
def test_frame_after_a_cut_equals_a_first_frame(exposure):
    runtime = create_runtime("edge-video", black_level=4096)
    scenes = [SCENE] * 4 + [create_test_image(seed=2)[::-1, ::-1]]
    frames = [capture_frame(exposure, seed, scene) for seed, scene in enumerate(scenes)]
    aligned, unaligned = (list(runtime.stream(frames, GAINS, align=align))[-1] for align in (True, False))
    np.testing.assert_array_equal(aligned, runtime.process(frames[-1], GAINS))
    assert (aligned != unaligned).any()


@pytest.mark.parametrize(("changed_row_count", "is_cleared"), [(448, True), (150, False)])
def test_faint_change_under_strong_noise_is_a_cut_only_if_it_fills_the_frame(changed_row_count, is_cleared):
    backend, scene = RecordingBackend("edge-video"), np.full((448, 448, 3), 70, np.uint8)
    changed = scene.copy()
    changed[:changed_row_count, :224], changed[:changed_row_count, 224:] = 64, 76
    stream = Runtime(backend, Sensor.load("os04a10", black_level=4096)).open_stream(white_balance=GAINS)
    for seed, image in enumerate([scene] * 6 + [changed]):
        stream.process(simulate_raw_frame(image, electrons=14, black=4096, seed=seed))
    assert np.any(backend.calls[-1]["average"]) != is_cleared


@pytest.mark.parametrize("size", [2, 16, 34, 64, 256])
def test_strong_noise_is_not_a_cut_at_any_size(size):
    backend, scene = RecordingBackend("edge-video"), np.full((size, size, 3), 90, np.uint8)
    stream = Runtime(backend, Sensor.load("os04a10", black_level=4096)).open_stream(white_balance=GAINS)
    for seed in range(20):
        stream.process(simulate_raw_frame(scene, electrons=14, black=4096, seed=seed))
    assert all(np.any(call["average"]) for call in backend.calls[1:])
