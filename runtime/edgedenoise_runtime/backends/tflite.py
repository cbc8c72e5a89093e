"""LiteRT, or the tflite-runtime that boards ship. A device is the path of an external delegate."""

import os
import struct
import threading
from collections.abc import Mapping
from pathlib import Path

from ..arrays import Array
from ..contract import METADATA_KEY, Contract
from ..errors import Error, import_optional, is_module_installed
from .base import Backend, create_device_error

# Field numbers of the Model table in TFLite's schema.
_BUFFERS_FIELD, _METADATA_FIELD = 4, 6
_LIBRARY_DIRECTORIES = (Path("/usr/lib"), Path("/usr/local/lib"))


def read_metadata(model: bytes, name: str) -> bytes | None:
    """Return the metadata entry `name`, or None. tflite-runtime has no schema module, so this parses the flatbuffer."""

    def read_integer(format_code: str, offset: int) -> int:
        return int(struct.unpack_from("<" + format_code, model, offset)[0])

    def follow_offset(offset: int) -> int:
        return offset + read_integer("I", offset)

    def find_field(table: int, index: int) -> int:
        """Return the offset of a table's field, or 0 if it is absent."""
        vtable = table - read_integer("i", table)
        entry = 4 + 2 * index
        relative_offset = read_integer("H", vtable + entry) if entry < read_integer("H", vtable) else 0
        return relative_offset and table + relative_offset

    def find_vector(table: int, index: int) -> tuple[int, int]:
        """Return the offset of a vector's first element, and its length."""
        field = find_field(table, index)
        return (follow_offset(field) + 4, read_integer("I", follow_offset(field))) if field else (0, 0)

    def read_first_field(table: int) -> bytes:
        start, length = find_vector(table, 0)
        return model[start : start + length]

    try:
        root = follow_offset(0)
        start, entry_count = find_vector(root, _METADATA_FIELD)
        for entry in (follow_offset(start + 4 * index) for index in range(entry_count)):
            if read_first_field(entry) == name.encode():
                buffer_index = read_integer("I", find_field(entry, 1))
                return read_first_field(follow_offset(find_vector(root, _BUFFERS_FIELD)[0] + 4 * buffer_index))
    except struct.error as error:
        raise Error("the model is truncated, damaged or not a .tflite file") from error
    return None


def _find_delegates() -> list[str]:
    return sorted(str(path) for directory in _LIBRARY_DIRECTORIES for path in directory.glob("*delegate*.so"))


class TfLiteBackend(Backend):
    name = "tflite"

    def __init__(self, path: Path, device: str | None, threads: int | None) -> None:
        uses_tflite_runtime = is_module_installed("tflite_runtime") and not is_module_installed("ai_edge_litert")
        package = "tflite_runtime" if uses_tflite_runtime else "ai_edge_litert"
        library = import_optional(f"{package}.interpreter", "tflite")
        model = path.read_bytes()
        self.contract = Contract.from_json(read_metadata(model, METADATA_KEY), path)
        self.device = "CPU" if device is None or device.upper() == "CPU" else device
        if self.device != "CPU" and not os.path.isfile(self.device):
            raise create_device_error(self.name, self.device, ["CPU", *_find_delegates()])
        if self.device == "CPU" and "chip" in self.contract.provenance:
            raise Error(f"{path} is compiled for {self.contract.provenance['chip']}; give its delegate as the device")
        delegates = [] if self.device == "CPU" else [library.load_delegate(os.path.abspath(self.device))]
        self._interpreter = library.Interpreter(
            model_content=model, experimental_delegates=delegates, num_threads=threads or os.cpu_count()
        )
        self._interpreter.allocate_tensors()
        self._input_indices = {tensor["name"]: tensor["index"] for tensor in self._interpreter.get_input_details()}
        self._output_indices = {tensor["name"]: tensor["index"] for tensor in self._interpreter.get_output_details()}
        self._lock = threading.Lock()

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        with self._lock:
            for name, index in self._input_indices.items():
                self._interpreter.set_tensor(index, inputs[name])
            self._interpreter.invoke()
            return {name: self._interpreter.get_tensor(index) for name, index in self._output_indices.items()}
