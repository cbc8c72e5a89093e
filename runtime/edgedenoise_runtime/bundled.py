"""The models that ship in the package."""

import hashlib
import os
from pathlib import Path

from .errors import Error
from .files import PathLike

WEIGHTS_DIRECTORY = Path(__file__).with_name("weights")
DEFAULT_MODEL = "edge"


def list_names(suffix: str) -> list[str]:
    return sorted(path.stem for path in WEIGHTS_DIRECTORY.glob(f"*{suffix}"))


def _resolve_path(name_or_path: PathLike | None, suffix: str, description: str) -> Path:
    if name_or_path is None:
        name_or_path = DEFAULT_MODEL
    if not isinstance(name_or_path, str | os.PathLike):
        raise Error(f"{description} must be a path or a bundled name, not {type(name_or_path).__name__}")
    if str(name_or_path) in list_names(suffix):
        return WEIGHTS_DIRECTORY / f"{name_or_path}{suffix}"
    if not os.path.exists(name_or_path):
        if str(name_or_path) in list_names(".safetensors"):
            raise Error(f"{name_or_path} ships only as a checkpoint; run edgedenoise export {name_or_path} first")
        bundled_names = ", ".join(list_names(suffix))
        raise Error(f"{description} {name_or_path} does not exist; the bundled names are {bundled_names}")
    return Path(name_or_path)


def resolve_model_path(name_or_path: PathLike | None) -> Path:
    return _resolve_path(name_or_path, ".onnx", "model")


def resolve_checkpoint_path(name_or_path: PathLike | None) -> Path:
    return _resolve_path(name_or_path, ".safetensors", "checkpoint")


def compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def find_checkpoint_by_hash(digest: object) -> Path | None:
    return next(
        (path for path in sorted(WEIGHTS_DIRECTORY.glob("*.safetensors")) if compute_sha256(path) == digest), None
    )
