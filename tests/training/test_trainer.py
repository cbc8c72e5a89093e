import dataclasses
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import cv2
import pytest
import torch
from safetensors.torch import load_file, save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from edgedenoise import Runtime
from edgedenoise.checkpoint import Checkpoint
from edgedenoise.training import recipe, trainer
from edgedenoise.training.losses import pixel
from edgedenoise.training.step import StepRunner
from support import COMMAND, GAINS, SMALL_OPTIONS, compute_psnr, create_test_image, simulate_raw_frame

SMALL_RUN = "--set stages={crop=32,batch=2,precision='float32'} --set validation_crop=16 --set validations=1"
# torchvision's numbering of VGG19's convolutions.
VGG19 = (0, 2, 5, 7, 10, 12, 14, 16, 19, 21, 23, 25, 28, 30, 32, 34)


@pytest.fixture
def vgg():
    torch.manual_seed(0)
    tensors = {f"features.{index}.weight": torch.randn(4, 4 if index else 3, 3, 3) / 4 for index in VGG19}
    save_file(tensors | {f"features.{index}.bias": torch.rand(4) / 10 for index in VGG19}, "vgg.safetensors")
    return "--set perceptual.vgg=vgg.safetensors --set discriminator_width=4"


def get_small_options(architecture):
    if "video" in architecture:
        options = {"widths": [8, 8], "lapped_widths": [8], "encoder": "3-8-1", "bottleneck": "", "decoder": ""}
    else:
        options = (
            {"width": 4, "blocks": 1} if "scunet" in architecture else SMALL_OPTIONS[architecture.partition("-")[0]]
        )
    return " ".join(f"--set options.{key}={json.dumps(value, separators=(',', ':'))}" for key, value in options.items())


def read_logged_losses(directory):
    events = EventAccumulator(directory).Reload()
    assert events.Tags()["images"]
    return {tag.removeprefix("loss/") for tag in events.Tags()["scalars"] if tag.startswith("loss/")}


@pytest.mark.parametrize("name", recipe.list_recipe_names())
def test_every_recipe_runs(cli, photos, vgg, name, monkeypatch):
    monkeypatch.setattr(trainer, "CALIBRATION_BATCH_COUNT", 1)
    Checkpoint.untrained("scunet", {"width": 4, "blocks": 1}).save(Path("teacher.safetensors"))
    Checkpoint.untrained("edge", SMALL_OPTIONS["edge"]).save(Path("initial.safetensors"))
    settings = recipe.load_recipe(name, teacher="teacher", init="edge")
    overrides = get_small_options(settings.architecture) if settings.architecture else "--init initial.safetensors"
    steps = 2 * len(settings.stages)
    arguments = f"train {name} -o run --steps {steps} --teacher teacher.safetensors --json"
    overrides += " --set keep_best=false"
    assert cli(arguments, SMALL_RUN, vgg, overrides, "--data", photos).json["steps"] == steps
    assert read_logged_losses("run") - {"discriminator"} == {
        term for term, weight in vars(settings.loss).items() if weight
    }
    assert Checkpoint.load("run/model.safetensors").description.ranges


def test_crops_need_no_padding_so_that_the_loss_covers_every_border(cli, photos, monkeypatch):
    sizes, compute_log_mse = [], pixel.PixelLosses.compute_log_mse

    def record_size(losses):
        sizes.append(losses.image.shape[2:])
        return compute_log_mse(losses)

    monkeypatch.setattr(pixel.PixelLosses, "compute_log_mse", record_size)
    overrides = "--set stages.crop=24 --set loss.log_mse=1"
    cli("train edge -o run --steps 1", SMALL_RUN, overrides, get_small_options("edge"), "--data", photos)
    multiple = Checkpoint.load("run/model.safetensors").network.geometry.multiple
    assert 24 % multiple and sizes == [(32, 32)]


def test_recipes_match_the_papers():
    restormer, thunder = recipe.load_recipe("thesis-restormer"), recipe.load_recipe("thunder-paper")
    stages = [restormer.get_stage(restormer.compute_progress(step, 0)) for step in (91_990, 92_010, 156_000, 299_999)]
    assert [(stage.crop, stage.batch) for stage in stages] == [(128, 16), (160, 10), (192, 8), (384, 2)]
    rates = [
        thunder.optimizer.get_learning_rate(thunder.compute_progress(step, 0)) for step in (0, 49_999, 50_000, 150_000)
    ]
    assert rates == [2e-4, 2e-4, 1e-4, 2.5e-5]


