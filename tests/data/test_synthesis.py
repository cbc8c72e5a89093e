from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import scipy.stats
import torch

from edgedenoise import Sensor
from edgedenoise.data.sources.scenes import SceneDataset
from edgedenoise.data.synthesis import layers, synthetic_scenes
from edgedenoise.data.synthesis.augmentation import Augmentation
from edgedenoise.data.synthesis.synthesizer import SCENE_GROUP_COUNT, ClipSpec, ClipSynthesizer
from edgedenoise.training.pipeline import render_target
from edgedenoise_runtime.physics import bayer
from support import create_test_image

PLAIN = Augmentation(
    gain_db=(45, 45),
    exposure_share=0,
    blur_share=0,
    colour_share=0,
    defect_share=0,
    drawn_share=0,
    monochrome_probability=0,
    camera_motion_probability=0,
    object_probability=0,
)
# The thesis's noise model at 45 dB, with the OS04A10's constants.
GAIN = 10 ** (45 / 20) / 4.1433
ELECTRON, READ_SIGMA = GAIN / 3350, GAIN / 15.5 * np.hypot(15.5 * 2.6e-4, 6.7e-4)


def create_synthesizer(directory, crop_size=64, with_clips=False):
    scenes = SceneDataset.open(Path(directory), with_clips)
    return ClipSynthesizer(scenes, Sensor.load("os04a10"), "raw", crop_size, torch.device("cpu"))


@pytest.fixture(scope="module")
def synthesizer(photos):
    return create_synthesizer(photos)


def extract_noise(batch):
    return (batch.noisy[:, 0] - bayer.mosaic(batch.camera_rgb.movedim(1, -1))).numpy()


def generate_flat_clip(synthesizer, level, frame_count=1, augmentation=PLAIN, **overrides):
    """Gray frames whose camera RGB is `level`, with a pedestal that clips nothing."""
    overrides = {"is_flat": 1, "flat_colour": level, "srgb_to_camera": 1 / 3, "min_signal": -1} | overrides
    return synthesizer.generate_clip(ClipSpec(8, 64, augmentation, frame_count), [0], 0, **overrides)


def test_noise_has_the_variance_of_the_noise_model(synthesizer):
    (batch,) = synthesizer.generate_clip(ClipSpec(32, 64, PLAIN), [0], 0, min_signal=-1, exposure=0.3)
    signal = bayer.mosaic(batch.camera_rgb.movedim(1, -1)).numpy()
    normalized = extract_noise(batch) / np.sqrt(ELECTRON * signal + READ_SIGMA**2)
    assert (normalized.mean(), normalized.std()) == pytest.approx((0, 1), abs=0.015)


def test_flat_fields_have_exact_statistics_at_each_block_position(synthesizer):
    interior = extract_noise(generate_flat_clip(synthesizer, 0.1)[0])[:, 8:-8, 8:-8].reshape(8, 12, 4, 12, 4)
    np.testing.assert_allclose(interior.mean((1, 3)), 0, atol=1e-5)
    np.testing.assert_allclose(interior.std((1, 3)), np.sqrt(0.1 * ELECTRON + READ_SIGMA**2), rtol=1e-3)


def test_heavy_tails_keep_the_variance(synthesizer):
    gaussian, heavy = (extract_noise(generate_flat_clip(synthesizer, 0, tail_weight=weight)[0]) for weight in (0, 0.4))
    assert scipy.stats.kurtosis(gaussian, None) < 0.2 < 1.5 < scipy.stats.kurtosis(heavy, None)
    assert heavy.std() == pytest.approx(READ_SIGMA, rel=0.03)


def test_fixed_patterns_and_defects_persist_and_row_noise_does_not(synthesizer):
    def correlate_frames(axis, **overrides):
        first, second = (
            extract_noise(batch).mean(axis) for batch in generate_flat_clip(synthesizer, 0, 2, **overrides)
        )
        return first.std() / READ_SIGMA, np.corrcoef(first.ravel(), second.ravel())[0, 1]

    assert correlate_frames(2, row_noise=2) == pytest.approx((2, 0), abs=0.2)
    assert correlate_frames(1, column_noise=2) == pytest.approx((2, 1), abs=0.2)
    for batch in generate_flat_clip(synthesizer, 0.3, 2, electron=1e-7, read_sigma=1e-6, defect_rate=0.01):
        np.testing.assert_array_equal(np.abs(extract_noise(batch)) > 1e-3, batch.defect_mask)
        assert batch.defect_mask.mean() == pytest.approx(0.01, rel=0.25)


def test_sensor_variations_cover_their_ranges(synthesizer):
    parameters = synthesizer.sample_parameters(ClipSpec(400, 64, replace(PLAIN, defect_share=1)), [0], 0)
    read_electrons = parameters["read_sigma"] / ELECTRON
    assert (read_electrons.min(), read_electrons.max()) == pytest.approx((0.5, 8), rel=0.05)
    assert 4 < (parameters["quantization_step"] / parameters["read_sigma"]).max() <= 5
    assert 0.35 < (parameters["min_signal"] == 0).mean() < 0.55


def test_other_sensors_have_other_read_noise_and_are_quantized(synthesizer):
    spec = ClipSpec(200, 64, replace(PLAIN, other_sensor_probability=0.5))
    parameters = synthesizer.sample_parameters(spec, [0], 0)
    has_other_read_noise = ~np.isclose(parameters["read_sigma"], READ_SIGMA, rtol=1e-4)
    np.testing.assert_array_equal(has_other_read_noise, parameters["quantization_step"] > 1e-4)
    assert has_other_read_noise.mean() == pytest.approx(0.5, abs=0.1)
    assert parameters["black_floor"].any() and not parameters["black_floor"][parameters["min_signal"] == 0].any()


