"""Rockchip's NPUs, through rknn-toolkit2 in an environment of its own."""

import copy
import dataclasses
import os
import re
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.backends import Backend
from edgedenoise_runtime.errors import Error, get_last_line

from ..onnx_graph import graph
from ..onnx_graph.builder import OnnxModel, map_tensor_specs, to_int8_contract
from ..onnx_graph.qdq import WEIGHT_CODES_SUFFIX, WEIGHT_SCALE_SUFFIX, Quantization
from . import rknn_worker
from .chips import CHIPS, CompiledModel, NpuTarget

PYTHON_VARIABLE = "EDGEDENOISE_RKNN_PYTHON"
MAX_OPSET, IR_VERSION = 19, 9
_ERROR_FILE = "stderr.txt"
# A row of the toolkit's layer table: the operator, its processor, its DDR and total cycles, and its traffic in KB.
_LAYER_ROW = re.compile(r"\] \d+ +(\w+) +\w+ +(NPU|CPU|GPU) .*? (\d+)/\d+/(\d+) +(?:\S+%\S* +)*(\d+) +\w+:")
_MEMORY_LINE = re.compile(r"Total Internal Memory Size: ([\d.]+)KB")
# An entry of the quant_tab that an .rknn file holds, as the text of a Python dict, for its inputs and outputs.
_PORT_ENTRY = re.compile(rb"\{'name': '(\w+)', [^{}]*'scale': \[([\d.e-]+)\], 'zero_point': \[(-?\d+)\]")


class Layer(NamedTuple):
    operator: str
    processor: str
    ddr_cycles: int
    total_cycles: int
    traffic_kb: int


def get_sidecar_path(path: Path) -> Path:
    """Return the path of the contract of the .rknn file `path`."""
    return path.with_name(f"{path.name}.json")


def read_port_quantizations(model: bytes) -> dict[str, set[Quantization]]:
    """Return the quantization of each input and output of an .rknn file, by name."""
    entries = _PORT_ENTRY.findall(model)
    return {name.decode(): {(float(scale), int(zero_point))} for name, scale, zero_point in entries}


def _compensate_weight_rounding(model: onnx.ModelProto) -> None:
    """The toolkit requantizes weights with 128/127 of the scale in the model, so store 127/128 of each scale."""
    for tensor in model.graph.initializer:
        values = numpy_helper.to_array(tensor)
        if tensor.name.endswith(WEIGHT_SCALE_SUFFIX):
            tensor.CopyFrom(numpy_helper.from_array(values * np.float32(127 / 128), tensor.name))
        elif tensor.name.endswith(WEIGHT_CODES_SUFFIX):
            codes = np.rint(values * (128 / 127)).clip(-128, 127).astype(np.int8)
            tensor.CopyFrom(numpy_helper.from_array(codes, tensor.name))


def _serialize_for_toolkit(onnx_model: OnnxModel) -> bytes:
    """The toolkit expects float NCHW ports around the quantizers, and converts them to INT8 itself."""
    model = copy.deepcopy(onnx_model.planar_model)
    _compensate_weight_rounding(model)
    if model.opset_import[0].version > MAX_OPSET:
        if any(node.op_type == "Gelu" for node in model.graph.node):
            raise Error("rknn-toolkit2 does not support the operator Gelu; use an edge model")
        model = onnx.version_converter.convert_version(model, MAX_OPSET)
    model.ir_version = IR_VERSION
    return bytes(model.SerializeToString())


def _start_worker(
    onnx_model: OnnxModel, platform: str, python: Path | None, mode: str, directory: Path
) -> subprocess.Popen[str]:
    if python is None:
        raise Error(f"{platform} needs rknn-toolkit2: give --rknn-python, or set {PYTHON_VARIABLE}; see docs/export.md")
    python = python / "bin" / "python" if python.is_dir() else python
    (directory / rknn_worker.MODEL_FILE).write_bytes(_serialize_for_toolkit(onnx_model))
    # -I keeps this directory's modules, such as openvino.py, off the toolkit's import path.
    command = [os.path.abspath(python), "-I", rknn_worker.__file__, platform, mode]
    try:
        with (directory / _ERROR_FILE).open("wb") as error_file:
            return subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=error_file,
                cwd=directory,
                text=True,
                errors="replace",
            )
    except OSError as error:
        raise Error(f"cannot run {python}, the Python that should have rknn-toolkit2: {error.strerror}") from error


