"""Helpers that the tests of the runtime package share."""

import dataclasses
import functools

from edgedenoise import RawFrame, Runtime, Sensor
from edgedenoise_runtime import backends, bundled
from edgedenoise_runtime.backends.base import BackendProxy
from support import create_test_image, simulate_raw_frame

SCENE = create_test_image()
RAW = simulate_raw_frame(SCENE)


def create_raw_frame(mosaic, **changes):
    return RawFrame(mosaic, Sensor.load("os04a10", **changes))


@functools.cache
def load_backend(model):
    """ONNX Runtime does not compile for each frame size, so it suits tests with many sizes."""
    return backends.load_backend(bundled.resolve_model_path(model), "onnxruntime", None, 1)


def create_runtime(model="edge", **sensor_changes):
    return Runtime(load_backend(model), Sensor.load("os04a10", **sensor_changes))


class RecordingBackend(BackendProxy):
    """A bundled model with `contract_changes`, which records the inputs of each call."""

    def __init__(self, model, **contract_changes):
        super().__init__(load_backend(model))
        self.contract, self.calls = dataclasses.replace(self.contract, **contract_changes), []

    def run(self, inputs):
        self.calls.append(inputs)
        return super().run(inputs)
