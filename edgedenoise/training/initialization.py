"""A run's initial network: random, one of our checkpoints, or published weights (thesis §3.4.3.1)."""

import dataclasses
import logging
import pickle
import re
from pathlib import Path

import torch
from torch import Tensor

from edgedenoise import models
from edgedenoise.checkpoint import Checkpoint, Description, read_tensors
from edgedenoise_runtime import bundled
from edgedenoise_runtime.contract import InputCurve
from edgedenoise_runtime.errors import Error, get_last_line
from edgedenoise_runtime.sensor import Sensor

from .recipe import Recipe

log = logging.getLogger("edgedenoise")


def _read_published_weights(path: Path) -> dict[str, Tensor]:
    """The authors ship .pth files. torch's weights-only reader takes their tensors and runs none of their code."""
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, KeyError, IndexError) as error:
        raise Error(f"{path} is damaged, or holds more than plain tensors: {get_last_line(error)}") from error
    tensors = content.get("params", content) if isinstance(content, dict) else None
    if not isinstance(tensors, dict):
        raise Error(f"{path} does not hold named tensors")
    return {str(name).removeprefix("module."): value for name, value in tensors.items() if isinstance(value, Tensor)}


def copy_matching_tensors(network: models.Network, tensors: dict[str, Tensor]) -> dict[str, str]:
    """Copy each tensor whose name and shape match. Return the skipped names, each with the reason."""
    parameters, tensors = network.state_dict(), dict(tensors)
    # With fewer blocks in a level, the layer that ends it has another index.
    unused_names = {
        (re.sub(r"\.\d+\.weight$", "", name), value.shape): name
        for name, value in tensors.items()
        if name not in parameters
    }
    for name in parameters.keys() - tensors.keys():
        if source_name := unused_names.pop((re.sub(r"\.\d+\.weight$", "", name), parameters[name].shape), None):
            tensors[name] = tensors.pop(source_name)
    skipped_keys = {name: "not in this architecture" for name in tensors if name not in parameters}
    for name, value in parameters.items():
        if name not in tensors:
            skipped_keys[name] = "not in the file"
        elif tensors[name].shape != value.shape:
            skipped_keys[name] = f"shape {tuple(tensors[name].shape)}, not {tuple(value.shape)}"
    if parameters.keys() <= skipped_keys.keys():
        raise Error("none of the initial weights fit the recipe's architecture")
    network.load_state_dict({name: tensors[name] for name in parameters if name not in skipped_keys}, strict=False)
    return skipped_keys


def _load_initial_weights(network: models.Network, tensors: dict[str, Tensor], file_name: str) -> bool:
    """Return whether `tensors` match `network` exactly."""
    skipped_keys = copy_matching_tensors(network, tensors)
    for reason in dict.fromkeys(skipped_keys.values()):
        names = [name for name, other_reason in skipped_keys.items() if other_reason == reason]
        log.warning("not loaded from %s (%s): %s", file_name, reason, ", ".join(names))
    return not skipped_keys


def _read_initial_weights(path: Path) -> tuple[dict[str, Tensor], Description | None]:
    """The description is None unless `path` is an edgedenoise checkpoint."""
    if path.suffix.lower() in (".pth", ".pt"):
        return _read_published_weights(path), None
    tensors, metadata = read_tensors(path, "checkpoint")
    return tensors, None if metadata is None else Checkpoint.from_tensors(tensors, metadata, path).description


def initialize_model(
    recipe: Recipe, resumed_curve: InputCurve | None = None
) -> tuple[models.Network, Description, bool]:
    """Return the initial network, its description, and whether it is a complete trained checkpoint.

    The input curve can change a network's layers. `resumed_curve` is that of the training state that will replace the
    weights, and takes precedence over the curves of the recipe and of its initial checkpoint.
    """
    path = bundled.resolve_checkpoint_path(recipe.init) if recipe.init else None
    tensors, source = _read_initial_weights(path) if path else ({}, None)
    architecture, options = recipe.architecture, recipe.options
    if architecture is None:
        inherited = source or Checkpoint.load(recipe.init).description
        architecture, options = inherited.architecture, inherited.options | options
    if source and not recipe.architecture and source.white_balanced != recipe.white_balanced:
        raise Error(f"{recipe.init} was trained with white_balanced={source.white_balanced}; set the same value")
    torch.manual_seed(recipe.seed)
    untrained = Checkpoint.untrained(architecture, options)
    network, description = untrained.network.train(), untrained.description
    is_raw, is_complete = network.geometry.domain == "raw", False
    source_curve = source.input_curve if source else None
    # A bundled checkpoint may have changed its curve since the resumed run started from it.
    if path and (source_curve, resumed_curve) != ("signed_sqrt", "sqrt"):
        if is_raw and source_curve == "signed_sqrt":
            network.convert_input_curve(source_curve)
        is_complete = _load_initial_weights(network, tensors, path.name)
    if is_raw:
        default_curve = network.input_curve if source else "signed_sqrt"
        network.convert_input_curve(resumed_curve or recipe.input_curve or default_curve)
    if source:
        # Learned ranges are valid only for the same activations.
        keeps_ranges = source.quantization_aware and is_complete and source.input_curve == network.input_curve
        ranges = source.ranges if keeps_ranges else {}
        description = dataclasses.replace(
            description, sensor=source.sensor, history=source.history, ranges=ranges, quantization_aware=keeps_ranges
        )
    sensor = Sensor.load(recipe.sensor) if recipe.sensor else description.sensor
    description = dataclasses.replace(
        description, sensor=sensor, input_curve=network.input_curve, white_balanced=recipe.white_balanced
    )
    return network, description, is_complete and source is not None
