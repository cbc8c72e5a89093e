"""ONNX Runtime. A device is an execution provider."""

import functools
import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..arrays import Array
from ..contract import METADATA_KEY, Contract
from ..errors import Error, import_optional, is_module_installed
from .base import Backend, create_device_error

_PROVIDER_SUFFIX = "ExecutionProvider"
_QNN_PACKAGE = "onnxruntime_qnn"
_LOG_FATAL_ONLY = 4


def _to_device_names(providers: list[str]) -> list[str]:
    # The Azure provider calls a web service, and is not a device.
    return [provider.removesuffix(_PROVIDER_SUFFIX) for provider in providers if "Azure" not in provider]


def _read_contract(session: Any, path: Path) -> Contract:
    return Contract.from_json(session.get_modelmeta().custom_metadata_map.get(METADATA_KEY), path)


@functools.cache
def _register_qnn_plugin(ort: Any) -> Any:
    """Register Qualcomm's plugin, which is allowed only once in a process, and return its module."""
    plugin = importlib.import_module(_QNN_PACKAGE)
    ort.register_execution_provider_library(plugin.get_ep_name(), plugin.get_library_path())
    return plugin


def _add_qnn_provider(ort: Any, options: Any, path: Path) -> None:
    """Make `options` select the Hexagon NPU (HTP), through the QNN plugin."""
    if not is_module_installed(_QNN_PACKAGE):
        raise Error("the device QNN needs Qualcomm's plugin; run pip install onnxruntime-qnn")
    if not _read_contract(ort.InferenceSession(path.read_bytes(), providers=["CPU" + _PROVIDER_SUFFIX]), path).size:
        raise Error(f"QNN needs a model of fixed size, and {path.name} has none; export it with --int8 --size WxH")
    plugin = _register_qnn_plugin(ort)
    devices = [device for device in ort.get_ep_devices() if device.ep_name == plugin.get_ep_name()]
    npu_devices = [device for device in devices if device.device.type == ort.OrtHardwareDeviceType.NPU]
    if not npu_devices:
        raise Error("the QNN plugin found no Qualcomm NPU")
    options.add_provider_for_devices(npu_devices, {"backend_path": plugin.get_qnn_htp_path()})


class OnnxRuntimeBackend(Backend):
    name = "onnxruntime"

    def __init__(self, path: Path, device: str | None, threads: int | None) -> None:
        ort = import_optional("onnxruntime", "all")
        available_devices = _to_device_names(ort.get_available_providers())
        requested = (device or "CPU").lower().removesuffix(_PROVIDER_SUFFIX.lower())
        self.device = next((name for name in (*available_devices, "QNN") if name.lower() == requested), "")
        if not self.device:
            raise create_device_error(self.name, str(device), available_devices)
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads or 0
        options.log_severity_level = _LOG_FATAL_ONLY
        # A thread pool that spins after inference would take cores from postprocessing.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # A memory pattern is a second copy of the activations, and one more for each frame size.
        options.enable_mem_pattern = False
        if self.device != "CPU":
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        providers: list[str] | None = [self.device + _PROVIDER_SUFFIX]
        if self.device == "QNN":
            _add_qnn_provider(ort, options, path)
            providers = None
        # ONNX Runtime rejects a path that is not valid UTF-8, so it receives the content.
        self._session = ort.InferenceSession(path.read_bytes(), options, providers=providers, enable_fallback=False)
        active_devices = _to_device_names(self._session.get_providers())
        if self.device not in active_devices:
            raise create_device_error(self.name, self.device, active_devices)
        self.contract = _read_contract(self._session, path)
        self._output_names = [output.name for output in self._session.get_outputs()]

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        return dict(zip(self._output_names, self._session.run(None, dict(inputs)), strict=True))
