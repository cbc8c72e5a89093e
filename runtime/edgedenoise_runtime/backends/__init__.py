"""Selecting and loading a backend for a model file."""

from collections.abc import Callable
from pathlib import Path

from ..errors import Error, check_choice, get_last_line, is_module_installed
from ..files import get_file_size
from .base import Backend
from .openvino import OpenVinoBackend
from .ort import OnnxRuntimeBackend
from .tflite import TfLiteBackend

BACKENDS: dict[str, Callable[[Path, str | None, int | None], Backend]] = {
    "openvino": OpenVinoBackend,
    "onnxruntime": OnnxRuntimeBackend,
    "tflite": TfLiteBackend,
}
BACKENDS_BY_SUFFIX = {".onnx": ("openvino", "onnxruntime"), ".xml": ("openvino",), ".tflite": ("tflite",)}
MAX_MODEL_BYTES = 2 << 30
MAX_THREADS = 1024


def is_installed(backend: str) -> bool:
    return any(map(is_module_installed, ("ai_edge_litert", "tflite_runtime") if backend == "tflite" else (backend,)))


def get_supported_backends(path: Path) -> tuple[str, ...]:
    """Return the backends that can run the file `path`, the preferred one first."""
    suffix = path.suffix.lower()
    if suffix == ".safetensors":
        raise Error(f"{path} is a checkpoint; run edgedenoise export on it first")
    if suffix == ".rknn":
        raise Error(
            f"{path} runs in Rockchip's own runtime; export --firmware-kit writes its preprocessing and postprocessing"
        )
    if suffix not in BACKENDS_BY_SUFFIX:
        raise Error(f"{path} is not a model file; the suffixes are {', '.join(BACKENDS_BY_SUFFIX)}")
    return BACKENDS_BY_SUFFIX[suffix]


def load_backend(path: Path, backend: str = "auto", device: str | None = None, threads: int | None = None) -> Backend:
    check_choice("backend", backend, ("auto", *BACKENDS))
    if threads is not None and (not isinstance(threads, int) or not 1 <= threads <= MAX_THREADS):
        raise Error(f"threads must be an integer from 1 to {MAX_THREADS}, not {threads!r}")
    if device is not None and not isinstance(device, str):
        raise Error(f"device must be a string, not {device!r}")
    get_file_size(path, "model", MAX_MODEL_BYTES)
    supported = get_supported_backends(path)
    if backend == "auto":
        backend = next(filter(is_installed, supported), supported[-1])
    elif backend not in supported:
        raise Error(f"the {backend} backend cannot run {path.name}; use {' or '.join(supported)}")
    try:
        return BACKENDS[backend](path, device, threads)
    except Error:
        raise
    except Exception as error:  # Each library has exception types of its own.
        cause = f"it is truncated, damaged or not a {path.suffix} model, or the device rejected it"
        raise Error(f"{backend} cannot load model {path}: {cause} ({get_last_line(error)})") from error
