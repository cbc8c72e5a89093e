"""The training loop: stages, validation, checkpoints and resuming."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from edgedenoise.data.sources.manifest import hash_name
from edgedenoise.data.sources.scenes import SceneDataset
from edgedenoise.data.synthesis.synthesizer import ClipSpec, ClipSynthesizer
from edgedenoise.models import Network
from edgedenoise_export.quantization import equalization, fake_quantization
from edgedenoise_runtime import serialization
from edgedenoise_runtime.errors import Error
from edgedenoise_runtime.inference.tiling import round_up
from edgedenoise_runtime.outputs import OutputPolicy

from .distributed import DistributedContext
from .initialization import initialize_model
from .objective import Objective
from .optimizers import create_optimizers
from .recipe import Recipe, Stage
from .snapshot import create_snapshot
from .state import TrainingState, read_input_curve
from .step import StepRunner
from .teacher_cache import TeacherCache, get_cache_name
from .validation import MEAN_SCORE_KEY, Validator

log = logging.getLogger("edgedenoise")
ProgressCallback = Callable[[float, str], None]
MODEL_FILE_NAME, STATE_FILE_NAME = "model.safetensors", "state.safetensors"
CALIBRATION_BATCH_COUNT, CALIBRATION_BATCH_SIZE, CALIBRATION_FRAME_COUNT = 12, 4, 4
CALIBRATION_SEED = (0, 3 << 32)
LOG_INTERVAL_STEPS = 50
# If the dataset does not fit in the texture pool, the pool is reloaded after each texture has served this many scenes.
SCENES_PER_TEXTURE = 24


class TrainingInterrupted(KeyboardInterrupt):
    """Raised by the progress callback, between steps, to end a run with its state saved."""


def _get_crop_size(stage: Stage, network: Network) -> int:
    """Round up `stage.crop`, because the network's padding would hide the right and bottom borders from the loss."""
    return round_up(stage.crop, network.geometry.multiple)


