"""Real-time denoising of raw camera video."""

import importlib
from typing import TYPE_CHECKING, Any

from edgedenoise_runtime import __version__
from edgedenoise_runtime.errors import Error

if TYPE_CHECKING:
    from edgedenoise_runtime.frames.frame import RawFrame
    from edgedenoise_runtime.frames.readers import read_frames, read_raw
    from edgedenoise_runtime.isp.statistics import FrameStatistics
    from edgedenoise_runtime.runtime import Runtime
    from edgedenoise_runtime.sensor import Sensor
    from edgedenoise_runtime.stream import Stream

__all__ = [
    "Error",
    "FrameStatistics",
    "RawFrame",
    "Runtime",
    "Sensor",
    "Stream",
    "__version__",
    "read_frames",
    "read_raw",
]

# Imported on first use, so that the command's help does not wait for NumPy and OpenCV.
_MODULE_BY_NAME = {
    "FrameStatistics": "isp.statistics",
    "RawFrame": "frames.frame",
    "Runtime": "runtime",
    "Sensor": "sensor",
    "Stream": "stream",
    "read_frames": "frames.readers",
    "read_raw": "frames.readers",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'edgedenoise' has no attribute {name!r}")
    return getattr(importlib.import_module(f"edgedenoise_runtime.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
