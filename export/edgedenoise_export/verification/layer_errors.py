"""The quantization error of each layer of a network."""

import dataclasses
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.metrics import compute_psnr

from ..onnx_graph.builder import ExportableModel
from ..onnx_graph.qdq import DEQUANTIZE_SUFFIX
from .input_frames import VerificationSequence
from .reference import RecordingBackend, TorchBackend

# Every activation of a tile is in memory at once, so the tile's pixel count times the activation count is limited.
MAX_ACTIVATION_PIXELS = 60_000_000
# A layer whose SNR is this far below the simulated one differs by more than rounding.
MISMATCH_DB = 4.0
# A higher simulated SNR is not required of a file.
MAX_REQUIRED_SNR_DB = 50.0
# An activation with a higher SNR is exact, as a quantized input is, so the next layer's drop has no meaning.
EXACT_SNR_DB = 60.0


@dataclass(frozen=True)
class LayerError:
    """The field names are keys of JSON reports.

    `snr_db` is the activation's signal-to-error ratio against float, and `lost_db` is its drop from the previous
    layer. `broken` is true if the file's layer does not match the simulated one.
    """

    name: str
    snr_db: float
    lost_db: float
    broken: bool


def _record_torch_activations(exportable: ExportableModel, inputs: Mapping[str, Array]) -> dict[str, Array]:
    activations: dict[str, Array] = {}
    backend = TorchBackend(exportable, ports_8_bit=True)
    backend.activation_callback = lambda name, activation: activations.update({name: activation.numpy()})
    backend.run(inputs)
    return activations


def _record_onnx_activations(path: Path, names: Collection[str], inputs: Mapping[str, Array]) -> dict[str, Array]:
    model = onnx.load(path)
    node_outputs = {node.name: node.output[0] for node in model.graph.node}
    outputs = {
        name: node_outputs[name + DEQUANTIZE_SUFFIX] for name in names if name + DEQUANTIZE_SUFFIX in node_outputs
    }
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs.values())
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return dict(zip(outputs, session.run(list(outputs.values()), dict(inputs)), strict=True))


def _compute_snr_db(actual: Array, expected: Array) -> float:
    return compute_psnr(actual, expected) + 10 * math.log10(float(np.square(expected).mean()) + 1e-12)


def measure_layer_errors(
    exportable: ExportableModel, sequence: VerificationSequence, path: Path | None
) -> list[LayerError]:
    """Measure each quantized activation on the last frame of `sequence`, with the float network's state.

    The activations are those of the ONNX file `path` or, if that is None, those of simulated INT8.
    """
    float_model = dataclasses.replace(exportable, ranges=None)
    recorder = RecordingBackend(TorchBackend(float_model, ports_8_bit=True))
    sequence.run_inference(recorder)
    exact, simulated = (_record_torch_activations(model, recorder.last_inputs) for model in (float_model, exportable))
    actual = _record_onnx_activations(path, exact, recorder.last_inputs) if path else simulated
    errors: list[LayerError] = []
    for name, expected in exact.items():
        if name in actual and actual[name].shape == expected.shape:
            snr_db = _compute_snr_db(actual[name], expected)
            required_db = min(_compute_snr_db(simulated[name], expected), MAX_REQUIRED_SNR_DB) - MISMATCH_DB
            drop_db = errors[-1].snr_db - snr_db if errors and errors[-1].snr_db < EXACT_SNR_DB else 0.0
            errors.append(LayerError(name, snr_db, drop_db, snr_db < required_db))
    return errors
