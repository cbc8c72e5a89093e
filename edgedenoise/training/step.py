"""One optimization step. It never synchronizes with the device, so on a GPU it runs as one CUDA graph."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from edgedenoise.data.synthesis.batches import Batch
from edgedenoise.data.synthesis.synthesizer import SCENE_GROUP_COUNT, ClipSpec, ClipSynthesizer, PackedParameters
from edgedenoise_export.network_output import State
from edgedenoise_runtime.errors import Error, get_last_line

from .distributed import DistributedContext
from .objective import Objective, Terms
from .optimizers.soap import Soap
from .recipe import Recipe
from .state import TrainingState
from .teacher_cache import TeacherCache

# Eager steps before the capture. They compile the kernels, and create all optimizer state.
EAGER_STEP_COUNT = 14
# Keeps float16 gradients above the format's underflow.
FLOAT16_LOSS_SCALE = 256.0
GRADIENT_NORM_SMOOTHING = 0.02


@functools.cache
def _compile(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, dynamic=False)


def check_compiler(device: torch.device) -> None:
    try:
        _compile(torch.neg)(torch.ones(2, device=device))
    except RuntimeError as error:
        raise Error(f"--compile needs a working C++ compiler; torch reports: {get_last_line(error)}") from error


class StepRunner:
    """Runs the steps of one stage. `terms` holds the last step's weighted loss terms, on the device."""

    def __init__(
        self,
        recipe: Recipe,
        spec: ClipSpec,
        state: TrainingState,
        source: ClipSynthesizer | TeacherCache,
        context: DistributedContext,
        use_compiler: bool,
    ) -> None:
        self._recipe, self._spec, self._state, self._source = recipe, spec, state, source
        self._seed, self._device = (recipe.seed, context.rank), context.device
        self._objective: Objective = state.objective
        self._module: nn.Module = self._objective
        if context.world_size > 1:
            self._module = nn.parallel.DistributedDataParallel(self._objective, find_unused_parameters=True)
        self._compile_function = _compile if use_compiler else lambda function: function
        self._compile_network = use_compiler and self._device.type == "cuda"
        self._graph: torch.cuda.CUDAGraph | None = None
        self._uses_graph = (
            self._device.type == "cuda"
            and context.world_size == 1
            and isinstance(source, ClipSynthesizer)
            and source.is_capturable(spec)
        )
        self._step_count = 0
        self._parameters: PackedParameters | None = None
        self._progress, self._skipped_step_count = (
            torch.zeros((), device=self._device),
            torch.zeros((), device=self._device),
        )
        self._recurrent_state = self._allocate_recurrent_state()
        self.terms: Terms = {}

    @property
    def is_warming_up(self) -> bool:
        """Whether the last step's duration may include compilation or capture."""
        is_compiled = self._compile_function is _compile
        return self._step_count <= (EAGER_STEP_COUNT + 1 if self._uses_graph else is_compiled)

    def _allocate_recurrent_state(self) -> State:
        """Return the step's state buffers. The training state keeps a copy for each group of scenes."""
        geometry, size, buffers = self._objective.network.geometry, self._spec.crop_size, {}
        for spec in geometry.states:
            shape = SCENE_GROUP_COUNT, self._spec.batch_size, *spec.get_shape(size, size)[1:]
            stored = self._state.recurrent_state.get(spec.name)
            stored = stored if stored is not None and stored.shape == shape else torch.zeros(shape)
            self._state.recurrent_state[spec.name] = stored.to(self._device)
            buffers[spec.name] = torch.zeros(shape[1:], device=self._device).permute(0, 3, 1, 2)
        return buffers

    def pop_skipped_step_count(self) -> int:
        """Return the number of steps since the last call whose loss or gradient was not finite. This synchronizes."""
        count = int(self._skipped_step_count)
        self._skipped_step_count.zero_()
        return count

    def run_step(self, progress: float) -> None:
        step, group = self._state.step, self._state.step % SCENE_GROUP_COUNT
        self._progress.fill_(progress)
        for optimizer in self._state.optimizers:
            for options in optimizer.param_groups:
                options["lr"].fill_(self._recipe.optimizer.get_learning_rate(progress) * options.get("lr_factor", 1))
        for name, buffer in self._recurrent_state.items():
            buffer.copy_(self._state.recurrent_state[name][group].permute(0, 3, 1, 2))
        if self._uses_graph:
            self._run_graph(step)
        else:
            self._optimize(self._source.generate_clip(self._spec, self._seed, step))
        for name, buffer in self._recurrent_state.items():
            self._state.recurrent_state[name][group] = buffer.permute(0, 2, 3, 1)
        self._step_count += 1

    def _run_graph(self, step: int) -> None:
        synthesizer = self._source
        assert isinstance(synthesizer, ClipSynthesizer)
        values, shapes = PackedParameters.pack(synthesizer.sample_parameters(self._spec, self._seed, step))
        self._parameters = self._parameters or PackedParameters(values.to(self._device), shapes)
        self._parameters.values.copy_(values.pin_memory(), non_blocking=True)
        if self._step_count < EAGER_STEP_COUNT:
            self._optimize(synthesizer.render_clip(self._spec, self._parameters, self._compile_function))
            return
        if self._graph is None:
            self._graph = torch.cuda.CUDAGraph()
            self._objective.zero_grad()
            with torch.cuda.graph(self._graph, stream=torch.cuda.current_stream()):
                self._optimize(synthesizer.render_clip(self._spec, self._parameters, self._compile_function))
        for optimizer in self._state.optimizers:
            if isinstance(optimizer, Soap):
                optimizer.advance()
        self._graph.replay()

    def _optimize(self, clip: list[Batch]) -> None:
        # The first frame's state requires a gradient only so that one compiled graph serves every frame.
        keep_factor = 1 - clip[0].is_reset[:, None, None, None]
        state = {
            name: (buffer * keep_factor).requires_grad_(self._compile_network)
            for name, buffer in self._recurrent_state.items()
        }
        terms, state = self._module(clip, state, self._progress, self._compile_function, self._compile_network)
        loss = torch.stack(list(terms.values())).sum()
        loss_scale = FLOAT16_LOSS_SCALE if self._objective.pipeline.dtype == torch.float16 else 1.0
        self._objective.zero_grad()
        (loss * loss_scale).backward()
        self._normalize_gradients(loss_scale)
        for optimizer in self._state.optimizers:
            optimizer.step()
        for name, buffer in self._recurrent_state.items():
            buffer.copy_(state[name].detach().nan_to_num(0, 0, 0))
        self.terms = {name: term.detach() for name, term in terms.items()}

    @torch.no_grad()
    def _normalize_gradients(self, loss_scale: float) -> None:
        """Remove `loss_scale`, clip to `max_gradient_ratio` times the running norm, and zero non-finite gradients."""
        gradients: list[Tensor] = [value.grad for value in self._objective.parameters() if value.grad is not None]
        norm = nn.utils.get_total_norm(gradients) / loss_scale
        is_finite, mean_norm = norm.isfinite(), self._state.mean_gradient_norm
        self._skipped_step_count += ~is_finite
        clipped_norm = norm
        if ratio := self._recipe.optimizer.max_gradient_ratio:
            clipped_norm = torch.where(mean_norm > 0, torch.minimum(norm, ratio * mean_norm), norm)
            smoothed_norm = torch.where(mean_norm > 0, mean_norm.lerp(clipped_norm, GRADIENT_NORM_SMOOTHING), norm)
            mean_norm.copy_(torch.where(is_finite, smoothed_norm, mean_norm))
        factor = torch.where(is_finite, clipped_norm / (norm * loss_scale), 0)
        for gradient in gradients:
            gradient.mul_(factor).nan_to_num_(0, 0, 0)
