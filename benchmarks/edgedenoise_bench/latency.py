"""Per-frame latency of a stream. It needs only the plain install, so that it runs on a board."""

import dataclasses
import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgedenoise_runtime import backends
from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.backends.base import Backend, BackendProxy
from edgedenoise_runtime.contract import INPUT_NAME
from edgedenoise_runtime.frames.frame import RawFrame
from edgedenoise_runtime.physics import simulation
from edgedenoise_runtime.runtime import Runtime
from edgedenoise_runtime.sensor import Sensor

from . import capture
from .methods import ProgressCallback

GAIN_DB = 45
PATCH_SIZE = 512
WARM_UP_FRAME_COUNT = 2
BLOCK_FRAME_COUNT = 5
DEFAULT_FRAME_COUNT = 150
TIME_BUDGET_MS = 8000


@dataclass(frozen=True)
class Latency:
    """The field names are stored in baselines.

    `before_ms`, `network_ms` and `after_ms` are the medians of preprocessing, inference and postprocessing.
    `reference_ratio` and `network_ratio` are the times of a frame and of its inference over the reference workload's.
    """

    frames: int
    first_ms: float
    p50_ms: float
    p99_ms: float
    before_ms: float
    network_ms: float
    after_ms: float
    fps: float
    peak_memory_mb: float | None = None
    reference_ratio: float | None = None
    network_ratio: float | None = None


class FrameTiming(NamedTuple):
    preprocess_ms: float
    network_ms: float
    postprocess_ms: float


class TimingBackend(BackendProxy):
    """Records the start and end of each call, in seconds. A tiled frame makes several calls."""

    def __init__(self, inner: Backend) -> None:
        super().__init__(inner)
        self.intervals: list[tuple[float, float]] = []

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        start = time.perf_counter()
        outputs = super().run(inputs)
        self.intervals.append((start, time.perf_counter()))
        return outputs


def create_timing_frames(sensor: Sensor, width: int, height: int) -> list[RawFrame]:
    """Return two frames of a static scene with different noise. They keep the ISP stages of the profile `sensor`.

    Each repeats one small patch, so that the simulation does not raise the peak memory.
    """
    noise = simulation.get_noise_model_or_default(sensor)
    defects = tuple((x, y) for x, y in sensor.defects if x < width and y < height)
    sensor = dataclasses.replace(
        sensor, noise=noise, defects=defects, alignment="low", size=None, plausibility_checks=False
    )
    scene, rng = simulation.load_sample_scene(PATCH_SIZE, PATCH_SIZE), np.random.default_rng(0)
    repeats = -(-height // PATCH_SIZE), -(-width // PATCH_SIZE)
    patches = (capture.capture_frame(scene, sensor, GAIN_DB, rng).pixels for _ in range(2))
    return [RawFrame(np.ascontiguousarray(np.tile(patch, repeats)[:height, :width]), sensor) for patch in patches]


def measure_duration_ms(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return (time.perf_counter() - start) * 1e3


def read_peak_memory_mb() -> float | None:
    """Return the peak resident memory, or None if this is not Linux. getrusage would include the parent process."""
    status = Path("/proc/self/status")
    return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1024 if status.exists() else None


def _create_frame_timer(
    backend: Backend, frames: Sequence[RawFrame], threads: int | None, output_format: str
) -> Callable[[], FrameTiming]:
    """Return a function that times the next of `frames`, cyclically, in one stream."""
    timing_backend, frame_cycle = TimingBackend(backend), itertools.cycle(frames)
    stream = Runtime(timing_backend, frames[0].sensor, threads=threads).open_stream(output=output_format)

    def time_frame() -> FrameTiming:
        timing_backend.intervals.clear()
        start = time.perf_counter()
        stream.process(next(frame_cycle).pixels)
        end = time.perf_counter()
        network = sum(call_end - call_start for call_start, call_end in timing_backend.intervals)
        postprocess = end - timing_backend.intervals[-1][1]
        return FrameTiming((end - start - network - postprocess) * 1e3, network * 1e3, postprocess * 1e3)

    return time_frame


def _create_workload_timer(path: Path, backend: Backend, threads: int | None) -> Callable[[], float]:
    """Load the workload at `path` as `backend` was loaded, and return a function that times it in milliseconds."""
    workload = backends.load_backend(path, backend.name, backend.device, threads)
    shape = workload.contract.get_input_shape(*workload.contract.size or (0, 0))
    inputs = {INPUT_NAME: workload.contract.input.quantize(np.random.default_rng(0).random(shape))}
    workload.run(inputs)
    return lambda: measure_duration_ms(lambda: workload.run(inputs))


def measure_latency(
    backend: Backend,
    frames: Sequence[RawFrame],
    threads: int | None,
    output_format: str,
    frame_count: int | None,
    workload_path: Path | None,
    progress_callback: ProgressCallback,
) -> Latency:
    """Time `frame_count` frames of a stream or, if it is None, as many as fit in TIME_BUDGET_MS.

    Blocks of frames alternate with the workload at `workload_path`, so that a change of CPU load affects both.
    """
    time_frame = _create_frame_timer(backend, frames, threads, output_format)
    first_ms = sum(time_frame())
    warm_ms = min(sum(time_frame()) for _ in range(WARM_UP_FRAME_COUNT))
    frame_count = frame_count or int(np.clip(TIME_BUDGET_MS / warm_ms, 2 * BLOCK_FRAME_COUNT, DEFAULT_FRAME_COUNT))
    peak_memory_mb = read_peak_memory_mb()  # Before the workload is loaded.
    time_workload = _create_workload_timer(workload_path, backend, threads) if workload_path else None
    timings, ratios = list[FrameTiming](), []
    while len(timings) < frame_count:
        block = [time_frame() for _ in range(min(BLOCK_FRAME_COUNT, frame_count - len(timings)))]
        timings += block
        if time_workload:
            # Interference only adds time, so the minimum of a block is its most accurate sample.
            workload_ms = min(time_workload() for _ in range(BLOCK_FRAME_COUNT))
            ratios.append(np.array([min(map(sum, block)), min(timing.network_ms for timing in block)]) / workload_ms)
        progress_callback(len(timings) / frame_count, "timing")
    p50_ms, p99_ms = np.percentile(np.sum(timings, axis=1), [50, 99]).tolist()
    median = FrameTiming(*np.median(timings, axis=0).tolist())
    reference_ratio, network_ratio = np.median(ratios, axis=0).tolist() if ratios else (None, None)
    return Latency(
        frames=frame_count,
        first_ms=first_ms,
        p50_ms=p50_ms,
        p99_ms=p99_ms,
        before_ms=median.preprocess_ms,
        network_ms=median.network_ms,
        after_ms=median.postprocess_ms,
        fps=1000 / p50_ms,
        peak_memory_mb=peak_memory_mb,
        reference_ratio=reference_ratio,
        network_ratio=network_ratio,
    )
