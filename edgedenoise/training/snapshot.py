"""A checkpoint of the network in training, prepared for export and validated as it will be deployed."""

import copy
import dataclasses
import math
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from edgedenoise.checkpoint import Checkpoint, Description
from edgedenoise_export.quantization import fake_quantization, rounding
from edgedenoise_export.quantization.fake_quantization import FakeQuantizer
from edgedenoise_runtime import serialization
from edgedenoise_runtime.errors import Error

from .pipeline import Pipeline
from .recipe import Recipe
from .state import TrainingState
from .validation import Validator


class Snapshot(NamedTuple):
    checkpoint: Checkpoint
    scores: dict[str, float]
    preview: Tensor


def _describe_recipe(recipe: Recipe) -> dict[str, Any]:
    """Paths are reduced to file names, because checkpoints are shared and directory names may be private."""
    file_names = {key: Path(name).name for key in ("sensor", "init", "teacher") if (name := getattr(recipe, key))}
    recipe_snapshot: dict[str, Any] = serialization.to_dict(recipe) | file_names
    recipe_snapshot["perceptual"]["vgg"] = Path(recipe.perceptual.vgg).name
    return recipe_snapshot


def create_snapshot(
    recipe: Recipe,
    state: TrainingState,
    description: Description,
    calibration_inputs: list[Tensor],
    validator: Validator,
) -> Snapshot:
    """`description` is that of the initial model. If the last stage quantizes, the scores are those of INT8."""
    objective, device, quantize = state.objective, calibration_inputs[0].device, recipe.stages[-1].quantize
    network = copy.deepcopy(objective.network)
    is_storable = all(weight.half().isfinite().all() for weight in network.parameters())
    if objective.pipeline.dtype == torch.float16:
        # Training saw the weights rounded to float16.
        network.half().float()
    if state.has_ranges:
        ranges = objective.simulation.get_ranges()
    else:
        ranges = fake_quantization.calibrate_ranges(network, calibration_inputs)
    is_rounded = state.step == 0 and description.quantization_aware
    scores, preview = {"": math.nan}, torch.empty(0)
    if is_storable and all(math.isfinite(high - low) for low, high in ranges.values()):
        quantizer = FakeQuantizer(network).to(device)
        quantizer.set_ranges(ranges)
        with fake_quantization.hook_activations(network, quantizer.quantize) if quantize else nullcontext():
            if not is_rounded and (quantize or fake_quantization.is_integer_only(network)):
                rounding.round_weights(network, calibration_inputs)
            scores, preview = validator.validate(Pipeline(network, recipe.white_balanced, quantize))
    if not all(map(math.isfinite, scores.values())):
        raise Error(
            f"the network outputs NaN at step {state.step}; the last good checkpoint is intact. Lower optimizer.rate"
        )
    record = {
        "recipe": _describe_recipe(recipe),
        "steps": state.step,
        "minutes": round(state.seconds / 60, 1),
        "device": device.type,
        "validation": scores,
    }
    description = dataclasses.replace(
        description,
        input_curve=network.input_curve,
        ranges=ranges,
        quantization_aware=state.has_ranges and quantize,
        history=(*description.history, record),
    )
    return Snapshot(Checkpoint(network, description), scores, preview)
