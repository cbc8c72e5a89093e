"""The simulated sequences on which models are verified, and INT8 calibration on a user's sequences."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.backends import Backend
from edgedenoise_runtime.contract import Contract
from edgedenoise_runtime.frames.frame import RawFrame
from edgedenoise_runtime.isp.lut import UINT16_MAX
from edgedenoise_runtime.physics import colour, simulation
from edgedenoise_runtime.runtime import Runtime

from ..onnx_graph.builder import ExportableModel
from ..onnx_graph.graph import TO_NCHW
from ..quantization.fake_quantization import Ranges, calibrate_ranges
from .reference import RecordingBackend, TorchBackend

# name: (exposure, gain in dB)
CONDITIONS = {"dark": (1 / 16, 0), "bright": (2, 0), "noisy": (0.5, 45)}
# The scene has this size for every model file. An enlarged scene is smoother, so the float network's error on it is
# smaller, and the same quantization error would be reported as a larger loss.
SCENE_SIZE = (384, 256)
RECURRENT_FRAME_COUNT = 4
# How far the lower half of the scene moves in each frame, in pixels.
MOTION_PER_FRAME = 3


@dataclass(frozen=True)
class VerificationSequence:
    """`ground_truth` is (frames, height, width, 3) encoded sRGB in 0..1."""

    name: str
    frames: list[RawFrame]
    ground_truth: Array

    def run_inference(self, backend: Backend) -> Array:
        """Process the frames as one stream, with the true white balance, into the format of `ground_truth`."""
        gains = self.frames[0].sensor.default_wb_gains
        stream = Runtime(backend).open_stream(white_balance=gains, output="srgb16", align=False)
        return np.stack([stream.process(frame) for frame in self.frames]) / np.float32(UINT16_MAX)


def create_verification_sequences(contract: Contract) -> list[VerificationSequence]:
    """Return a sequence for each of CONDITIONS, cropped to `contract.size`. A model without state gets one frame."""
    # The pattern is BGGR, because any other is padded beyond a fixed size.
    noise, rng = simulation.get_noise_model_or_default(contract.sensor), np.random.default_rng(0)
    sensor = simulation.create_simulated_sensor(contract.sensor).replace(bayer="BGGR", noise=noise)
    width, height = contract.size or SCENE_SIZE
    scene = simulation.load_sample_scene(*SCENE_SIZE)[:height, :width]
    static_half, moving_half = np.array_split(scene, 2)
    shifts = (index * MOTION_PER_FRAME for index in range(RECURRENT_FRAME_COUNT if contract.states else 1))
    scenes = np.stack([np.concatenate([static_half, np.roll(moving_half, shift, axis=1)]) for shift in shifts])
    sequences = []
    for name, (exposure, gain_db) in CONDITIONS.items():
        exposed = (scenes * exposure).clip(0, 1)
        frames = [RawFrame(simulation.simulate_raw_frame(linear, sensor, gain_db, rng), sensor) for linear in exposed]
        sequences.append(VerificationSequence(name, frames, colour.encode_srgb(exposed)))
    return sequences


def calibrate_on_sequences(exportable: ExportableModel, sequences: Iterable[Iterable[RawFrame]]) -> Ranges:
    """Measure INT8 ranges on `sequences`, through each of which a recurrent model carries its state.

    The verification sequences are measured too, so that calibrating on night frames cannot clip daylight.
    """
    backend, contract = TorchBackend(dataclasses.replace(exportable, ranges=None)), exportable.contract

    def generate_inputs(frames: Iterable[RawFrame]) -> Iterator[Tensor]:
        recorder = RecordingBackend(backend)
        stream = Runtime(recorder).open_stream()
        for frame in frames:
            stream.process(frame)
        tensors = (torch.from_numpy(cells).permute(TO_NCHW) for cells in recorder.input_cells)
        # A change of size resets a stream.
        for _, group in itertools.groupby(tensors, key=lambda cells: cells.shape):
            same_size = list(group)
            yield from [torch.stack(same_size)] if contract.states else same_size

    built_in = (sequence.frames for sequence in create_verification_sequences(contract))
    # A list, because the recording runs must end before calibration hooks the network.
    inputs = [cells for frames in itertools.chain(sequences, built_in) for cells in generate_inputs(frames)]
    return calibrate_ranges(exportable.network, inputs)
