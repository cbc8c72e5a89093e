"""The content of `demo`: a moving clip made from the bundled sample, denoised and shown beside its noisy input."""

import itertools
import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from edgedenoise_runtime import image_io
from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.errors import Error
from edgedenoise_runtime.metrics import compute_psnr
from edgedenoise_runtime.physics import colour, simulation
from edgedenoise_runtime.runtime import Runtime

from . import capture, latency
from .methods import create_still_method, create_stream_method

STILL_SIZE, STILL_FRAME_COUNT = (1920, 1080), 6
ANIMATION_SIZE, ANIMATION_WARM_UP_FRAME_COUNT = (400, 320), 12
ANIMATION_SUFFIXES = (".webp", ".gif")
FRAME_DURATION_MS = 70
WEBP_QUALITY = 65
# The plate returns to its starting position after this many frames, so the animation loops.
LOOP_FRAME_COUNT = 24
TIMED_FRAME_COUNT = 30


@dataclass(frozen=True)
class DemoFrame:
    """`before` is a plain demosaic and `after` is the model's output, both uint8 sRGB. `target` is linear sRGB."""

    before: Array
    after: Array
    target: Array

    def compute_psnrs_db(self) -> tuple[float, float]:
        """Return the PSNR of `before` and of `after`."""
        target = colour.encode_srgb(self.target)
        return compute_psnr(self.before / np.float32(255), target), compute_psnr(self.after / np.float32(255), target)


def _draw_plate(height: int) -> Array:
    """Return a number plate of the given `height`, as linear sRGB."""
    plate = np.full((120, 480, 3), (200, 205, 215), np.uint8)
    cv2.rectangle(plate, (0, 0), (44, 120), (20, 60, 170), cv2.FILLED)
    cv2.putText(plate, "RAW 045", (70, 90), cv2.FONT_HERSHEY_SIMPLEX, 2.6, (25, 25, 25), 7, cv2.LINE_AA)
    return cv2.resize(simulation.linearize(plate), (4 * height, height), interpolation=cv2.INTER_AREA)


def generate_clip(width: int, height: int) -> Iterator[Array]:
    """Yield linear sRGB frames, without end, of a number plate that moves on an ellipse over the sample image."""
    background, plate = simulation.load_sample_scene(width, height), _draw_plate(height // 12)
    for index in itertools.count():
        angle = 2 * math.pi * index / LOOP_FRAME_COUNT
        top = round(height * (0.8 + 0.03 * math.sin(angle)))
        left = round((width - plate.shape[1]) * (0.5 + 0.2 * math.cos(angle)))
        scene = background.copy()
        scene[top : top + plate.shape[0], left : left + plate.shape[1]] = plate
        yield scene


def denoise_clip(runtime: Runtime, size: tuple[int, int], gain_db: float, indices: range) -> Iterator[DemoFrame]:
    """Denoise the clip as one stream from its first frame, and yield the frames at `indices`."""
    sensor, rng = capture.restore_pedestal(runtime.sensor), np.random.default_rng(0)
    demosaic, denoise = create_still_method(runtime, strength=0), create_stream_method(runtime)
    for index, scene in enumerate(itertools.islice(generate_clip(*size), indices.stop)):
        frame = capture.capture_frame(scene, sensor, gain_db, rng)
        after = denoise(frame, gain_db)
        if index in indices:
            yield DemoFrame(demosaic(frame, gain_db), after, scene)


def create_still(runtime: Runtime, gain_db: float) -> DemoFrame:
    """Return the last frame of a short clip of STILL_SIZE."""
    return next(denoise_clip(runtime, STILL_SIZE, gain_db, range(STILL_FRAME_COUNT - 1, STILL_FRAME_COUNT)))


def create_animation(runtime: Runtime, gain_db: float) -> list[DemoFrame]:
    """Return one loop of the clip at ANIMATION_SIZE, after the stream has warmed up."""
    indices = range(ANIMATION_WARM_UP_FRAME_COUNT, ANIMATION_WARM_UP_FRAME_COUNT + LOOP_FRAME_COUNT)
    return list(denoise_clip(runtime, ANIMATION_SIZE, gain_db, indices))


def _join_panels(before: Array, after: Array) -> Array:
    return np.hstack([image_io.add_label(before, "before"), image_io.add_label(after, "after")])


def encode_still(frame: DemoFrame, suffix: str) -> bytes:
    """Encode the left half of `frame.before` beside the right half of `frame.after`."""
    middle = frame.target.shape[1] // 2
    return image_io.encode_image(_join_panels(frame.before[:, :middle], frame.after[:, middle:]), suffix)


def encode_animation(frames: Sequence[DemoFrame], suffix: str) -> bytes:
    if not hasattr(cv2, "imencodeanimation"):
        raise Error(f"OpenCV {cv2.__version__} cannot encode animations; upgrade it, or give -o demo.png")
    animation = cv2.Animation()
    animation.frames = [cv2.cvtColor(_join_panels(frame.before, frame.after), cv2.COLOR_RGB2BGR) for frame in frames]
    animation.durations = [FRAME_DURATION_MS] * len(frames)
    parameters = [cv2.IMWRITE_WEBP_QUALITY, WEBP_QUALITY] if suffix.lower() == ".webp" else []
    is_encoded, data = cv2.imencodeanimation(suffix, animation, parameters)
    if not is_encoded:
        raise Error(f"OpenCV failed to encode the animation as {suffix}")
    return data.tobytes()


def measure_fps(runtime: Runtime) -> float:
    """Return the median frame rate of a stream of STILL_SIZE, with the default options."""
    stream = runtime.open_stream()
    frames = itertools.cycle(latency.create_timing_frames(runtime.sensor, *STILL_SIZE))
    durations_ms = [latency.measure_duration_ms(lambda: stream.process(next(frames))) for _ in range(TIMED_FRAME_COUNT)]
    return 1000 / statistics.median(durations_ms)
