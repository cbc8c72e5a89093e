"""`Runtime.process` on single frames."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from edgedenoise import Error, Runtime
from runtime_support import RAW, SCENE, create_raw_frame, create_runtime
from support import (
    GAINS,
    ORDERS,
    SHARED,
    compute_psnr,
    create_test_image,
    load_reference_scorer,
    needs_shared,
    simulate_raw_frame,
)


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
def test_each_backend_denoises(backend):
    runtime, raw = Runtime(backend=backend), simulate_raw_frame(SCENE, electrons=80)
    assert dataclasses.astuple(runtime.info) == (backend, "CPU", "edge", "int8")
    noisy_psnr = compute_psnr(runtime.process(raw, GAINS, strength=0), SCENE)
    assert compute_psnr(runtime.process(raw, GAINS), SCENE) > noisy_psnr + 7


@needs_shared
def test_default_model_reaches_its_psnr_on_kodak():
    scorer = load_reference_scorer()
    assert scorer.noisy_mean(scorer.score(scorer.product(), scorer.photos_in(SHARED / "data/kodak24"))) >= 30.9


@pytest.mark.parametrize("model", ["edge", "edge-video"])
@pytest.mark.parametrize("shape", [(2, 2), (3, 5), (2, 70), (66, 34), (127, 159)])
def test_any_size_works_in_any_bayer_order(model, shape):
    for order in ORDERS:
        raw = simulate_raw_frame(np.full((*shape, 3), 128), order, 1e7)
        for image in create_runtime(model, bayer=order).stream([raw, raw], GAINS):
            assert image.shape == (*shape, 3)
            assert np.abs(image.mean((0, 1)) - 128).max() < 8


@pytest.mark.parametrize("strength", [0, 1])
def test_bayer_orders_have_equal_psnr_and_no_offset(runtime, strength):
    scene, scores = create_test_image(384, 384), []
    for order in ORDERS:
        frame = create_raw_frame(simulate_raw_frame(scene, order), bayer=order)
        image = runtime.process(frame, GAINS, strength=strength)
        scores.append(compute_psnr(image, scene))
        shifted_images = (np.roll(image, shift, axis) for shift in (-1, 1) for axis in (0, 1))
        assert all(compute_psnr(shifted, scene) < scores[-1] for shifted in shifted_images)
    assert np.ptp(scores) < 0.2


@pytest.mark.parametrize("level", [40, 118, 200])
def test_gray_scene_is_rendered_neutral(runtime, level):
    means = runtime.process(simulate_raw_frame(np.full((128, 160, 3), level))).mean((0, 1))
    assert np.ptp(means) < 1.5
    assert abs(means[1] - level) < 3


def test_saturated_and_black_frames_reach_the_ends_of_the_range(runtime):
    assert runtime.process(np.full_like(RAW, 65535))[4:-4, 4:-4].min() >= 253
    black = runtime.process(np.zeros_like(RAW))
    assert black[1:-1, 1:-1].max() <= 1 and black.max() <= 2


def test_input_is_not_modified_and_may_have_any_strides(runtime):
    repeated = np.repeat(RAW, 2, axis=1)
    repeated.flags.writeable = False
    expected = runtime.process(RAW)
    for view in (repeated[:, ::2], np.asfortranarray(RAW), RAW.astype(">u2")):
        assert (runtime.process(view) == expected).all()
    assert (simulate_raw_frame(SCENE) == RAW).all()


def test_strength_blends_with_a_plain_demosaic(runtime):
    raw = simulate_raw_frame(np.full((64, 64, 3), 128), electrons=2000)
    noisy, blended, denoised = (runtime.process(raw, GAINS, strength=value, output="linear") for value in (0, 0.25, 1))
    assert np.abs(blended - (0.75 * noisy + 0.25 * denoised)).max() < 2e-4
    expected = cv2.cvtColor(raw, cv2.COLOR_BayerBGGR2RGB_EA) / 65535 * GAINS @ np.array(runtime.sensor.ccm).T
    assert np.abs(noisy - expected)[2:-2, 2:-2].max() < 1e-4


def test_preset_is_case_insensitive_and_out_is_returned(runtime):
    out = np.empty_like(SCENE)
    assert runtime.process(RAW, "D65", out=out) is out
    assert (out == runtime.process(RAW, (2.26, 1, 1.89))).all()


@pytest.mark.parametrize(
    ("raw", "options", "message"),
    [
        (RAW.astype(np.float32), {}, "dtype must be uint16"),
        (RAW.astype(np.int64), {}, "not int64"),
        (RAW.astype(np.uint8), {}, "uint8, but the sensor has 16 bits"),
        (np.stack([RAW] * 3, -1), {}, r"shape \(height, width\)"),
        (RAW[:1], {}, "too small"),
        (np.broadcast_to(RAW[:1, :1], (30000, 30000)), {}, "too large"),
        ("frame.raw", {}, "not str"),
        (RAW.tobytes(), {}, "size"),
        (RAW, {"output": "rgb"}, "choose from srgb8"),
        (RAW, {"strength": 2}, "strength"),
        (RAW, {"digital_gain": float("nan")}, "digital_gain"),
        (RAW, {"input_gain": 0.5}, "input_gain"),
        (RAW, {"white_balance": "sunny"}, "thesis"),
        (RAW, {"white_balance": (1, 2)}, "three gains"),
        (RAW, {"white_balance": (1, 0, 1)}, "1/64"),
        (RAW, {"monochrome": "no"}, "True or False"),
        (RAW, {"raw_bits": 17}, "from 8 to 16"),
        (RAW, {"raw_bits": 12, "output": "raw"}, "at least the sensor's 16 bits"),
        (RAW, {"tone_curve": [0, 128, 255]}, "tone_curve entries must be from 0 to 1"),
        (RAW, {"tone_curve": "filmic"}, "lift-shadows"),
        (RAW, {"lens_shading": np.ones((4, 4))}, "lens_shading"),
        (RAW, {"defects": [(160, 0)]}, "outside the 160x128 frame"),
        (RAW, {"gain": 2}, "unknown option 'gain'"),
        (RAW[:-1], {"output": "nv12"}, "even"),
        (RAW, {"out": np.empty((2, 2, 3), np.uint8)}, "shape"),
        (RAW, {"out": RAW, "output": "raw"}, "shares memory"),
    ],
)
def test_invalid_arguments_report_error(runtime, raw, options, message):
    with pytest.raises(Error, match=message):
        runtime.process(raw, **options)


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
def test_threads_share_a_runtime(backend):
    runtime = Runtime("edge-video", backend=backend)
    clips = [[simulate_raw_frame(SCENE[: 64 + 16 * (index % 2), index:][:, :96], seed=index)] * 3 for index in range(4)]

    def process_clip(clip):
        return np.stack(list(runtime.stream(clip)))

    expected = [process_clip(clip) for clip in clips]
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(process_clip, clips * 3))
    assert all((first == second).all() for first, second in zip(actual, expected * 3, strict=True))
