"""The firmware kit: a C library, its build files and a golden sequence, for a board without Python."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from edgedenoise_runtime.backends.base import Backend
from edgedenoise_runtime.contract import Contract
from edgedenoise_runtime.errors import Error
from edgedenoise_runtime.files import write_atomically
from edgedenoise_runtime.isp.parameters import IspParameters
from edgedenoise_runtime.isp.white_balance import interpolate_ccm

from ..onnx_graph.builder import ExportableModel
from ..verification.reference import TorchBackend
from . import golden, sources

HEADER_NAME, TABLES_NAME = "edgedenoise_model.h", "edgedenoise_tables.c"
MODEL_SUFFIXES = (".onnx", ".tflite", ".rknn", ".xml")
_STATIC_DIRECTORY = Path(__file__).with_name("c")
_STATIC_PATHS = (_STATIC_DIRECTORY / "Makefile", *sorted(_STATIC_DIRECTORY.glob("*.[ch]")))
KIT_FILE_NAMES = (HEADER_NAME, TABLES_NAME, *(path.name for path in _STATIC_PATHS), *golden.FILE_NAMES)


def check_supported(model: ExportableModel) -> None:
    """Raise an Error if the C library cannot feed `model`, or cannot read its sensor's frames."""
    contract = model.contract
    if not model.ranges:
        raise Error("the firmware kit is for INT8 models; add --int8")
    if contract.domain != "raw" or contract.white_balanced:
        raise Error("the firmware kit is for raw models that take frames before white balance")
    if contract.sensor.packing == "pisp":
        raise Error("the firmware kit cannot read the compressed packing pisp; capture uncompressed frames instead")


def generate_kit_files(backend: Backend, model_path: Path, arena_bytes: int) -> dict[str, bytes]:
    """Return the content of each of KIT_FILE_NAMES. `backend.contract.sensor.size` is the frame size."""
    contract, sensor = backend.contract, backend.contract.sensor
    parameters = IspParameters.from_sensor(sensor)
    parameters = dataclasses.replace(parameters, ccm=interpolate_ccm(sensor, parameters.white_balance_gains))
    return {
        HEADER_NAME: sources.generate_model_header(contract, parameters, model_path, arena_bytes).encode(),
        TABLES_NAME: sources.generate_tables(contract, parameters).encode(),
        **{path.name: path.read_bytes() for path in _STATIC_PATHS},
        **golden.generate_golden_files(backend, parameters),
    }


def write_kit(
    directory: Path,
    model_paths: Sequence[Path],
    model: ExportableModel,
    contract: Contract,
    frame_size: tuple[int, int],
    arena_bytes: int = 0,
) -> None:
    """Write the kit, with copies of `model_paths`: the exported file, whose contract is `contract`, and its sidecars.

    The golden outputs are from simulated INT8. `arena_bytes` is the NPU compiler's working memory.
    """
    backend = TorchBackend(model)
    # The C library does not blend tiles, so the golden images must not.
    backend.contract = dataclasses.replace(contract, blend=False, sensor=contract.sensor.replace(size=frame_size))
    model_path = next(path for path in model_paths if path.suffix.lower() in MODEL_SUFFIXES)
    files = generate_kit_files(backend, model_path, arena_bytes) | {
        path.name: path.read_bytes() for path in model_paths
    }
    with write_atomically(directory / HEADER_NAME) as temporary_path:
        for name, content in files.items():
            temporary_path.with_name(name).write_bytes(content)