class Trainer:
    """Trains one recipe into `output_directory`, and resumes an unfinished run there.

    `data` is a dataset, or the directory of one.
    """

    def __init__(
        self,
        recipe: Recipe,
        data: SceneDataset | Path,
        output_directory: Path,
        context: DistributedContext,
        download: bool = False,
    ) -> None:
        self.recipe, self.context, self.output_directory = recipe, context, output_directory
        self.model_path, self._state_path = output_directory / MODEL_FILE_NAME, output_directory / STATE_FILE_NAME
        OutputPolicy(Path(name) for name in (recipe.init, recipe.teacher) if name).reserve(
            self.model_path, explicit=True
        )
        if self.model_path.exists() and not self._state_path.exists():
            raise Error(f"{self.model_path} exists, and would be overwritten; choose another directory with -o")
        resumed_curve = read_input_curve(self._state_path) if self._state_path.exists() else None
        network, self._description, self._is_finetuning = initialize_model(recipe, resumed_curve)
        sensor, device, self._is_recurrent = self._description.sensor, context.device, bool(network.geometry.states)
        if self._is_recurrent and recipe.lessons:
            raise Error(
                f"lessons={recipe.lessons} caches single frames, which cannot train a recurrent model; set lessons=0"
            )
        scenes = data if isinstance(data, SceneDataset) else SceneDataset.open(data, with_clips=self._is_recurrent)
        training_scenes, validation_scenes = scenes.split_validation()
        max_crop_size = max(_get_crop_size(stage, network) for stage in recipe.stages)
        self.synthesizer = ClipSynthesizer(training_scenes, sensor, network.geometry.domain, max_crop_size, device)
        self._validator = Validator(validation_scenes, sensor, recipe.validation_crop, device)
        (example,) = self.synthesizer.generate_clip(
            ClipSpec(1, _get_crop_size(recipe.stages[0], network), recipe.augment), [recipe.seed], 0
        )
        self.objective = Objective(recipe, network, example, download).to(device)
        network.to(memory_format=torch.channels_last)
        setup = serialization.to_dict(recipe) | {
            "sensor": serialization.to_dict(sensor),
            "data": hash_name("\n".join(item.origin for item in scenes.items)),
            "process count": context.world_size,
        }
        del setup["save_seconds"]
        optimizers = create_optimizers(recipe.optimizer, self.objective, network, context)
        self.state = TrainingState(setup, self.objective, optimizers, torch.zeros((), device=device))
        if self._description.ranges:
            self.objective.simulation.set_ranges(self._description.ranges)
            self.state.has_ranges = True
        if self._state_path.exists():
            self.state.restore(self._state_path)
            log.info("resuming %s at step %d", output_directory, self.state.step)
        self._source = self._create_teacher_cache(max_crop_size) if recipe.lessons else self.synthesizer
        self._writer: SummaryWriter | None = None

    def _create_teacher_cache(self, crop_size: int) -> TeacherCache:
        name = get_cache_name(self.recipe.teacher, self.synthesizer, crop_size, self.recipe.augment)
        directory = self.output_directory.parent / name
        log.info("caching the teacher's outputs in %s", directory)
        return TeacherCache(
            directory,
            self.recipe.lessons,
            crop_size,
            self.synthesizer,
            lambda batch: self.objective.run_teacher(batch)[0],
        )

    @property
    def progress(self) -> float:
        return self.recipe.compute_progress(self.state.step, self.state.seconds)

    def train(
        self, progress_callback: ProgressCallback = lambda progress, text: None, use_compiler: bool = False
    ) -> None:
        """Train until the budget is spent. The main process writes the state, the checkpoint and the logs."""
        with ExitStack() as stack:
            if self.context.is_main_process:
                self._save_state()
                self._writer = stack.enter_context(SummaryWriter(self.output_directory, purge_step=self.state.step + 1))
            if self._is_finetuning and self.recipe.keep_best and self.state.step == 0:
                self._validate_and_save()
            while self.progress < 1:
                self._train_stage(self.recipe.get_stage(self.progress), progress_callback, use_compiler)
            self._save_state()
            self._validate_and_save()

    def _save_state(self) -> None:
        if self.context.is_main_process:
            self.state.save(self._state_path)

    def _generate_calibration_inputs(self) -> list[Tensor]:
        frame_count, pipeline = CALIBRATION_FRAME_COUNT if self._is_recurrent else 1, self.objective.pipeline
        crop_size = _get_crop_size(self.recipe.stages[-1], pipeline.network)
        flat_probability = self.recipe.flat_field_probability
        spec = ClipSpec(
            CALIBRATION_BATCH_SIZE, crop_size, self.recipe.augment, frame_count, flat_probability=flat_probability
        )
        clips = (
            self.synthesizer.generate_clip(spec, CALIBRATION_SEED, index) for index in range(CALIBRATION_BATCH_COUNT)
        )
        return [torch.stack([pipeline.preprocess(batch) for batch in clip]).squeeze(0) for clip in clips]

    def _create_step_runner(self, stage: Stage, use_compiler: bool) -> tuple[StepRunner, ClipSpec]:
        network, dtype = self.objective.network, self.context.resolve_dtype(stage.precision)
        if stage.quantize and not self.state.has_ranges:
            inputs = self._generate_calibration_inputs()
            equalization.equalize_channels(network, network.get_equalization_groups(), inputs)
            self.objective.simulation.set_ranges(fake_quantization.calibrate_ranges(network, inputs))
        self.state.has_ranges = stage.quantize
        self.objective.configure(stage.quantize, dtype)
        spec = ClipSpec(
            stage.batch,
            _get_crop_size(stage, network),
            self.recipe.augment,
            stage.frame_count if self._is_recurrent else 1,
            persistent=self._is_recurrent,
            flat_probability=self.recipe.flat_field_probability * ("field" in self.objective.weights),
        )
        log.info(
            "%d crops of %d px%s on %s, in %s%s",
            stage.batch,
            spec.crop_size,
            f" and {spec.frame_count} frames" * self._is_recurrent,
            self.context.device,
            str(dtype).removeprefix("torch."),
            ", simulating INT8" * stage.quantize,
        )
        return StepRunner(self.recipe, spec, self.state, self._source, self.context, use_compiler), spec

    @contextmanager
    def _register_hooks(self, stage: Stage) -> Iterator[None]:
        objective = self.objective
        with ExitStack() as hooks:
            if stage.quantize:
                hooks.enter_context(
                    fake_quantization.hook_activations(objective.network, objective.simulation.quantize)
                )
            layers = objective.get_monitored_layers()
            hooks.enter_context(fake_quantization.register_forward_hooks(layers, objective.record_layer_output))
            yield

    def _train_stage(self, stage: Stage, progress_callback: ProgressCallback, use_compiler: bool) -> None:
        runner, spec = self._create_step_runner(stage, use_compiler)
        while self.progress < stage.until:
            validation_count = self.recipe.validations
            end_progress = min(stage.until, (int(self.progress * validation_count + 1e-9) + 1) / validation_count)
            with self._register_hooks(stage):
                self._train_until(end_progress, runner, spec, progress_callback)
            if self.progress < stage.until:
                self._validate_and_save()

    def _train_until(
        self, end_progress: float, runner: StepRunner, spec: ClipSpec, progress_callback: ProgressCallback
    ) -> None:
        state, pool = self.state, self.synthesizer.pool
        # Reading the loss stalls a GPU, and costs nothing on a CPU.
        check_interval = LOG_INTERVAL_STEPS if self.context.device.type == "cuda" else 1
        steps_per_epoch = max(len(pool.textures) * SCENES_PER_TEXTURE // spec.batch_size, 500)
        save_time = step_start_time = time.monotonic()
        loss = 0.0
        while self.progress < end_progress:
            pool.select_epoch(state.step // steps_per_epoch, (self.recipe.seed, self.context.rank))
            runner.run_step(self.progress)
            state.step += 1
            if (state.step - 1) % check_interval == 0:
                loss = self._check_and_log_loss(runner, check_interval)
            step_seconds, step_start_time = time.monotonic() - step_start_time, time.monotonic()
            state.seconds += 0 if runner.is_warming_up else self.context.all_reduce_max(step_seconds)
            try:
                progress_callback(self.progress, f"step {state.step}, loss {loss:.3f}")
            except TrainingInterrupted:
                self._save_state()
                raise
            if step_start_time - save_time >= self.recipe.save_seconds:
                self._save_state()
                save_time = step_start_time = time.monotonic()

    def _check_and_log_loss(self, runner: StepRunner, step_count: int) -> float:
        """Raise `Error` if the last `step_count` steps diverged. In float16, a rare overflow only skips a step."""
        is_float16 = self.objective.pipeline.dtype == torch.float16
        if runner.pop_skipped_step_count() > (step_count // 2 if is_float16 else 0):
            raise Error(
                f"the loss became NaN or infinite at step {self.state.step}; the last good state is intact in "
                f"{self.output_directory}. Lower optimizer.rate, or set stages.precision=float32"
            )
        values = dict(zip(runner.terms, torch.stack(list(runner.terms.values())).tolist(), strict=True))
        if self._writer and self.state.step % LOG_INTERVAL_STEPS == 1:
            for name, value in values.items():
                self._writer.add_scalar(f"loss/{name}", value, self.state.step)
        return float(sum(values.values()))

    def _validate_and_save(self) -> None:
        """Write a checkpoint, unless this is a fine-tuning run and an earlier checkpoint validated better."""
        if not self._writer:
            return
        state, inputs = self.state, self._generate_calibration_inputs()
        checkpoint, scores, preview = create_snapshot(self.recipe, state, self._description, inputs, self._validator)
        log.info("step %d: %s", state.step, ", ".join(f"{name} {score:.2f}" for name, score in scores.items()))
        for name, score in scores.items():
            self._writer.add_scalar(f"validation/{name}", score, state.step)
        self._writer.add_image("input, output, ground truth", preview, state.step)
        score = scores[MEAN_SCORE_KEY]
        if state.step == 0:
            state.initial_score = score
        is_worse = state.initial_score is not None and state.best_score is not None and score < state.best_score
        if not is_worse or not self.model_path.exists():
            checkpoint.save(self.model_path)
            state.best_score = score
            self._save_state()