def load_state_tensors(directory):
    return load_file(f"{directory}/state.safetensors")


@pytest.mark.parametrize(("name", "stop_signal"), [("edge", signal.SIGKILL), ("edge-video", signal.SIGINT)])
def test_a_stopped_run_resumes_exactly(cli, photos, vgg, name, stop_signal):
    extras = "--set loss.adversarial=0.1 --set loss.feature=1 --teacher edge-lite --threads 1"
    arguments = f"train {name} --steps 20 --data {photos} {SMALL_RUN} {vgg} {get_small_options(name)} {extras}"
    assert cli(arguments, "-o uninterrupted").code == 0
    process = subprocess.Popen([*COMMAND, *arguments.split(), "-o", "resumed", "--set", "save_seconds=0"])
    state = Path("resumed/state.safetensors")
    while process.poll() is None and not (
        state.exists() and any(key.startswith("0/") for key in load_state_tensors("resumed"))
    ):
        time.sleep(0.02)
    process.send_signal(stop_signal)
    assert process.wait() != 0
    assert "resuming" in cli(arguments, "-o resumed").err
    uninterrupted, resumed = load_state_tensors("uninterrupted"), load_state_tensors("resumed")
    assert all(uninterrupted[key].equal(resumed[key]) for key in uninterrupted)
    assert cli(arguments, "-o resumed --seed 5").fails_with("another seed")


def test_two_processes_under_torchrun(cli, photos, vgg):
    arguments = f"train edge-video --steps 14 --data {photos} {SMALL_RUN} {vgg} {get_small_options('edge-video')}"
    arguments += " --set loss.adversarial=0.1 --json"
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    command = [
        *launcher,
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
        "-m",
        "edgedenoise",
        *arguments.split(),
    ]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    result = subprocess.run([*command, "-o", "two"], capture_output=True, text=True, timeout=240, env=loopback)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["steps"] == 14
    assert cli(arguments, "-o one").code == 0
    key = "module/network.output_conv.weight"
    assert 0 < (load_state_tensors("two")[key] - load_state_tensors("one")[key]).abs().max() < 0.05


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_compiled_losses_match_eager(cli, photos, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", os.path.abspath("inductor"))
    arguments = (
        f"train edge --steps 1 --data {photos} {SMALL_RUN} {get_small_options('edge')} --set augment.drawn_share=0.5"
    )
    assert cli(arguments, "-o eager").code == cli(arguments, "-o compiled --compile").code == 0
    eager, compiled = (EventAccumulator(directory).Reload() for directory in ("eager", "compiled"))
    for term in read_logged_losses("eager"):
        assert compiled.Scalars(f"loss/{term}")[0].value == pytest.approx(
            eager.Scalars(f"loss/{term}")[0].value, rel=1e-3
        )


def test_fine_tuning_stores_the_sensor_in_the_model(cli, photos):
    noise = "[noise]\nconversion_gain = 4\nmax_analog_gain = 8\nnsat = 900\nct1n = 1e-3\nct2n = 2e-3"
    Path("my.toml").write_text(f'name = "mine"\nbayer = "GRBG"\nbits = 10\nblack_level = 50\n{noise}')
    assert cli("train --sensor my.toml --init edge --steps 2", SMALL_RUN, "--data", photos).code == 0
    assert cli("export runs/finetune/model.safetensors --int8").code == 0
    runtime = Runtime("student_q.onnx")
    assert (runtime.sensor.name, runtime.sensor.bayer, runtime.sensor.bits) == ("mine", "GRBG", 10)
    assert cli("verify student_q.onnx").fails_with("--checkpoint")
    assert str(Path.cwd()) not in runtime.contract.to_json()


def test_white_balanced_model_gets_balanced_input():
    from edgedenoise_export.verification.reference import RecordingBackend, TorchBackend

    checkpoint = Checkpoint.load("edge")
    checkpoint.description = dataclasses.replace(checkpoint.description, white_balanced=True)
    recorder, scene = RecordingBackend(TorchBackend(checkpoint.to_exportable(int8=False))), create_test_image()
    assert compute_psnr(Runtime(recorder).process(simulate_raw_frame(scene), GAINS), scene) > 24
    Runtime(recorder).process(simulate_raw_frame(scene * 0 + 128, electrons=1e6))
    assert recorder.input_cells[-1].std() < 0.002


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nonesuch", "neither a file"),
        ("edge --set loss.l2=1", "unknown key 'loss.l2'"),
        ("edge --set lessons=5", "requires loss.feature=0"),
        ("edge --set options.lapped=[8]", "lapped takes 2 or 3 widths"),
        ("edge-video --teacher edge --set lessons=5 --set loss.response=1", "recurrent"),
        ("edge --set seed=" + "[" * 5000, "nested"),
        ("edge --steps 0", "above 0"),
        ("thesis-sr1", "needs a teacher"),
        ("thesis-unet --set loss.perceptual=1 --set perceptual.vgg=example/absent", "--download"),
        ("edge --set loss.coarse=1", "Thunder's"),
        ("edge --init edge-lite --set architecture=unet", "none of the initial weights"),
    ],
)
def test_invalid_arguments_report_error(cli, photos, arguments, message):
    assert cli("train", arguments, "--data", photos).fails_with(message)


