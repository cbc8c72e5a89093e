"""The golden sequence: simulated raw frames, and what `Stream` makes of them at each stage."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.backends.base import Backend, BackendProxy
from edgedenoise_runtime.contract import INPUT_NAME, OUTPUT_NAME, Contract
from edgedenoise_runtime.frames import packing
from edgedenoise_runtime.frames.frame import RawFrame
from edgedenoise_runtime.isp import statistics
from edgedenoise_runtime.isp.parameters import IspParameters
from edgedenoise_runtime.isp.white_balance import interpolate_ccm
from edgedenoise_runtime.physics import simulation
from edgedenoise_runtime.runtime import Runtime
from edgedenoise_runtime.sensor import Sensor

from . import tables
from .c_syntax import format_definition, format_macros
from .geometry import TileGrid, serialize_tensor
from .sources import GENERATED_NOTICE, supports_nv12

SETTINGS_FILE_NAME = "golden_settings.h"
# Stream's name for each of the kit's formats.
STREAM_OUTPUTS = {"bayer": "raw", "nv12": "nv12", "rgb24": "srgb8"}
FILE_NAMES = (
    SETTINGS_FILE_NAME,
    *(f"golden_{name}.bin" for name in ("raw", "input", "output", "state", "zones", *STREAM_OUTPUTS)),
)
SCENE_EXPOSURE = 0.5
SENSOR_GAIN_DB = 36
PAN_PIXELS = 2

Tensors = Mapping[str, Array]


@dataclass(frozen=True)
class FrameSettings:
    digital_gain: float
    max_input_gain: float
    # Multiplies the profile's first white balance preset.
    tint: tuple[float, float, float]
    raw_bits: int | None


# The defaults; a gain that is split around the network; and an attenuation.
SEQUENCE = (
    FrameSettings(1, 1, (1, 1, 1), None),
    FrameSettings(3, 2, (0.875, 1, 1), 16),
    FrameSettings(0.75, 1, (1, 1, 0.875), None),
)


class ReplayBackend(BackendProxy):
    """Runs `inner` on the first pass over a sequence, and repeats its outputs on later passes."""

    def __init__(self, inner: Backend, call_count: int) -> None:
        super().__init__(inner)
        self.calls: list[tuple[Tensors, Tensors]] = []
        self._call_indices = itertools.cycle(range(call_count))

    def run(self, inputs: Tensors) -> dict[str, Array]:
        call_index = next(self._call_indices)
        if call_index == len(self.calls):
            self.calls.append(({name: tensor.copy() for name, tensor in inputs.items()}, super().run(inputs)))
        return {name: tensor.copy() for name, tensor in self.calls[call_index][1].items()}


def _pack_rows(mosaic: Array, sensor: Sensor) -> Array:
    """Invert `packing.unpack_rows`. The result's rows end on a complete group."""
    if sensor.packing is None and sensor.bits == 8:
        return mosaic.astype(np.uint8)
    if sensor.packing is None:
        words = mosaic << sensor.alignment_shift
        return words.astype("<u2" if sensor.byte_order == "little" else ">u2").view(np.uint8)
    group_samples, group_bytes = packing.GROUPS[sensor.packing]
    padded = np.pad(mosaic, ((0, 0), (0, -mosaic.shape[1] % group_samples))).astype(np.int64)
    groups, indices = padded.reshape(len(mosaic), -1, group_samples), np.arange(group_samples)
    if sensor.packing.startswith("compact"):
        fields = groups << sensor.bits * indices
    else:
        high_parts, low_parts = np.divmod(groups, 2 ** (sensor.bits - 8))
        fields = high_parts << 8 * indices | low_parts << 8 * group_samples + (sensor.bits - 8) * indices
    group_words = fields.sum(axis=2, keepdims=True).astype("<u8")
    return np.asarray(group_words.view(np.uint8)[..., :group_bytes].reshape(len(mosaic), -1))


def _serialize_raw_file(mosaics: list[Array], sensor: Sensor) -> bytes:
    """Return `mosaics` in the profile's file layout, with zeros in the header, the metadata rows and the padding."""
    row_bytes = packing.get_row_bytes(mosaics[0].shape[1], sensor.bits, sensor.packing)
    padding = sensor.metadata_row_counts, (0, packing.get_stride_bytes(sensor) - row_bytes)
    frames = (np.pad(_pack_rows(mosaic, sensor)[:, :row_bytes], padding).tobytes() for mosaic in mosaics)
    return bytes(sensor.offset) + b"".join(data.ljust(packing.get_frame_stride_bytes(sensor), b"\0") for data in frames)


