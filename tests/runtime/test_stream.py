import dataclasses
import tracemalloc

import numpy as np
import pytest

from edgedenoise import Error, RawFrame, Runtime, Sensor
from runtime_support import RAW, SCENE, create_raw_frame, create_runtime, load_backend
from support import GAINS, ORDERS, compute_psnr, simulate_raw_frame

CLIP = [simulate_raw_frame(SCENE, electrons=40, seed=seed) for seed in range(6)]


@pytest.mark.parametrize("model", ["edge", "edge-video"])
def test_process_and_stream_are_built_on_open_stream(model):
    runtime = create_runtime(model)
    stream = runtime.open_stream(output="nv12")
    images = [stream.process(raw) for raw in CLIP[:3]]
    np.testing.assert_array_equal(images, list(runtime.stream(CLIP[:3], output="nv12")))
    np.testing.assert_array_equal(images[0], runtime.process(CLIP[0], output="nv12"))


def test_frame_options_apply_to_that_frame_only():
    runtime = create_runtime()
    stream = runtime.open_stream(white_balance=GAINS, digital_gain=0.5)
    options = {"output": "linear", "tone_curve": "lift-shadows", "white_balance": "a"}
    assert (stream.process(RAW, **options) == runtime.process(RAW, digital_gain=0.5, **options)).all()
    assert (stream.process(RAW) == runtime.process(RAW, GAINS, 0.5)).all()


@pytest.mark.parametrize("order", ORDERS)
def test_recurrent_state_lowers_the_error_of_a_static_scene(order):
    frames = [simulate_raw_frame(SCENE, order, 40, seed=seed) for seed in range(8)]
    first, *_, last = create_runtime("edge-video", bayer=order).stream(frames, GAINS)
    assert compute_psnr(last, SCENE) > compute_psnr(first, SCENE) + 1.5


def test_streams_of_one_runtime_are_independent():
    runtime, other_clip = create_runtime("edge-video"), [raw[::-1, ::-1][1:-1, 1:-1] for raw in CLIP]
    interleaved = [image for image, _ in zip(runtime.stream(CLIP), runtime.stream(other_clip), strict=True)]
    np.testing.assert_array_equal(interleaved, list(runtime.stream(CLIP)))


@pytest.mark.parametrize("change", ["reset", "size", "sensor", "bypass"])
def test_history_is_discarded(change):
    runtime = create_runtime("edge-video")
    stream = runtime.open_stream(white_balance=GAINS)
    stream.process(CLIP[0])
    frame = {"size": CLIP[1][:-2], "sensor": create_raw_frame(CLIP[1], white_level=65000)}.get(change, CLIP[1])
    if change == "reset":
        stream.reset()
    elif change == "bypass":
        stream.process(CLIP[2], strength=0)
    assert (stream.process(frame) == runtime.process(frame, GAINS)).all()


def test_as_shot_gains_of_a_dng_sequence_do_not_discard_history():
    runtime, sensor = create_runtime("edge-video"), Sensor.load("os04a10")
    frames = [
        RawFrame(raw, dataclasses.replace(sensor, as_shot_gains=(2 + index / 100, 1, 1.5)))
        for index, raw in enumerate(CLIP[:2])
    ]
    np.testing.assert_array_equal(list(runtime.stream(frames, GAINS)), list(runtime.stream(CLIP[:2], GAINS)))


def test_invalid_call_leaves_the_stream_unchanged():
    runtime = create_runtime("edge-video")
    stream = runtime.open_stream()
    stream.process(CLIP[0])
    for raw, options in ((CLIP[2][:64], {"white_balance": "sunny"}), (CLIP[2].astype(float), {})):
        with pytest.raises(Error):
            stream.process(raw, **options)
    assert (stream.process(CLIP[1]) == list(runtime.stream(CLIP[:2]))[1]).all()


def test_out_of_range_samples_are_clamped_after_the_first_frame(caplog, monkeypatch):
    monkeypatch.setattr("edgedenoise_runtime.stream.log.propagate", True)
    runtime, raw = create_runtime(bits=12), simulate_raw_frame(SCENE, bits=12, black=256)
    corrupted = raw.copy()
    corrupted[50, 60:63] = 40_000
    with pytest.raises(Error, match="40000"):
        runtime.process(corrupted)
    stream, counts = runtime.open_stream(white_balance=GAINS), []
    for frame in (raw, corrupted, raw, corrupted):
        image = stream.process(frame)
        counts.append(stream.statistics.out_of_range_count)
    assert counts == [0, 3, 0, 3]
    assert (image == runtime.process(corrupted.clip(0, 4095), GAINS)).all()
    assert len({id(record) for record in caplog.records if "clamped 3 samples" in record.getMessage()}) == 1


def test_gray_world_is_smoothed_and_converges(runtime):
    gray = np.full((64, 96, 3), 120)
    coloured = gray.copy()
    coloured[:, 48:] = (220, 60, 40)
    frames = [simulate_raw_frame(scene, seed=seed) for seed, scene in enumerate([gray, coloured] * 4 + [coloured] * 50)]
    independent = [runtime.process(frame, "gray-world")[:, :32, 0].mean() for frame in frames]
    smoothed = [image[:, :32, 0].mean() for image in runtime.stream(frames, "gray-world")]
    assert np.abs(np.diff(smoothed)).max() < np.abs(np.diff(independent)).max() / 5
    assert smoothed[-1] == pytest.approx(independent[-1], abs=1)


def test_stream_is_lazy_and_its_memory_is_constant():
    images, allocated_bytes = create_runtime("edge-video").stream(RAW[:32, :32].copy() for _ in range(10**9)), []
    tracemalloc.start()
    for _ in range(4):
        for _ in range(60):
            next(images)
        allocated_bytes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert allocated_bytes[-1] - allocated_bytes[1] < 50_000


def test_large_digital_gain_declares_a_frame_of_unstated_depth_dim():
    runtime, raw = Runtime(load_backend("edge")), simulate_raw_frame(SCENE, bits=12, black=256)
    with pytest.raises(Error, match="bit depth"):
        runtime.process(raw)
    for frame in (raw, RawFrame(raw, runtime.sensor, is_depth_stated=False)):
        assert (runtime.process(frame, digital_gain=16) == create_runtime().process(raw, digital_gain=16)).all()
