"""The sequences that `export --calibration` reads from a directory of raw frames or images."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from edgedenoise.sensor_selection import SensorSelection
from edgedenoise_bench import capture
from edgedenoise_bench.protocol import TEST_CONDITIONS
from edgedenoise_runtime import image_io
from edgedenoise_runtime.errors import Error
from edgedenoise_runtime.frames import readers
from edgedenoise_runtime.frames.frame import RawFrame
from edgedenoise_runtime.physics import simulation

MAX_FRAME_COUNT = 64
MAX_CROP_SIZE = 768
RECURRENT_SEQUENCE_LENGTH = 8
# A recurrent model gets this many captures of each image, so that its state converges before the next image.
CAPTURES_PER_IMAGE = 4


def _crop_frame(frame: RawFrame) -> RawFrame:
    """Return the centre of `frame`, at even offsets, with a sensor that no longer refers to the whole frame."""
    top, left = (max(side - MAX_CROP_SIZE, 0) // 4 * 2 for side in frame.pixels.shape)
    pixels = frame.pixels[top : top + MAX_CROP_SIZE, left : left + MAX_CROP_SIZE].copy()
    sensor = frame.sensor.replace(size=None, stride=None, frame_stride=None, metadata_rows=0, defects=())
    return RawFrame(pixels, sensor, frame.is_depth_stated)


def _generate_frames(
    paths: Sequence[Path], selection: SensorSelection, condition: tuple[str, float], capture_count: int
) -> Iterator[RawFrame]:
    """Yield the frames of raw files, and `capture_count` simulated frames of each image under `condition`."""
    scene, gain_db = condition
    for path in paths:
        if image_io.is_colour_image(path):
            linear_srgb = capture.create_scene(capture.crop_centre(image_io.read_image(path), path), scene)
            rng = capture.create_rng(path.name, scene, gain_db)
            sensor = selection.sensor.replace(noise=simulation.get_noise_model_or_default(selection.sensor))
            yield from (capture.capture_frame(linear_srgb, sensor, gain_db, rng) for _ in range(capture_count))
        else:
            yield from map(_crop_frame, selection.read_frames(path))


def read_sequences(directory: Path, selection: SensorSelection, is_recurrent: bool) -> Iterator[Iterator[RawFrame]]:
    """Yield evenly spaced sequences, with at most MAX_FRAME_COUNT frames in total.

    A sequence is the frames of one file or, for a recurrent model, of consecutive files in one directory.
    """
    paths = image_io.find_files(directory, {*readers.SUFFIXES, *image_io.SUFFIXES})
    if not paths:
        raise Error(f"{directory} contains no raw frames or images to calibrate on")
    file_count, capture_count = (RECURRENT_SEQUENCE_LENGTH, CAPTURES_PER_IMAGE) if is_recurrent else (1, 1)
    siblings = (list(group) for _, group in itertools.groupby(paths, key=lambda path: path.parent))
    runs = [group[start : start + file_count] for group in siblings for start in range(0, len(group), file_count)]
    runs = runs[:: math.ceil(len(runs) * file_count / MAX_FRAME_COUNT)]
    for run, condition in zip(runs, itertools.cycle(TEST_CONDITIONS)):
        yield itertools.islice(_generate_frames(run, selection, condition, capture_count), MAX_FRAME_COUNT // len(runs))