def _simulate_mosaics(sensor: Sensor) -> Iterator[Array]:
    (width, height), rng = packing.get_size(sensor), np.random.default_rng(0)
    sensor = dataclasses.replace(sensor, noise=simulation.get_noise_model_or_default(sensor))
    scene = simulation.load_sample_scene(width + PAN_PIXELS * len(SEQUENCE), height) * SCENE_EXPOSURE
    for left in range(0, PAN_PIXELS * len(SEQUENCE), PAN_PIXELS):
        yield simulation.simulate_raw_frame(scene[:, left : left + width], sensor, SENSOR_GAIN_DB, rng)


def _create_frame_parameters(defaults: IspParameters, settings: FrameSettings) -> IspParameters:
    red, green, blue = np.multiply(defaults.white_balance_gains, settings.tint).clip(1 / 64).tolist()
    return dataclasses.replace(
        defaults,
        digital_gain=settings.digital_gain,
        input_gains=(settings.max_input_gain,) * 3,
        white_balance_gains=(red, green, blue),
        ccm=interpolate_ccm(defaults.sensor, (red, green, blue)),
        raw_bits=settings.raw_bits,
    )


def _run_stream(
    backend: Backend, mosaics: list[Array], sequence: list[IspParameters], output: str
) -> Iterator[tuple[Array, Array]]:
    """Yield the image and the zone means of each frame."""
    sensor = dataclasses.replace(backend.contract.sensor, plausibility_checks=False)
    stream = Runtime(backend).open_stream(output=output, align=False)
    for mosaic, parameters in zip(mosaics, sequence, strict=True):
        words = mosaic.astype(np.uint8) if sensor.bits == 8 else mosaic << sensor.alignment_shift
        image = stream.process(
            RawFrame(words, sensor),
            digital_gain=parameters.digital_gain,
            input_gain=parameters.input_gains[1],
            white_balance=parameters.white_balance_gains,
            raw_bits=parameters.raw_bits,
        )
        yield image, stream.statistics.zone_means


def _serialize_tensors(contract: Contract, calls: list[tuple[Tensors, Tensors]]) -> dict[str, bytes]:
    states = (
        serialize_tensor(spec.tensor, tensor)
        for inputs, outputs in calls
        for spec in contract.states
        for tensor in (inputs[spec.name], outputs[spec.output_name])
    )
    return {
        "input": b"".join(serialize_tensor(contract.input, inputs[INPUT_NAME]) for inputs, _ in calls),
        "output": b"".join(serialize_tensor(contract.output, outputs[OUTPUT_NAME]) for _, outputs in calls),
        "state": b"".join(states),
    }


def _generate_settings_header(sequence: list[IspParameters]) -> str:
    settings = [tables.convert_settings(parameters, parameters.input_gains[1]) for parameters in sequence]
    shifts = [parameters.compute_raw_shift() for parameters in sequence]
    blocks = [
        f'{GENERATED_NOTICE}\n#include "edgedenoise_isp.h"',
        format_macros({"GOLDEN_FRAMES": len(sequence)}),
        format_definition("static const edn_settings_t edn_golden_settings[]", settings),
        "/* The number of bits below the LSB of a 16-bit Bayer sample. */\n"
        + format_definition("static const int edn_golden_bayer_shifts[]", shifts),
    ]
    return "\n\n".join(blocks) + "\n"


def generate_golden_files(backend: Backend, defaults: IspParameters) -> dict[str, bytes]:
    """Return the content of each of FILE_NAMES. The file of a state or format that the model lacks is empty."""
    contract, grid = backend.contract, TileGrid.plan(backend.contract)
    mosaics = list(_simulate_mosaics(contract.sensor))
    sequence = [_create_frame_parameters(defaults, settings) for settings in SEQUENCE]
    replay = ReplayBackend(backend, len(sequence) * len(grid.rows) * len(grid.columns))
    contents = {"raw": _serialize_raw_file(mosaics, contract.sensor)}
    is_supported = {"bayer": True, "nv12": supports_nv12(contract), "rgb24": contract.output_format == "rgb"}
    for name, output in STREAM_OUTPUTS.items():
        results = list(_run_stream(replay, mosaics, sequence, output)) if is_supported[name] else []
        contents[name] = b"".join(image.astype(image.dtype.newbyteorder("<")).tobytes() for image, _ in results)
        if name == "bayer":
            zone_sums = np.array([zone_means for _, zone_means in results]) * statistics.SAMPLES_PER_ZONE_SIDE**2
            contents["zones"] = tables.to_fixed_point(zone_sums).astype("<u4").tobytes()
    contents |= _serialize_tensors(contract, replay.calls)
    files = {f"golden_{name}.bin": content for name, content in contents.items()}
    return files | {SETTINGS_FILE_NAME: _generate_settings_header(sequence).encode()}
