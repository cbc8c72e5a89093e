"""Exported files and test clips that several test files share. Tracing takes seconds, so each is built once."""

import functools
import hashlib
import os
from pathlib import Path

import numpy as np
import onnx_ir as ir
import pytest
import torch

from edgedenoise import Runtime
from edgedenoise.checkpoint import Checkpoint
from edgedenoise_export.onnx_graph.builder import build_onnx_model
from edgedenoise_export.onnx_graph.tracing import trace_network
from edgedenoise_export.targets import openvino, tflite
from support import GAINS, SMALL_OPTIONS, compute_psnr, create_test_image, simulate_raw_frame

SIZE = (256, 192)
SCENE = create_test_image(SIZE[1], SIZE[0])
RAW = simulate_raw_frame(SCENE, electrons=80)
CLIP_SCENES = [np.concatenate([SCENE[:96], np.roll(SCENE[96:], 2 * index, axis=1)]) for index in range(12)]
CLIP = [simulate_raw_frame(scene, electrons=80, seed=index) for index, scene in enumerate(CLIP_SCENES)]
needs_rknn = pytest.mark.skipif(
    "EDGEDENOISE_RKNN_PYTHON" not in os.environ, reason="rknn-toolkit2 is proprietary, and needs its own environment"
)
# Repetitions of blocks that the network also has elsewhere. The time of tracing is proportional to the layer count.
REPEATED_BLOCKS = {
    "scunet": [f"m_down{level}.{index}" for level in (2, 3) for index in (0, 1)]
    + [f"m_up{level}.{index}" for level in (1, 2, 3) for index in (1, 2)],
    "restormer": ["encoder_level2", "encoder_level3", "decoder_level3", "decoder_level2", "decoder_level1"],
    "thunder": ["encode1", "encode2.0.bands.1", "refine1.pairs", "refine2.pairs.1", "rise.1"],
}
cached_traces = {}


def create_pruned_checkpoint(architecture):
    """Return a small untrained checkpoint without REPEATED_BLOCKS. It can be exported, but not saved."""
    checkpoint = Checkpoint.untrained(architecture, SMALL_OPTIONS.get(architecture))
    for name in REPEATED_BLOCKS.get(architecture, []):
        checkpoint.network.set_submodule(name, torch.nn.Identity(), strict=True)
    return checkpoint


def trace_network_once(network, contract, mark_activations):
    """Return the result of `trace_network`, which is cached by the network's layers, weights and ports."""
    weights = torch.cat([tensor.flatten() for tensor in network.state_dict().values()]).numpy()
    ports = contract.size, contract.multiple, contract.input, contract.output, contract.states
    key = repr(network), hashlib.sha256(weights).digest(), repr(ports), mark_activations
    if key not in cached_traces:
        cached_traces[key] = ir.to_proto(trace_network(network, contract, mark_activations))
    return ir.from_proto(cached_traces[key])


def load_exportable(name, int8=True):
    return Checkpoint.load(name).to_exportable(int8)


@functools.cache
def build_int8_model(name, size=SIZE):
    return build_onnx_model(load_exportable(name), size)


def write_model(onnx_model, path):
    """Write `onnx_model` in the format of the suffix of `path`, without verifying it."""
    path = Path(path)
    if path.suffix == ".xml":
        openvino.write_model(onnx_model, path)
    else:
        is_tflite = path.suffix == ".tflite"
        path.write_bytes(tflite.convert_model(onnx_model) if is_tflite else onnx_model.model.SerializeToString())
    return path


def measure_psnr(model, **options):
    return compute_psnr(Runtime(model, "os04a10", **options).process(RAW, GAINS), SCENE)


def measure_clip_psnr(model, **options):
    return compute_psnr(np.array(list(Runtime(model, "os04a10", **options).stream(CLIP, GAINS))), np.array(CLIP_SCENES))