def test_black_floor_replaces_only_the_black_level(synthesizer):
    (batch,) = generate_flat_clip(synthesizer, 0, quantization_step=0.02, black_floor=0.001)
    np.testing.assert_allclose(batch.noisy[batch.noisy.abs() < 0.03].unique(), [-0.02, 0.001, 0.02], rtol=1e-5)


def test_monochrome_scenes_render_gray(synthesizer):
    (batch,) = synthesizer.generate_clip(ClipSpec(8, 64, replace(PLAIN, monochrome_probability=1)), [0], 0)
    assert render_target(batch).std(1).max() < 1e-3 and batch.gains.max() < 1.4


def test_scenes_continue_across_steps_until_a_cut(synthesizer):
    spec = ClipSpec(17, 64, PLAIN, frame_count=2, persistent=True)
    earlier, later = (synthesizer.generate_clip(spec, [0], step) for step in (1, 1 + SCENE_GROUP_COUNT))
    is_same_scene = (earlier[1].camera_rgb - later[0].camera_rgb).abs().amax((1, 2, 3)) < 1e-6
    assert is_same_scene.equal(later[0].is_first == 0) and 0 < is_same_scene.sum() < 17
    assert 0 < later[0].is_reset.sum() < later[0].is_first.sum()
    assert not earlier[1].noisy[is_same_scene].equal(later[0].noisy[is_same_scene])


@pytest.mark.parametrize("key", ["camera_motion_probability", "object_probability"])
def test_motion_changes_the_ground_truth(synthesizer, key):
    first, *_, last = synthesizer.generate_clip(ClipSpec(32, 64, replace(PLAIN, **{key: 1}), frame_count=4), [0], 0)
    assert ((first.camera_rgb - last.camera_rgb).abs().amax((1, 2, 3)) > 0.01).sum() >= 8


@pytest.mark.parametrize(("mode", "index_count"), [("bilinear", 1), ("bicubic", 1), ("bicubic", 3)])
def test_cpu_and_gpu_texture_samplers_agree(synthesizer, mode, index_count):
    generator, textures = torch.Generator().manual_seed(0), synthesizer.pool.textures
    indices = torch.randint(len(textures), (4, index_count), generator=generator)
    # Multiples of 1/32, which is the resolution of OpenCV's coordinates. Some are outside the texture.
    coordinates = torch.randint(-20 * 32, (textures.shape[-1] + 20) * 32, (4, 3, 2, 8, 8), generator=generator) / 32
    arguments = textures, indices, coordinates, mode
    torch.testing.assert_close(
        layers._remap_with_opencv(*arguments), layers._remap_with_torch(*arguments), atol=1e-3, rtol=0
    )


def test_unresampled_stills_reproduce_the_image():
    Path("images").mkdir()
    image = np.random.default_rng(0).choice(np.uint8([40, 200]), (96, 96, 1)).repeat(3, 2)
    for name in "ab":
        cv2.imwrite(f"images/{name}.png", image)
    (batch,) = create_synthesizer("images", 32).generate_clip(ClipSpec(20, 32, PLAIN), [0], 0)
    distance = ((render_target(batch) * 255 - 120).abs() - 80).abs().amax((1, 2, 3))
    assert (distance < 0.2).sum() >= 10


def test_clips_are_detected_and_played_in_order():
    for directory in ("data/clip", "data/stills"):
        Path(directory).mkdir(parents=True)
    ramp = np.linspace(0, 6, 64).astype(np.uint8)[:, None, None] * np.ones((64, 64, 3), np.uint8)
    writer = cv2.VideoWriter("data/video.avi", cv2.VideoWriter.fourcc(*"MJPG"), 30, (64, 64))
    for index in range(12):
        cv2.imwrite(f"data/clip/frame{index}.png", 20 + 15 * index + ramp)
        writer.write(20 + 15 * index + ramp)
        cv2.imwrite(f"data/stills/{index}.png", np.roll(create_test_image(64, 64, index), 23 * index, 0))
    writer.release()
    scenes = SceneDataset.open(Path("data"), with_clips=True)
    assert (sorted(scenes.segments), len(scenes.items)) == (["clip/frame0.png#0", "video.avi#0"], 14)
    clip_items = [item for item in scenes.items if item.origin in scenes.segments]
    clips_only = SceneDataset(scenes.directory, clip_items, scenes.segments)
    synthesizer = ClipSynthesizer(clips_only, Sensor.load("os04a10"), "raw", 16, torch.device("cpu"))
    clip = synthesizer.generate_clip(ClipSpec(8, 16, PLAIN, frame_count=5), [0], 0)
    levels = torch.stack([render_target(batch).mean((1, 2, 3)) * 255 for batch in clip])
    np.testing.assert_allclose(levels.diff(dim=0).abs(), 15, atol=1.5)


def test_point_sources_spread_beyond_one_pixel():
    image = synthetic_scenes.generate_point_sources(128, np.random.default_rng(0))[..., 1]
    row, column = np.unravel_index(image.argmax(), image.shape)
    neighbourhood = np.roll(image - image.min(), (3 - row, 3 - column), (0, 1))[:7, :7]
    assert 0.15 < neighbourhood[3, 3] / neighbourhood.sum() < 0.6
