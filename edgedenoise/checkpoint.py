"""A trained network on disk: float16 safetensors, with everything else as JSON in its metadata."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from edgedenoise import models
from edgedenoise.migrations import CHECKPOINT_VERSION, migrate_checkpoint
from edgedenoise_export.onnx_graph.builder import ExportableModel
from edgedenoise_runtime import bundled, serialization
from edgedenoise_runtime.contract import METADATA_KEY, Contract, InputCurve, TensorSpec
from edgedenoise_runtime.errors import Error
from edgedenoise_runtime.files import PathLike, get_file_size, write_atomically
from edgedenoise_runtime.sensor import DEFAULT_SENSOR, Sensor


@dataclass(frozen=True, kw_only=True)
class Description:
    version: int = CHECKPOINT_VERSION
    architecture: str
    options: dict[str, Any]
    sensor: Sensor
    input_curve: InputCurve
    white_balanced: bool = False
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    quantization_aware: bool = False
    history: tuple[dict[str, Any], ...] = ()


@contextmanager
def _open_safetensors(path: Path, description: str) -> Iterator[tuple[Any, Any]]:
    get_file_size(path, description)
    try:
        with safetensors.safe_open(path, "pt") as file:
            yield file, json.loads((file.metadata() or {}).get(METADATA_KEY, "null"))
    except (safetensors.SafetensorError, OSError, ValueError) as error:
        raise Error(f"{description} {path} is damaged, or is not a safetensors file: {error}") from error


def read_metadata(path: Path, description: str) -> Any:
    """Return a safetensors file's edgedenoise metadata, or None."""
    with _open_safetensors(path, description) as (_, metadata):
        return metadata


def read_tensors(path: Path, description: str) -> tuple[dict[str, Tensor], Any]:
    """Return a safetensors file's tensors, and its edgedenoise metadata or None."""
    with _open_safetensors(path, description) as (file, metadata):
        return {name: file.get_tensor(name) for name in file.keys()}, metadata  # noqa: SIM118 (not a dict)


def write_tensors(path: Path, tensors: dict[str, Tensor], metadata: object) -> None:
    cpu_tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(safetensors.torch.save(cpu_tensors, {METADATA_KEY: json.dumps(metadata)}))


@dataclass
class Checkpoint:
    network: models.Network
    description: Description
    path: Path | None = None

    @classmethod
    def load(cls, name_or_path: PathLike | None) -> "Checkpoint":
        path = bundled.resolve_checkpoint_path(name_or_path)
        return cls.from_tensors(*read_tensors(path, "checkpoint"), path)

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor], metadata: Any, path: Path) -> "Checkpoint":
        """Validate and migrate the result of `read_tensors(path)`."""
        if not isinstance(metadata, dict) or "architecture" not in metadata:
            raise Error(f"{path} is not an edgedenoise checkpoint; training writes one as model.safetensors")
        metadata = migrate_checkpoint(metadata)
        serialization.check_version(metadata, CHECKPOINT_VERSION, f"checkpoint {path}")
        description = serialization.deserialize(Description, metadata, f"checkpoint {path}")
        network = models.build_network(description.architecture, description.options)
        network.convert_input_curve(description.input_curve)
        try:
            network.load_state_dict(tensors)
        except RuntimeError as error:
            raise Error(f"the weights in {path} do not fit its architecture, {description.architecture}") from error
        return cls(network.eval(), description, path)

    @classmethod
    def untrained(cls, architecture: str, options: dict[str, Any] | None = None) -> "Checkpoint":
        resolved = models.resolve_options(architecture, options or {})
        network, sensor = models.build_network(architecture, resolved), Sensor.load(DEFAULT_SENSOR)
        description = Description(
            architecture=architecture, options=resolved, sensor=sensor, input_curve=network.input_curve
        )
        return cls(network.eval(), description)

    def save(self, path: Path) -> None:
        tensors = {name: tensor.to(torch.float16) for name, tensor in self.network.state_dict().items()}
        write_tensors(path, tensors, serialization.to_dict(self.description))
        self.path = path

    def to_exportable(self, int8: bool) -> ExportableModel:
        if int8 and not self.description.ranges:
            raise Error("the checkpoint stores no INT8 ranges; give --calibration a directory of frames")
        return ExportableModel(self.network, self.contract, self.description.ranges if int8 else None)

    @property
    def contract(self) -> Contract:
        """The contract of the float network, at any size."""
        geometry = dict(vars(self.network.geometry))
        provenance = {"architecture": self.description.architecture}
        if self.path:
            provenance["checkpoint_sha256"] = bundled.compute_sha256(self.path)
        return Contract(
            input=TensorSpec(geometry.pop("input_cell")),
            output=TensorSpec(geometry.pop("output_cell")),
            curve="sqrt" if geometry["domain"] == "raw" else "srgb",
            input_curve=self.network.input_curve,
            white_balanced=self.description.white_balanced,
            sensor=self.description.sensor,
            provenance=provenance,
            **geometry,
        )
