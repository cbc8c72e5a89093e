"""One run of `bench`: a model's latency and cost, and its comparison with other methods."""

import functools
import os
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2

from edgedenoise_runtime.backends import Backend
from edgedenoise_runtime.contract import Contract
from edgedenoise_runtime.errors import is_module_installed
from edgedenoise_runtime.frames.frame import RawFrame
from edgedenoise_runtime.inference import tiling
from edgedenoise_runtime.physics import simulation
from edgedenoise_runtime.runtime import Runtime

from . import latency, quality, workload
from .baselines import BASELINES
from .environment import describe_environment
from .methods import Method, ProgressCallback, create_still_method, create_stream_method
from .result import BenchmarkResult, Cost, MethodResult, Setup

# A compared method is timed at least once, and until either limit is reached.
METHOD_TIME_BUDGET_MS, MAX_METHOD_RUN_COUNT = 1500, 20


def create_setup(backend: Backend, size: tuple[int, int], threads: int | None, output_format: str) -> Setup:
    return Setup(backend.name, backend.device, size, threads or os.cpu_count() or 1, output_format)


def count_macs(model_path: Path, contract: Contract, size: tuple[int, int]) -> int:
    """Count a frame's MACs from the graph if onnx is installed, and otherwise from the rate that `export` stored."""
    rows, columns = tiling.plan_tiles(contract, *size)
    if model_path.suffix.lower() == ".onnx" and all(map(is_module_installed, ("onnx", "onnx_ir", "onnxsim"))):
        import onnx

        from edgedenoise_export.onnx_graph import macs

        tile_size = columns[0].stop, rows[0].stop
        return macs.count_macs(onnx.load(model_path), contract, tile_size) * len(rows) * len(columns)
    return round(float(contract.provenance.get("macs_per_pixel", 0)) * tiling.count_processed_pixels(rows, columns))


def benchmark_model(
    model_path: Path, backend: Backend, setup: Setup, frame_count: int | None, progress_callback: ProgressCallback
) -> BenchmarkResult:
    """Measure `backend`, which was loaded from `model_path`."""
    contract = backend.contract
    # The workload is not compiled for any NPU, so it cannot be the reference for a model that is.
    workload_path = None if "chip" in contract.provenance else workload.get_workload_path(backend.name)
    frames = latency.create_timing_frames(contract.sensor, *setup.size)
    timing = latency.measure_latency(
        backend, frames, setup.threads, setup.output, frame_count, workload_path, progress_callback
    )
    mac_count = count_macs(model_path, contract, setup.size)
    utilization = mac_count / workload.MAC_COUNT / timing.network_ratio if timing.network_ratio else None
    peak_gmacs_per_second = mac_count / timing.network_ms / 1e6 / utilization if utilization else None
    return BenchmarkResult(
        model=model_path.stem,
        precision=contract.precision,
        setup=setup,
        latency=timing,
        cost=Cost(
            contract.provenance.get("parameters", 0), mac_count, 2 * mac_count, peak_gmacs_per_second, utilization
        ),
        environment=describe_environment(),
    )


def _measure_median_ms(method: Method, frame: RawFrame) -> float:
    durations_ms: list[float] = []
    while sum(durations_ms) < METHOD_TIME_BUDGET_MS and len(durations_ms) < MAX_METHOD_RUN_COUNT:
        durations_ms.append(latency.measure_duration_ms(lambda: method(frame, latency.GAIN_DB)))
    return statistics.median(durations_ms)


def _benchmark_runtime(name: str, runtime: Runtime, frame: RawFrame, image_paths: Sequence[Path]) -> MethodResult:
    """Time `runtime` on a stream of `frame`, and score it on `image_paths` unless that is empty."""
    stream_method, still_method = create_stream_method(runtime), create_still_method(runtime)
    stream_method(frame, latency.GAIN_DB)  # The first frame compiles the model.
    score = quality.score_stills(lambda *_: still_method, image_paths, frame.sensor, False) if image_paths else None
    return MethodResult(name, _measure_median_ms(stream_method, frame), score.noisy_mean_db if score else None)


def benchmark_methods(
    runtimes: Mapping[str, Runtime],
    untrained_runtimes: Mapping[str, Runtime],
    setup: Setup,
    image_paths: Sequence[Path],
    progress_callback: ProgressCallback,
) -> tuple[MethodResult, ...]:
    """Time and score `runtimes` and the installed classical baselines, all with the sensor of the first runtime.

    `untrained_runtimes` are only timed.
    """
    sensor = simulation.create_simulated_sensor(next(iter(runtimes.values())).sensor)
    frame, results = latency.create_timing_frames(sensor, *setup.size)[0], []
    cv2.setNumThreads(setup.threads)
    for name, runtime in {**runtimes, **untrained_runtimes}.items():
        progress_callback(0, name)
        results.append(_benchmark_runtime(name, runtime, frame, image_paths if name in runtimes else []))
    for index, (name, baseline) in enumerate(BASELINES.items()):
        if baseline.is_installed:
            progress_callback(index / len(BASELINES), name)
            get_method = functools.cache(functools.partial(baseline.tune_strength, image_paths, sensor))
            score = quality.score_stills(get_method, image_paths, sensor, with_ssim=False)
            duration_ms = _measure_median_ms(get_method("sharp", latency.GAIN_DB), frame)
            results.append(MethodResult(name, duration_ms, score.noisy_mean_db))
    return tuple(results)