def test_nan_stops_the_run_and_keeps_the_last_good_state(cli, photos, monkeypatch):
    original_loss, call_indices = pixel.compute_pre_isp_log_mse, itertools.count()

    def inject_nan(*images):
        return original_loss(*images) * (torch.nan if next(call_indices) == 6 else 1)

    monkeypatch.setattr(pixel, "compute_pre_isp_log_mse", inject_nan)
    result = cli(
        "train edge -o run --steps 10",
        SMALL_RUN,
        get_small_options("edge"),
        "--set validations=5 --set save_seconds=0 --data",
        photos,
    )
    assert result.fails_with("NaN or infinite at step 7")
    assert all(value.isfinite().all() for value in load_state_tensors("run").values())
    assert Checkpoint.load("run/model.safetensors").description.history[-1]["steps"] == 6


def test_time_budget_follows_the_clock(cli, photos, monkeypatch):
    clock, run_step = SimpleNamespace(seconds=0.0), StepRunner.run_step

    def run_slow_step(runner, progress):
        clock.seconds += 7
        run_step(runner, progress)

    monkeypatch.setattr(StepRunner, "run_step", run_slow_step)
    monkeypatch.setattr(trainer, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    assert (
        cli("train edge --minutes 1 --json", SMALL_RUN, get_small_options("edge"), "--data", photos).json["steps"] == 9
    )


def test_fine_tuning_never_writes_a_worse_model(cli, photos):
    arguments = "train --init edge-lite --steps 3 --set optimizer.rate=0.05 --json", SMALL_RUN, "--data", photos
    kept, last = cli(*arguments, "-o kept").json, cli(*arguments, "-o last --set keep_best=false").json
    assert (kept["checkpoint_step"], kept["change_db"], last["checkpoint_step"]) == (0, 0, 3)
    assert last["validation"]["noisy mean"] < kept["validation"]["noisy mean"] - 1
    initial, written = (Checkpoint.load(name) for name in ("edge-lite", "kept/model.safetensors"))
    torch.testing.assert_close(written.network.state_dict(), initial.network.state_dict(), atol=0, rtol=0)


def test_damaged_images_are_skipped(cli, photos):
    shutil.copytree(photos, "images")
    for index in range(6):
        Path(f"images/damaged-{index}.jpg").write_bytes(b"\xff\xd8\xff" + bytes(100))
    result = cli("train edge --data images --steps 2", SMALL_RUN, get_small_options("edge"))
    assert result.code == 0 and result.err.count("skipped a scene") == 6


def test_video_model_fine_tunes_on_clips_with_a_teacher(cli):
    Path("clips/pan").mkdir(parents=True)
    scene = create_test_image(96, 160)
    for index in range(24):
        cv2.imwrite(f"clips/pan/{index}.png", scene[:, index : index + 96])
    distillation = "--teacher edge-lite --set loss.response_mse=0.5 --set loss.feature=0.1"
    result = cli("train --init edge-video-lite --data clips --steps 2", SMALL_RUN, distillation)
    assert result.code == 0 and "found 2 clip segments" in result.err and "against the initial model" in result.out
    assert cli("export runs/finetune/model.safetensors --int8").code == 0
    assert [state.name for state in Runtime("student_q.onnx").contract.states] == ["average", "state"]
