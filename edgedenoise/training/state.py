"""The training state: everything that a run needs to resume exactly."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from edgedenoise.checkpoint import read_metadata, read_tensors, write_tensors
from edgedenoise.migrations import TRAINING_STATE_VERSION, migrate_training_state
from edgedenoise_runtime import serialization
from edgedenoise_runtime.contract import InputCurve
from edgedenoise_runtime.errors import Error

from .objective import Objective

_SCALAR_FIELDS = ("step", "seconds", "has_ranges", "initial_score", "best_score")


def _is_same_setting(saved: Any, current: Any, complete: bool) -> bool:
    """Unless the saved state is `complete`, it is from an older version, and keys that it lacks are ignored."""
    if isinstance(saved, dict) and isinstance(current, dict):
        keys = saved.keys() | current.keys() if complete else saved.keys() & current.keys()
        return all(_is_same_setting(saved.get(key), current.get(key), complete) for key in keys)
    if isinstance(saved, list) and isinstance(current, list) and len(saved) == len(current):
        return all(_is_same_setting(*pair, complete) for pair in zip(saved, current, strict=True))
    return bool(saved == current)


def _check_metadata(metadata: Any, path: Path) -> dict[str, Any]:
    """Return the metadata of the training state in `path`, migrated to the current version."""
    if not isinstance(metadata, dict) or "setup" not in metadata:
        raise Error(f"{path} is not an edgedenoise training state; choose another directory with -o")
    migrated = migrate_training_state(metadata)
    serialization.check_version(migrated, TRAINING_STATE_VERSION, f"training state {path}")
    return migrated


def read_input_curve(path: Path) -> InputCurve:
    """Return the input curve of the network in the training state `path`."""
    input_curve: InputCurve = _check_metadata(read_metadata(path, "training state"), path)["input_curve"]
    return input_curve


@dataclass
class TrainingState:
    """`setup` holds every setting that must be equal for a command to resume the run.

    `recurrent_state` maps each state's name to (scene groups, batch, rows, columns, channels).
    """

    setup: dict[str, Any]
    objective: Objective
    optimizers: list[torch.optim.Optimizer]
    mean_gradient_norm: Tensor
    recurrent_state: dict[str, Tensor] = field(default_factory=dict)
    step: int = 0
    seconds: float = 0.0
    has_ranges: bool = False
    initial_score: float | None = None
    best_score: float | None = None

    def save(self, path: Path) -> None:
        tensors = {f"module/{name}": value for name, value in self.objective.state_dict().items()}
        tensors |= {f"recurrent/{name}": value for name, value in self.recurrent_state.items()}
        tensors["gradient/mean_norm"] = self.mean_gradient_norm
        for optimizer_index, optimizer in enumerate(self.optimizers):
            for parameter_index, entries in optimizer.state_dict()["state"].items():
                tensors |= {f"{optimizer_index}/{parameter_index}/{name}": value for name, value in entries.items()}
        metadata = {
            "version": TRAINING_STATE_VERSION,
            "setup": self.setup,
            "input_curve": self.objective.network.input_curve,
        }
        write_tensors(path, tensors, metadata | {name: getattr(self, name) for name in _SCALAR_FIELDS})

    def _check_setup(self, saved_setup: dict[str, Any], complete: bool, directory: Path) -> None:
        setup = json.loads(json.dumps(self.setup))
        keys = setup.keys() | saved_setup.keys() if complete else saved_setup.keys()
        if changed := sorted(
            key for key in keys if not _is_same_setting(saved_setup.get(key), setup.get(key), complete)
        ):
            raise Error(
                f"{directory} holds a run with another {', '.join(changed)}; "
                "repeat its command to resume it, or choose another directory with -o"
            )

    def restore(self, path: Path) -> None:
        tensors, stored_metadata = read_tensors(path, "training state")
        metadata = _check_metadata(stored_metadata, path)
        self._check_setup(metadata["setup"], stored_metadata["version"] == TRAINING_STATE_VERSION, path.parent)

        def select_tensors(prefix: str) -> dict[str, Tensor]:
            # A copy is aligned as a new tensor is, and the rounding of matrix products depends on alignment.
            return {key.removeprefix(prefix): value.clone() for key, value in tensors.items() if key.startswith(prefix)}

        try:
            self.objective.load_state_dict(select_tensors("module/"))
        except RuntimeError as error:
            remedy = "give its model.safetensors to --init, and another directory to -o"
            raise Error(f"{path.parent} holds a run of a network with other layers; {remedy}") from error
        self.objective.simulation.cache_constants()
        self.recurrent_state = select_tensors("recurrent/")
        self.mean_gradient_norm.fill_(tensors.get("gradient/mean_norm", 0))
        for index, optimizer in enumerate(self.optimizers):
            _restore_optimizer(optimizer, select_tensors(f"{index}/"))
        for name in _SCALAR_FIELDS:
            setattr(self, name, metadata[name])


def _restore_optimizer(optimizer: torch.optim.Optimizer, tensors: dict[str, Tensor]) -> None:
    state: dict[int, dict[str, Tensor]] = {}
    for key, value in tensors.items():
        parameter_index, name = key.split("/")
        state.setdefault(int(parameter_index), {})[name] = value
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    for weight, entries in optimizer.state.items():
        # The file is contiguous, and fused optimizers assume the weight's memory format.
        same_shape = {name: value for name, value in entries.items() if value.shape == weight.shape}
        entries |= {name: torch.empty_like(weight).copy_(value) for name, value in same_shape.items()}