def _read_last_error(directory: Path) -> str:
    return get_last_line((directory / _ERROR_FILE).read_text(errors="replace"))


def parse_log(log: str) -> tuple[list[Layer], int]:
    """Return the layers and the arena's size in bytes. An InputOperator does no work, and is omitted."""
    rows = (row for row in _LAYER_ROW.findall(log) if row[0] != "InputOperator")
    layers = [Layer(operator, processor, *map(int, counts)) for operator, processor, *counts in rows]
    memory = _MEMORY_LINE.search(log)
    if not memory or not any(layer.total_cycles for layer in layers):
        raise Error("rknn-toolkit2 printed no table of cycles and memory; this release of it is not supported")
    return layers, int(float(memory[1]) * 1024)


def estimate_cycles(layers: list[Layer]) -> float:
    """The toolkit gives cycles only for convolutions, so charge the other layers' traffic at the convolutions' rate."""
    timed_layers = [layer for layer in layers if layer.total_cycles]
    cycles_per_kb = sum(layer.ddr_cycles for layer in timed_layers) / sum(layer.traffic_kb for layer in timed_layers)
    return sum(layer.total_cycles or layer.traffic_kb * cycles_per_kb for layer in layers)


def compile_model(onnx_model: OnnxModel, chip: NpuTarget, python: Path | None) -> CompiledModel:
    with tempfile.TemporaryDirectory() as directory:
        worker = _start_worker(onnx_model, chip.platform, python, "export", Path(directory))
        log, _ = worker.communicate()
        if worker.returncode:
            raise Error(f"rknn-toolkit2 failed for {chip.platform}: {_read_last_error(Path(directory))}")
        file = Path(directory, rknn_worker.COMPILED_FILE).read_bytes()
    layers, arena_bytes = parse_log(log)
    operators = [layer for layer in layers if layer.operator != "OutputOperator"]
    contract = to_int8_contract(onnx_model.contract)
    return CompiledModel(
        file=file,
        contract=map_tensor_specs(contract, lambda spec: dataclasses.replace(spec, layout="NC1HWC2")),
        operator_count=len(operators),
        cpu_operators=[layer.operator for layer in operators if layer.processor != "NPU"],
        arena_bytes=arena_bytes,
        estimated_ms=estimate_cycles(layers) / chip.clock_mhz / 1e3,
        assumptions=f"{chip.clock_mhz:g} MHz, one core, the toolkit's DDR model",
    )


class SimulatorBackend(Backend):
    """The toolkit's simulator. It cannot load an .rknn file, so it compiles the intermediate ONNX model again."""

    name, device = "rknn-simulator", "CPU"

    def __init__(self, onnx_model: OnnxModel, chip_name: str, python: Path) -> None:
        self.contract, self._directory = onnx_model.contract, Path(tempfile.mkdtemp())
        weakref.finalize(self, shutil.rmtree, self._directory, ignore_errors=True)
        self._worker = _start_worker(onnx_model, CHIPS[chip_name].platform, python, "simulate", self._directory)
        weakref.finalize(self, self._worker.communicate)

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        arrays = (port.spec.dequantize(inputs[port.name]) for port in graph.get_input_ports(self.contract))
        np.savez(self._directory / rknn_worker.INPUTS_FILE, *arrays)
        print(file=self._worker.stdin, flush=True)
        if rknn_worker.READY_LINE not in map(str.strip, self._worker.stdout or ()):
            raise Error(f"Rockchip's simulator stopped: {_read_last_error(self._directory)}")
        with np.load(self._directory / rknn_worker.OUTPUTS_FILE) as archive:
            return {
                port.name: np.ascontiguousarray(port.spec.quantize(planes.transpose(graph.TO_NHWC)))
                for port, planes in zip(graph.get_output_ports(self.contract), archive.values(), strict=True)
            }
