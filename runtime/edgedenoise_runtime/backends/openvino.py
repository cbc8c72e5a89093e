"""OpenVINO, on its CPU, GPU and NPU devices."""

import contextlib
import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import Array
from ..contract import INPUT_NAME, METADATA_KEY, OUTPUT_NAME, Contract
from ..errors import import_optional
from .base import Backend, create_device_error

MAX_CACHED_SIZES = 3


def _create_cache_directory() -> str | None:
    """Return the directory for compiled models, or None if it is not writable, which would make OpenVINO fail."""
    directory = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "edgedenoise", "openvino")
    if not directory.is_absolute():
        return None
    with contextlib.suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
    return str(directory) if os.access(directory, os.W_OK | os.X_OK) else None


class OpenVinoBackend(Backend):
    """Compiles for each input size, because NPUs need static shapes and the CPU is faster with them."""

    name = "openvino"

    def __init__(self, path: Path, device: str | None, threads: int | None) -> None:
        self._ov = import_optional("openvino", "openvino")
        self._core = self._ov.Core()
        self.device = (device or "CPU").upper()
        if self.device != "CPU":
            available_devices = self._core.available_devices
            if not any(self.device in (name, name.partition(".")[0]) for name in available_devices):
                raise create_device_error(self.name, str(device), available_devices)
        self._model = self._core.read_model(path)
        contract_key = ["framework", METADATA_KEY]
        text = self._model.get_rt_info(contract_key).astype(str) if self._model.has_rt_info(contract_key) else None
        self.contract = Contract.from_json(text, path)
        self._config: dict[str, Any] = {"PERFORMANCE_HINT": "LATENCY"}
        if self.device == "CPU":
            # By default, OpenVINO computes float layers in bfloat16 if the CPU supports that.
            self._config |= {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads or 0}
            self._config |= {"ENABLE_CPU_PINNING": False, "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
        if (self.device != "CPU" or path.suffix.lower() == ".xml") and (cache_directory := _create_cache_directory()):
            self._config["CACHE_DIR"] = cache_directory
        self._output_dtypes = {OUTPUT_NAME: self.contract.output.dtype} | {
            state.output_name: state.tensor.dtype for state in self.contract.states
        }
        self._requests: dict[tuple[int, ...], Any] = {}
        self._lock = threading.Lock()

    def _get_request(self, inputs: Mapping[str, Array]) -> Any:
        """Return the inference request for the size of `inputs`, from an LRU cache."""
        shape = inputs[INPUT_NAME].shape
        request = self._requests.pop(shape, None)
        if request is None:
            if len(self._requests) == MAX_CACHED_SIZES:
                del self._requests[next(iter(self._requests))]
            model = self._model.clone()
            model.reshape({name: list(array.shape) for name, array in inputs.items()})
            request = self._core.compile_model(model, self.device, self._config).create_infer_request()
        self._requests[shape] = request
        return request

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        with self._lock:
            request = self._get_request(inputs)
            outputs = {
                name: np.empty(tuple(request.get_tensor(name).shape), dtype)
                for name, dtype in self._output_dtypes.items()
            }
            for name, array in outputs.items():
                request.set_tensor(name, self._ov.Tensor(array, shared_memory=True))
            request.infer(dict(inputs), share_inputs=True, share_outputs=True)
        return outputs
