"""One export: write the model to a temporary path, verify it, and only then move it into place."""

import dataclasses
import math
from dataclasses import dataclass, field
from pathlib import Path

from edgedenoise_runtime.contract import Contract
from edgedenoise_runtime.errors import Error, check_choice
from edgedenoise_runtime.files import write_atomically
from edgedenoise_runtime.physics import bayer

from .firmware import kit
from .onnx_graph.builder import ExportableModel, build_onnx_model
from .raw_output import convert_to_raw_output
from .targets import chips, ethos, openvino, rockchip
from .verification import verifier

DEFAULT_FRAME_SIZE = (1920, 1080)
# The file suffix of each target that is not a chip.
PORTABLE_SUFFIXES = {"onnx": ".onnx", "openvino": ".xml", "tflite": ".tflite"}
CHIP_SUFFIXES = {"arm": ".tflite", "rockchip": ".rknn"}
OUTPUT_FORMATS = ("rgb", "raw")


@dataclass(frozen=True)
class ExportRequest:
    target: str = "onnx"
    size: tuple[int, int] | None = None
    memory_mb: float | None = None
    allow_cpu: bool = False
    vela: ethos.VelaSettings = field(default_factory=ethos.VelaSettings)
    rknn_python: Path | None = None
    tolerance_db: float = verifier.TOLERANCE_DB
    output_format: str = "rgb"

    def __post_init__(self) -> None:
        if self.target == "rv1126":
            raise Error("rv1126 needs the older rknn-toolkit 1, which is not supported; the newer chip is rv1126b")
        check_choice("target", self.target, [*PORTABLE_SUFFIXES, *chips.CHIPS])
        check_choice("format", self.output_format, OUTPUT_FORMATS)
        if self.memory_mb is not None and not 0 < self.memory_mb < math.inf:
            raise Error(f"--memory must be a finite number above 0, not {self.memory_mb:g}")

    @property
    def suffix(self) -> str:
        return PORTABLE_SUFFIXES.get(self.target) or CHIP_SUFFIXES[chips.CHIPS[self.target].vendor]


@dataclass(frozen=True)
class ExportReport:
    """The field names are the keys of `export --json`."""

    file: str
    bytes: int
    target: str
    precision: str
    output_format: str
    float_layers: list[str]
    verdict: verifier.VerificationResult
    estimate: chips.Estimate | None


def _pad_to_bggr(size: tuple[int, int], contract: Contract) -> tuple[int, int]:
    """Add the row and column with which the runtime makes the profile's frames BGGR, so that one tile holds a frame."""
    top, left = bayer.get_blue_offset(contract.sensor.bayer)
    return size[0] + left, size[1] + top


def _apply_output_format(exportable: ExportableModel, request: ExportRequest) -> ExportableModel:
    needs_conversion = request.output_format == "raw" and exportable.contract.output_format == "rgb"
    return convert_to_raw_output(exportable) if needs_conversion else exportable


def compile_for_chip(exportable: ExportableModel, request: ExportRequest) -> tuple[chips.CompiledModel, chips.Estimate]:
    check_choice("chip", request.target, chips.CHIPS)
    chip, exportable = chips.CHIPS[request.target], _apply_output_format(exportable, request)
    if not exportable.ranges:
        raise Error(f"{request.target} runs INT8 models only; add --int8")

    def compile_tile(contract: Contract, tile_size: tuple[int, int], arena_budget: int) -> chips.CompiledModel:
        contract = dataclasses.replace(contract, provenance=contract.provenance | {"chip": request.target})
        onnx_model = build_onnx_model(dataclasses.replace(exportable, contract=contract), tile_size)
        if chip.vendor == "arm":
            compiled = ethos.compile_model(onnx_model, chip, request.vela, arena_budget)
        else:
            compiled = rockchip.compile_model(onnx_model, chip, request.rknn_python)
        if compiled.cpu_operators and not request.allow_cpu:
            names = ", ".join(sorted(set(compiled.cpu_operators)))
            raise Error(f"{request.target} would run these operators on the CPU: {names}; --allow-cpu accepts that")
        return compiled

    frame_size = request.size or DEFAULT_FRAME_SIZE
    padded_size = _pad_to_bggr(frame_size, exportable.contract)
    compiled, estimate = chips.compile_within_memory(
        request.target, exportable.contract, padded_size, request.memory_mb, compile_tile
    )
    return compiled, dataclasses.replace(estimate, frame=frame_size)


def _get_default_tile_size(contract: Contract) -> tuple[int, int]:
    """Return a whole 1080p frame or, if that exceeds the contract's `tile_pixels`, a square tile."""
    side = math.isqrt(contract.tile_pixels)
    return DEFAULT_FRAME_SIZE if contract.tile_pixels >= math.prod(DEFAULT_FRAME_SIZE) else (side, side)


def _write_portable_model(exportable: ExportableModel, request: ExportRequest, path: Path) -> None:
    size = request.size or (_get_default_tile_size(exportable.contract) if request.target == "tflite" else None)
    onnx_model = build_onnx_model(exportable, size and _pad_to_bggr(size, exportable.contract))
    if request.target == "tflite":
        from .targets import tflite

        path.write_bytes(tflite.convert_model(onnx_model))
    elif request.target == "openvino":
        openvino.write_model(onnx_model, path)
    else:
        path.write_bytes(onnx_model.model.SerializeToString())


def export_model(
    exportable: ExportableModel, request: ExportRequest, path: Path, kit_directory: Path | None = None
) -> ExportReport:
    if path.suffix.lower() != request.suffix:
        raise Error(f"the {request.target} target writes a {request.suffix} file, so {path.name} needs that suffix")
    exportable = _apply_output_format(exportable, request)
    if kit_directory:
        kit.check_supported(exportable)
    with write_atomically(path) as temporary_path:
        estimate, arena_bytes = None, 0
        if request.target in chips.CHIPS:
            compiled, estimate = compile_for_chip(exportable, request)
            arena_bytes = compiled.arena_bytes
            temporary_path.write_bytes(compiled.file)
            if request.suffix == ".rknn":
                rockchip.get_sidecar_path(temporary_path).write_text(compiled.contract.to_json())
        else:
            _write_portable_model(exportable, request, temporary_path)
        result = verifier.verify_model(temporary_path, exportable, request.tolerance_db, request.rknn_python)
        if not result.passed:
            raise Error(f"{path} failed verification, and was not written: {result.problem}")
        contract, model_paths = verifier.read_contract(temporary_path), list(temporary_path.parent.iterdir())
        size_bytes = sum(model_path.stat().st_size for model_path in model_paths)
        if kit_directory:
            frame_size = request.size or DEFAULT_FRAME_SIZE
            kit.write_kit(kit_directory, model_paths, exportable, contract, frame_size, arena_bytes=arena_bytes)
    float_layers = contract.provenance.get("float_layers", [])
    return ExportReport(
        str(path),
        size_bytes,
        request.target,
        contract.precision,
        contract.output_format,
        float_layers,
        result,
        estimate,
    )
