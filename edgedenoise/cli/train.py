import ctypes
import platform
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from edgedenoise_runtime.errors import Error

from . import console, options

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Stop glibc from unmapping each step's tensors; faulting them in again nearly halves the speed."""
    if platform.libc_ver()[0] == "glibc":
        for setting in (_TRIM_THRESHOLD, _MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(setting, 1 << 30)


def train(
    recipe: Annotated[
        str | None, Argument(help="A bundled recipe or a TOML file. [default: edge, or finetune with --init]")
    ] = None,
    data: Annotated[Path | None, Option(help="A directory of clean images or clips, or a built dataset.")] = None,
    output: Annotated[Path | None, Option("-o", "--output", help="The run's directory. [default: runs/RECIPE]")] = None,
    steps: Annotated[int | None, Option(help="A budget in steps, in place of the recipe's.")] = None,
    minutes: Annotated[float | None, Option(help="A budget in minutes, in place of the recipe's.")] = None,
    seed: int | None = None,
    sensor: options.Profile = None,
    init: Annotated[str | None, Option(help="Start from a checkpoint, a bundled name or published weights.")] = None,
    teacher: Annotated[str | None, Option(help="The checkpoint or bundled name to distil from.")] = None,
    overrides: options.Overrides = None,
    device: options.TrainingDevice = "auto",
    threads: Annotated[int | None, Option(min=1, help="CPU threads. [default: all cores]")] = None,
    use_compiler: Annotated[bool, Option("--compile", help="Use torch.compile. Needs a C++ compiler.")] = False,
    download: options.Download = False,
    json: options.Json = False,
) -> None:
    """Train or fine-tune a model.

    Repeat the command to resume a run that was stopped.
    """
    if data is None:
        raise Error("give --data a directory of clean photos, or a dataset from edgedenoise dataset build")
    options.require_extra("train")
    import cv2
    import torch

    from edgedenoise.checkpoint import Checkpoint
    from edgedenoise.cli.interruption import GracefulShutdown
    from edgedenoise.training.distributed import init_distributed
    from edgedenoise.training.recipe import load_recipe
    from edgedenoise.training.step import check_compiler
    from edgedenoise.training.trainer import Trainer, TrainingInterrupted
    from edgedenoise.training.validation import MEAN_SCORE_KEY

    name = recipe or ("finetune" if init else "edge")
    settings = load_recipe(
        name, overrides or [], steps=steps, minutes=minutes, seed=seed, sensor=sensor, init=init, teacher=teacher
    )
    keep_freed_memory()
    if threads:
        torch.set_num_threads(threads)
        cv2.setNumThreads(threads)
    with init_distributed(device) as context, console.show_progress(context.is_main_process) as progress_callback:
        trainer = Trainer(settings, data, output or Path("runs", Path(name).stem), context, download)
        if use_compiler:
            check_compiler(context.device)
        with GracefulShutdown() as shutdown:

            def report_progress(progress: float, text: str) -> None:
                progress_callback(progress, text)
                if context.all_reduce_max(shutdown.received_signal is not None):
                    raise TrainingInterrupted

            try:
                trainer.train(report_progress, use_compiler)
            except TrainingInterrupted:
                raise Error(f"stopped at step {trainer.state.step}; repeat the command to resume") from None
    if not context.is_main_process:
        return
    state, record = trainer.state, Checkpoint.load(trainer.model_path).description.history[-1]
    score = record["validation"][MEAN_SCORE_KEY]
    result = {
        "checkpoint": str(trainer.model_path),
        "steps": state.step,
        "checkpoint_step": record["steps"],
        "validation": record["validation"],
    }
    summary = (
        f"wrote {trainer.model_path} after {state.step} steps; mean high-gain PSNR {score:.2f} dB on held-out scenes"
    )
    if state.initial_score is not None:
        result["change_db"] = score - state.initial_score
        summary += f", {result['change_db']:+.2f} dB against the initial model"
        if record["steps"] == 0:
            summary += "\nno step validated better, so the checkpoint has the initial weights; train for longer"
    print(console.to_json(result) if json else summary)
