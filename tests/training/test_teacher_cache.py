import shutil
from pathlib import Path

import cv2
import pytest
import torch

from edgedenoise import Error, Sensor
from edgedenoise.data.sources.scenes import SceneDataset
from edgedenoise.data.synthesis.augmentation import Augmentation
from edgedenoise.data.synthesis.synthesizer import ClipSpec, ClipSynthesizer
from edgedenoise.training.pipeline import render_target
from edgedenoise.training.teacher_cache import TeacherCache


def generate_batch(photos, run_teacher, batch_size, drawn_share=0.0):
    synthesizer = ClipSynthesizer(SceneDataset.open(photos), Sensor.load("os04a10"), "raw", 48, torch.device("cpu"))
    low_noise = Augmentation(gain_db=(-20, -20), defect_share=0, drawn_share=drawn_share)
    cache = TeacherCache(Path("cache"), 4, 48, synthesizer, run_teacher)
    return cache.generate_clip(ClipSpec(batch_size, 32, low_noise), [0], 0)[0]


def test_replayed_crops_are_bggr_and_aligned_with_the_teacher_output(photos):
    batch = generate_batch(photos, lambda batch: render_target(batch) / 2, 24)
    for row, column, channel in ((0, 0, 2), (0, 1, 1), (1, 0, 1), (1, 1, 0)):
        error = batch.noisy[:, 0, row::2, column::2] - batch.camera_rgb[:, channel, row::2, column::2]
        assert error.abs().max() < 0.02
    torch.testing.assert_close(batch.teacher_srgb * 2, render_target(batch), atol=0.01, rtol=0)
    assert len({crop.numpy().tobytes() for crop in batch.noisy}) > 20


def test_teacher_runs_once_for_each_record(photos):
    teacher_inputs = []

    def run_teacher(batch):
        teacher_inputs.append(batch)
        return batch.camera_rgb

    first, second = (generate_batch(photos, run_teacher, 40) for _ in range(2))
    assert len(teacher_inputs) == 4
    assert all(map(torch.equal, first, second))
    Path("cache/2.npy").write_bytes(Path("cache/2.npy").read_bytes()[:500])
    with pytest.raises(Error, match=r"2\.npy is damaged"):
        generate_batch(photos, run_teacher, 40)


def test_changed_images_get_a_new_cache(cli, photos):
    shutil.copytree(photos, "images")
    overrides = "--set lessons=2 --set stages.crop=32 --set stages.batch=2 --set validation_crop=16 --teacher edge-lite"
    small_network = "--set options.widths=[4,4,4] --set options.lapped=[4,4] --set options.down=['','','']"
    for run_name, cache_count in (("first", 1), ("same", 1), ("changed", 2)):
        if run_name == "changed":
            for path in Path("images").iterdir():
                cv2.imwrite(str(path), 255 - cv2.imread(str(path)))
        assert cli(f"train edge-lite --data images --steps 1 -o runs/{run_name}", overrides, small_network).code == 0
        assert len(list(Path("runs").glob("lessons-*"))) == cache_count


def test_synthetic_scenes_use_their_ground_truth(photos):
    batch = generate_batch(photos, None, 3, drawn_share=1)
    assert batch.teacher_srgb.equal(render_target(batch))
