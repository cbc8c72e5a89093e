"""A stream of frames from one camera: their options, their validation, and the state between them."""

import logging
import mmap
from collections.abc import Iterable
from typing import Any

import numpy as np

from .arrays import Array
from .diagnostics.validator import FrameValidator
from .errors import Error
from .frames.frame import Frame, RawFrame
from .inference.denoiser import Denoiser
from .isp import output_formats
from .isp.averaging import MAX_AVERAGE, BurstAverager
from .isp.render import Renderer
from .isp.statistics import FrameStatistics
from .options import Options
from .pipeline import SRGB_SENSOR, FramePipeline, InputFrame
from .sensor import Sensor, check_size

# A caller who gives this much digital gain knows that the frame is dim, so low values do not indicate fewer bits.
DIM_FRAME_GAIN = 8

log = logging.getLogger("edgedenoise")


class Stream:
    """The frames of one camera, in order. `Runtime.open_stream` creates it. Use it from one thread at a time."""

    def __init__(
        self, denoiser: Denoiser, renderer: Renderer, sensor: Sensor, is_depth_stated: bool, defaults: Options
    ) -> None:
        self._denoiser, self._renderer, self._defaults = denoiser, renderer, defaults
        self._sensor, self._is_depth_stated = sensor, is_depth_stated
        self.reset()

    def reset(self) -> None:
        """Discard the recurrent state, the AWB state and the statistics, and repeat the first-frame checks."""
        self._validator = FrameValidator()
        self._pipeline: FramePipeline | None = None
        self._statistics: FrameStatistics | None = None
        self._has_logged_clamping = False

    @property
    def statistics(self) -> FrameStatistics:
        """The statistics of the last frame. They stay valid after further frames."""
        if self._statistics is None:
            raise Error("this stream has no statistics yet; process a frame first")
        return self._statistics

    def process(self, raw: Frame, **options: Any) -> Array:
        """Denoise and render the next frame. `options` replace the stream's defaults for this frame only."""
        frame_options = self._defaults.replace(options)
        return self._process_input(self._validate_input(raw, frame_options), frame_options)

    def process_burst(self, frames: Iterable[Frame], **options: Any) -> Array:
        """Average `frames` of a static scene, and process their mean as the next frame."""
        frame_options = self._defaults.replace(options)
        return self._process_input(self._average_inputs(frames, frame_options), frame_options)

    def _validate_input(self, raw: Frame, options: Options) -> InputFrame:
        source = raw.pixels if isinstance(raw, RawFrame) else raw
        if isinstance(options.out, np.ndarray) and _shares_memory(options.out, source):
            raise Error("out shares memory with the frame, and the input is never modified; give another array")
        if self._denoiser.contract.domain == "srgb":
            if options.output == "raw":
                raise Error("this is an sRGB model, so it has no raw output")
            if isinstance(raw, np.ndarray) and raw.ndim == 3:
                return InputFrame(_validate_srgb(raw, options), SRGB_SENSOR, SRGB_SENSOR, raw.dtype)
        is_declared_dim = options.digital_gain >= DIM_FRAME_GAIN
        if is_declared_dim and isinstance(raw, RawFrame):
            raw = RawFrame(raw.pixels, raw.sensor, is_depth_stated=True)
        frame = self._validator.validate(raw, self._sensor, self._is_depth_stated or is_declared_dim)
        if frame.out_of_range_count and not self._has_logged_clamping:
            self._has_logged_clamping = True
            log.warning(
                "clamped %d samples that exceed %d bits; later frames are clamped without a warning",
                frame.out_of_range_count,
                frame.sensor.bits,
            )
        return InputFrame(frame.pixels, frame.sensor, frame.sensor, frame.pixels.dtype, frame.out_of_range_count)

    def _average_inputs(self, frames: Iterable[Frame], options: Options) -> InputFrame:
        check_frame_iterable(frames)
        first, averager, out_of_range_count = None, None, 0
        for raw in frames:
            frame = self._validate_input(raw, options)
            if first is None or averager is None:
                first, averager = frame, BurstAverager(frame.pixels, frame.levels)
            if (frame.pixels.shape, frame.dtype) != (first.pixels.shape, first.dtype):
                raise Error("frames of different sizes or types cannot be averaged")
            if not _is_same_sensor(frame.sensor, first.sensor):
                raise Error("frames of different sensors or levels cannot be averaged")
            if averager.frame_count == MAX_AVERAGE:
                raise Error(f"a burst may have at most {MAX_AVERAGE} frames")
            averager.add_frame(frame.pixels)
            out_of_range_count += frame.out_of_range_count
        if first is None or averager is None:
            raise Error("a burst needs at least one frame")
        return InputFrame(*averager.compute_mean(), first.sensor, first.dtype, out_of_range_count)

    def _process_input(self, frame: InputFrame, options: Options) -> Array:
        # Invalid options raise before the pipeline changes, so the stream can continue.
        shape, pipeline = frame.pixels.shape, self._pipeline
        if len(shape) == 2:
            options.check_sensor(frame.sensor)
        raw_dtype = np.dtype(np.uint16) if (options.raw_bits or 0) > 8 else frame.dtype
        out = output_formats.allocate_output(options.output, shape[0], shape[1], raw_dtype, options.out)
        if pipeline is None or pipeline.shape != shape or not _is_same_sensor(pipeline.sensor, frame.sensor):
            pipeline = self._pipeline = FramePipeline(self._denoiser, self._renderer, shape, frame.sensor)
        # The statistics hold the network's last output, whose memory the next one can reuse.
        self._statistics = None
        self._statistics = pipeline.process_frame(frame, options, out)
        return out


def check_frame_iterable(frames: object) -> None:
    if not isinstance(frames, Iterable):
        raise Error(f"frames must be an iterable of frames, not {type(frames).__name__}")


def _validate_srgb(srgb: Array, options: Options) -> Array:
    if srgb.dtype not in (np.uint8, np.uint16) or srgb.shape[2] != 3:
        raise Error(f"an image must be uint8 or uint16 with shape (height, width, 3), not {srgb.dtype} {srgb.shape}")
    if options.digital_gain != 1:
        raise Error("digital_gain applies to raw frames, and this is an sRGB image")
    check_size(srgb.shape[1], srgb.shape[0])
    return np.ascontiguousarray(srgb)


def _shares_memory(out: Array, source: object) -> bool:
    is_mutable_buffer = isinstance(source, np.ndarray | bytearray | memoryview | mmap.mmap)
    return is_mutable_buffer and np.may_share_memory(out, np.asarray(source))


def _is_same_sensor(first: Sensor, second: Sensor) -> bool:
    """The colour tags of a DNG sequence follow the camera's AWB from frame to frame, so they are not compared."""
    if first is second:
        return True
    per_frame_keys = ("as_shot_gains", "white_balance", "ccm") if first.as_shot_gains and second.as_shot_gains else ()
    return all(value == getattr(second, key) for key, value in vars(first).items() if key not in per_frame_keys)
