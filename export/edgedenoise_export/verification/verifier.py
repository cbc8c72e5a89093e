"""Verification that a model file computes what its float checkpoint computes."""

import dataclasses
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgedenoise_runtime import backends
from edgedenoise_runtime.backends import Backend
from edgedenoise_runtime.backends.tflite import read_metadata
from edgedenoise_runtime.contract import METADATA_KEY, Contract
from edgedenoise_runtime.errors import Error
from edgedenoise_runtime.files import read_bytes, read_text
from edgedenoise_runtime.inference import tiling
from edgedenoise_runtime.metrics import compute_psnr

from ..onnx_graph.builder import ExportableModel, build_onnx_model, count_parameters
from ..quantization.fake_quantization import FakeQuantizer
from ..raw_output import convert_to_raw_output
from ..targets import rockchip
from .input_frames import SCENE_SIZE, VerificationSequence, create_verification_sequences
from .layer_errors import MAX_ACTIVATION_PIXELS, LayerError, measure_layer_errors
from .reference import TorchBackend
from .state_quantization import find_state_mismatches

TOLERANCE_DB = 2.0
# Rockchip's simulator runs a correct export of edge-video up to 2.2 dB below INT8 simulated in torch.
RECURRENT_ROCKCHIP_ALLOWANCE_DB = 1.0
# Agreement above this is within one 8-bit sRGB code value, and always passes.
SUFFICIENT_PSNR_DB = 50.0
# Below this the INT8 error is clearly visible, and fails even if the simulation predicts it.
MINIMUM_PSNR_DB = 28.0
REPORTED_LAYER_COUNT = 3


@dataclass(frozen=True)
class Check:
    """One backend on one sequence, which `frame` names. The field names are keys of JSON reports.

    `psnr_db` and `largest_error`, in 8-bit sRGB code values, are against the float network. `lost_db` is the drop in
    PSNR against the ground truth.
    """

    backend: str
    frame: str
    psnr_db: float
    required_db: float
    largest_error: float
    lost_db: float


@dataclass(frozen=True)
class VerificationResult:
    """The field names are keys of JSON reports.

    `ran` describes the model that was executed, `psnr_lost_db` is the mean of the checks' `lost_db`, and `problem` is
    the reason for a failure.
    """

    passed: bool
    ran: str
    psnr_lost_db: float
    checks: list[Check]
    worst_layers: list[LayerError]
    layers_from: str | None
    problem: str | None


def read_contract(path: Path) -> Contract:
    if path.suffix.lower() == ".rknn":
        return Contract.from_json(read_text(rockchip.get_sidecar_path(path), "the model's contract"), path)
    if path.suffix.lower() == ".tflite":
        model = read_bytes(path, "model", backends.MAX_MODEL_BYTES)
        return Contract.from_json(read_metadata(model, METADATA_KEY), path)
    return backends.load_backend(path).contract


def _match_checkpoint(path: Path, contract: Contract, exportable: ExportableModel) -> ExportableModel:
    """Return `exportable` with the output format, ranges and sensor of the file, or raise if they cannot match."""
    if (contract.output_format, exportable.contract.output_format, exportable.contract.domain) == ("raw", "rgb", "raw"):
        exportable = convert_to_raw_output(exportable)
    ranges, parameter_count = contract.provenance.get("ranges"), count_parameters(exportable.network)

    def get_state_shapes(source: Contract) -> list[tuple[str, int]]:
        return [(state.name, state.channels) for state in source.states]

    keys = ("domain", "input_curve", "white_balanced", "multiple")
    matches = {
        **{key: getattr(contract, key) == getattr(exportable.contract, key) for key in keys},
        "states": get_state_shapes(contract) == get_state_shapes(exportable.contract),
        "parameter count": contract.provenance.get("parameters", parameter_count) == parameter_count,
        "quantized layers": not ranges or FakeQuantizer(exportable.network).indices.keys() <= ranges.keys(),
    }
    if differences := [name for name, is_equal in matches.items() if not is_equal]:
        raise Error(f"{path} was not exported from this checkpoint: they differ in {', '.join(differences)}")
    return ExportableModel(exportable.network, dataclasses.replace(exportable.contract, sensor=contract.sensor), ranges)


def _load_backends(
    path: Path, contract: Contract, exportable: ExportableModel, directory: Path, rknn_python: Path | None
) -> tuple[list[Backend], str]:
    """Return the backends that run the file, or a substitute written to `directory`, and a description of what runs."""
    description, is_rknn = "the file itself", path.suffix.lower() == ".rknn"
    if chip := contract.provenance.get("chip"):
        onnx_model = build_onnx_model(exportable, contract.size)
        if is_rknn and rknn_python:
            simulator = rockchip.SimulatorBackend(onnx_model, chip, rknn_python)
            return [simulator], "its uncompiled model in Rockchip's simulator, not the file itself"
        description = f"only its uncompiled model, because the file itself needs {chip} hardware"
        if is_rknn:
            path = directory / "uncompiled.onnx"
            path.write_bytes(onnx_model.model.SerializeToString())
        else:
            from ..targets import tflite

            path = directory / "uncompiled.tflite"
            path.write_bytes(tflite.convert_model(onnx_model))
    supported = backends.get_supported_backends(path)
    names = list(filter(backends.is_installed, supported)) or supported[:1]
    return [backends.load_backend(path, name) for name in names], description


