"""Checkpoints and training states in tests/released, each written by the release that introduced its version."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from edgedenoise.checkpoint import Checkpoint

RELEASED = Path(__file__).parents[1] / "released"


@pytest.mark.parametrize("version", [1, 2])
def test_released_checkpoint_gives_the_same_output_and_fine_tunes(cli, photos, version):
    path = RELEASED / f"checkpoint-{version}.safetensors"
    checkpoint = Checkpoint.load(path)
    output = checkpoint.network(torch.linspace(0, 1, 256).reshape(1, 16, 4, 4)).image
    np.testing.assert_allclose(output.detach(), np.load(RELEASED / f"checkpoint-{version}-output.npy"), atol=1e-5)
    result = cli("train --steps 1 --set stages.crop=32 --set validation_crop=16 --data", photos, "--init", path)
    assert result.code == 0 and "not loaded" not in result.err
    assert (
        checkpoint.contract.input_curve
        == Checkpoint.load("runs/finetune/model.safetensors").contract.input_curve
        == "sqrt"
    )
    assert cli("export runs/finetune/model.safetensors --target tflite --size 64x64").code == 0


@pytest.mark.parametrize(("version", "saved_step", "final_step"), [(1, 1, 3), (2, 13, 16)])
def test_released_training_state_resumes(cli, photos, version, saved_step, final_step):
    Path("run").mkdir()
    shutil.copy(RELEASED / f"state-{version}.safetensors", "run/state.safetensors")
    arguments = "train", RELEASED / f"state-{version}.toml", "-o run --json --data", photos
    assert cli(*arguments, "--seed 1").fails_with("another seed")
    result = cli(*arguments)
    assert result.json["steps"] == final_step and f"resuming run at step {saved_step}" in result.err
    assert Checkpoint.load("run/model.safetensors").contract.input_curve == "sqrt"


def test_run_resumes_after_its_initial_checkpoint_changed_curve(cli, photos):
    """A run from a bundled checkpoint outlives a release that replaces it."""
    checkpoint = Checkpoint.load(RELEASED / "checkpoint-2.safetensors")
    checkpoint.save(Path("initial.safetensors"))
    arguments = (
        "train --steps 1 --set stages.crop=32 --set validation_crop=16 --init initial.safetensors --data",
        photos,
    )
    assert cli(*arguments).code == 0
    checkpoint.network.convert_input_curve("signed_sqrt")
    checkpoint.description = replace(checkpoint.description, input_curve="signed_sqrt")
    checkpoint.save(Path("initial.safetensors"))
    result = cli(*arguments)
    assert result.code == 0 and "resuming" in result.err and "not loaded" not in result.err
    assert Checkpoint.load("runs/finetune/model.safetensors").contract.input_curve == "sqrt"
