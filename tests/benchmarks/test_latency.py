import dataclasses

import cv2
import numpy as np
import pytest

from edgedenoise_bench import environment, latency
from edgedenoise_bench.methods import ignore_progress
from edgedenoise_runtime import backends, bundled
from edgedenoise_runtime.backends.base import BackendProxy


class FakeClockBackend(BackendProxy):
    """Records its calls. Each takes 7 ms on its own clock, and the first takes 100 ms."""

    def __init__(self, inner):
        super().__init__(inner)
        self.seconds, self.calls = 0.0, []

    def perf_counter(self):
        return self.seconds

    def run(self, inputs):
        self.seconds += 0.007 if self.calls else 0.1
        outputs = super().run(inputs)
        self.calls.append(({name: array.copy() for name, array in inputs.items()}, outputs))
        return outputs


@pytest.fixture
def backend(monkeypatch):
    backend = FakeClockBackend(backends.load_backend(bundled.resolve_model_path("edge-video-lite"), "onnxruntime"))
    monkeypatch.setattr(latency, "time", backend)
    return backend


def measure_latency(backend, frame_count):
    frames = latency.create_timing_frames(backend.contract.sensor, 64, 48)
    return latency.measure_latency(backend, frames, 1, "srgb8", frame_count, None, ignore_progress)


def test_latency_separates_first_frame_and_network(backend):
    result = measure_latency(backend, 6)
    assert (result.first_ms, result.p50_ms, result.p99_ms, result.network_ms) == pytest.approx((100, 7, 7, 7))
    assert (result.before_ms, result.after_ms, result.fps) == pytest.approx((0, 0, 1000 / 7), abs=1e-6)


def test_default_frame_count_fits_time_budget(backend, monkeypatch):
    monkeypatch.setattr(latency, "TIME_BUDGET_MS", 144)
    assert measure_latency(backend, None).frames == 20


def test_timed_frames_carry_recurrent_state(backend):
    measure_latency(backend, 2)
    (_, outputs), (next_inputs, _) = backend.calls[-2:]
    assert backend.contract.states
    for state in backend.contract.states:
        np.testing.assert_array_equal(next_inputs[state.name], outputs[state.output_name])


def test_timing_frames_keep_defects_within_frame(backend):
    sensor = dataclasses.replace(backend.contract.sensor, defects=((10, 10), (1000, 10)))
    assert latency.create_timing_frames(sensor, 64, 48)[0].sensor.defects == ((10, 10),)


@pytest.mark.parametrize(
    ("cpuinfo", "expected"),
    [
        (
            "model name\t: Xeon\nflags\t\t: sse2 avx2 avx512bw avx512_vnni\nvmx flags\t: ept\n",
            "AVX2, AVX-512, AVX-512 VNNI",
        ),
        ("processor\t: 0\nFeatures\t: fp asimd crc32 asimddp\n", "Neon, DotProd"),
    ],
)
def test_instruction_set_is_parsed(cpuinfo, expected):
    assert environment.describe_cpu(cpuinfo)["instruction_set"] == expected


def test_instruction_set_agrees_with_opencv():
    description = environment.describe_environment()
    if description["system"] != "Linux":
        pytest.skip("the instruction set is read from Linux's /proc/cpuinfo")
    opencv_features = {cv2.getHardwareFeatureName(index) for index in range(256) if cv2.checkHardwareSupport(index)}
    assert ("AVX2" in description["instruction_set"]) == ("AVX2" in opencv_features)
