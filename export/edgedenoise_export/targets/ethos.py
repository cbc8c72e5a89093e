"""Arm Ethos-U, through the Vela compiler."""

import csv
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from edgedenoise_runtime.errors import Error, get_last_line, import_optional
from edgedenoise_runtime.files import get_file_size

from ..onnx_graph.builder import OnnxModel, to_int8_contract
from .chips import CompiledModel, NpuTarget

NPU_OPERATOR = "ethos-u"


@dataclass(frozen=True)
class VelaSettings:
    """The user's own .ini file, and the sections of it to use."""

    config: Path | None = None
    system: str | None = None
    memory_mode: str | None = None


def _run_vela(model: bytes, options: dict[str, object]) -> tuple[bytes, dict[str, str]]:
    """Return the compiled file, and the row of Vela's CSV summary."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        (directory / "model.tflite").write_bytes(model)
        arguments = [f"--{name}={value}" for name, value in options.items()]
        command = [sys.executable, "-m", "ethosu.vela", "model.tflite", "--output-dir=.", *arguments]
        result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
        compiled_path = directory / "model_vela.tflite"
        if result.returncode or not compiled_path.exists():
            cause = get_last_line(result.stdout + result.stderr)
            raise Error(f"Vela failed for {options['accelerator-config']}: {cause}")
        summary_lines = next(directory.glob("*summary*.csv")).read_text().splitlines()
        return compiled_path.read_bytes(), next(csv.DictReader(summary_lines))


def _get_arena_bytes(summary: dict[str, str]) -> int:
    area = summary["feature_map_storage_area"].lower().replace("-", "_").replace(" ", "_")
    return int(float(summary[f"{area}_memory_used"]) * 1024)


def compile_model(onnx_model: OnnxModel, chip: NpuTarget, settings: VelaSettings, arena_budget: int) -> CompiledModel:
    """The arena may exceed `arena_budget`, in bytes, if Vela finds no schedule within it."""
    import_optional("ethosu.vela", "npu")
    from . import flatbuffer, tflite

    if settings.config:
        get_file_size(settings.config, "Vela configuration")
    system, memory_mode = settings.system or chip.system, settings.memory_mode or chip.memory_mode
    options: dict[str, object] = {
        "accelerator-config": chip.platform,
        "config": settings.config.resolve() if settings.config else "Arm/vela.ini",
        "system-config": system,
        "memory-mode": memory_mode,
    }
    model = tflite.convert_model(onnx_model)
    file, summary = _run_vela(model, options)
    area = summary["feature_map_storage_area"]
    # If the arena is not in SRAM, this option is the size of the dedicated cache, which belongs to the chip.
    if area == "SRAM" and _get_arena_bytes(summary) > arena_budget:
        file, summary = _run_vela(model, options | {"arena-cache-size": arena_budget})
    # Vela leaves an unsupported operator in the file, and omits it from the estimate without a warning.
    cpu_operators = [name for name in flatbuffer.read_operator_names(file) if name != NPU_OPERATOR]
    return CompiledModel(
        file=file,
        contract=to_int8_contract(onnx_model.contract),
        operator_count=max(len(flatbuffer.read_operator_names(model)), len(cpu_operators)),
        cpu_operators=cpu_operators,
        arena_bytes=_get_arena_bytes(summary),
        estimated_ms=float(summary["inference_time"]) * 1e3,
        assumptions=f"{float(summary['core_clock']) / 1e6:g} MHz, {system}, {memory_mode}, feature maps in {area}",
    )