def _with_size(exportable: ExportableModel, size: tuple[int, int] | None) -> ExportableModel:
    return dataclasses.replace(exportable, contract=dataclasses.replace(exportable.contract, size=size))


def _get_reference_size(contract: Contract) -> tuple[int, int] | None:
    """Return the smallest tile on which torch computes the same pixels of the scene as the file does on its own tile.

    The runtime pads the scene to a fixed size. Padding beyond the receptive field has no effect.
    """
    if not contract.size or contract.blend:
        return contract.size
    width, height = (tiling.round_up(side + contract.overlap, contract.multiple) for side in SCENE_SIZE)
    return min(width, contract.size[0]), min(height, contract.size[1])


def _check_sequence(
    file_backends: list[Backend], reference: ExportableModel, sequence: VerificationSequence, tolerance_db: float
) -> list[Check]:
    expected = sequence.run_inference(TorchBackend(dataclasses.replace(reference, ranges=None)))
    simulated_db = (
        compute_psnr(sequence.run_inference(TorchBackend(reference)), expected) if reference.ranges else np.inf
    )
    if reference.contract.states and isinstance(file_backends[0], rockchip.SimulatorBackend):
        simulated_db -= RECURRENT_ROCKCHIP_ALLOWANCE_DB
    required_db = float(np.clip(simulated_db, MINIMUM_PSNR_DB + TOLERANCE_DB, SUFFICIENT_PSNR_DB + TOLERANCE_DB))
    checks = []
    for backend in file_backends:
        actual = sequence.run_inference(backend)
        checks.append(
            Check(
                backend=backend.name,
                frame=sequence.name,
                psnr_db=compute_psnr(actual, expected),
                required_db=required_db - tolerance_db,
                largest_error=float(np.abs(actual - expected).max() * 255),
                lost_db=compute_psnr(expected, sequence.ground_truth) - compute_psnr(actual, sequence.ground_truth),
            )
        )
    return checks


def _measure_layers(
    path: Path, contract: Contract, exportable: ExportableModel, sequence: VerificationSequence
) -> tuple[list[LayerError], str | None]:
    """Return the layers' errors and their origin: an ONNX file whose activations fit in memory, or the simulation."""
    if not exportable.ranges:
        return [], None
    activation_pixels = np.prod(contract.size or 0) * len(exportable.ranges)
    if path.suffix.lower() == ".onnx" and activation_pixels <= MAX_ACTIVATION_PIXELS:
        return measure_layer_errors(_with_size(exportable, contract.size), sequence, path), "the file"
    return measure_layer_errors(exportable, sequence, None), "simulated INT8"


def verify_model(
    path: Path, exportable: ExportableModel, tolerance_db: float = TOLERANCE_DB, rknn_python: Path | None = None
) -> VerificationResult:
    """An INT8 file passes if it is at most `tolerance_db` below simulated INT8 with the file's own ranges.

    A recurrent model in Rockchip's simulator is allowed RECURRENT_ROCKCHIP_ALLOWANCE_DB more.
    """
    contract = read_contract(path)
    exportable = _match_checkpoint(path, contract, exportable)
    sequences = create_verification_sequences(contract)
    reference = _with_size(
        exportable, _get_reference_size(dataclasses.replace(exportable.contract, size=contract.size))
    )
    with tempfile.TemporaryDirectory() as directory:
        file_backends, description = _load_backends(path, contract, exportable, Path(directory), rknn_python)
        checks = [
            check
            for sequence in sequences
            for check in _check_sequence(file_backends, reference, sequence, tolerance_db)
        ]
    problems = list(find_state_mismatches(path, contract)) if exportable.ranges else []
    bright_sequence = next(sequence for sequence in sequences if sequence.name == "bright")
    layer_errors, layers_origin = _measure_layers(path, contract, exportable, bright_sequence)
    problems += [f"layer {layer.name} does not match the checkpoint" for layer in layer_errors if layer.broken][:1]
    problems += [
        f"on {check.backend}, the {check.frame} scene agrees with float to {check.psnr_db:.1f} dB, "
        f"and {check.required_db:.1f} dB is required"
        for check in checks
        if not check.psnr_db >= check.required_db
    ][:1]
    return VerificationResult(
        passed=not problems,
        ran=description,
        psnr_lost_db=float(np.mean([check.lost_db for check in checks])),
        checks=checks,
        worst_layers=sorted(layer_errors, key=lambda layer: -layer.lost_db)[:REPORTED_LAYER_COUNT],
        layers_from=layers_origin,
        problem="; ".join(problems) or None,
    )
