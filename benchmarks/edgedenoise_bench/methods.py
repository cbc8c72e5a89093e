"""The interface that every benchmarked denoiser has, and its adapters for `Runtime`."""

from collections.abc import Callable

from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.frames.frame import RawFrame
from edgedenoise_runtime.runtime import Runtime

# Maps a frame and its true gain in dB to uint8 sRGB. Only the classical baselines read the gain.
Method = Callable[[RawFrame, float], Array]
# `Runtime.process`, or a function with its parameters.
Process = Callable[..., Array]
# Receives the completed fraction, from 0 to 1, and a description of the current step.
ProgressCallback = Callable[[float, str], None]


def ignore_progress(progress: float, description: str) -> None:
    """The default `ProgressCallback`."""


def create_still_method(runtime: Runtime, strength: float = 1.0) -> Method:
    """Denoise each frame independently. The true white balance is given, so that only denoising is scored."""
    return lambda frame, _: runtime.process(frame, frame.sensor.default_wb_gains, strength=strength)


def create_stream_method(runtime: Runtime) -> Method:
    """Denoise successive calls as the frames of one new stream, with the true white balance."""
    stream = runtime.open_stream()
    return lambda frame, _: stream.process(frame, white_balance=frame.sensor.default_wb_gains)
