"""Runs the jobs of `process`: reads their frames, selects a model and denoises them."""

import itertools
import logging
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from edgedenoise.sensor_selection import SensorSelection
from edgedenoise_runtime import bundled, image_io
from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.errors import Error
from edgedenoise_runtime.files import get_file_size
from edgedenoise_runtime.frames import readers
from edgedenoise_runtime.frames.frame import RawFrame
from edgedenoise_runtime.outputs import STANDARD_STREAM
from edgedenoise_runtime.runtime import Runtime
from edgedenoise_runtime.stream import Stream

from ..interruption import GracefulShutdown
from .jobs import Job, is_live
from .writer import ImageWriter

DEFAULT_VIDEO_MODEL = "edge-video"

log = logging.getLogger("edgedenoise")


def _describe_failure(path: Path, error: Error) -> str:
    name = "standard input" if path == STANDARD_STREAM else str(path)
    return str(error) if name in str(error) else f"{name}: {error}"


class RuntimeCache:
    """Loads each model once. `model` is the user's choice; without one, video and stills have their own defaults."""

    def __init__(self, model: str | None, load_runtime: Callable[[str], Runtime]) -> None:
        self._load_runtime, self._lock = load_runtime, threading.Lock()
        self.user_runtime = load_runtime(model) if model else None
        self.runtimes = {model: self.user_runtime} if model and self.user_runtime else {}

    @property
    def accepts_srgb(self) -> bool:
        return self.user_runtime is not None and self.user_runtime.contract.domain == "srgb"

    def get_runtime(self, is_video: bool) -> Runtime:
        if self.user_runtime:
            return self.user_runtime
        model = DEFAULT_VIDEO_MODEL if is_video else bundled.DEFAULT_MODEL
        with self._lock:
            if model not in self.runtimes:
                self.runtimes[model] = self._load_runtime(model)
            return self.runtimes[model]


class Converter:
    """Converts each job as one stream. A failure skips the rest of its file, and is stored in `failures`."""

    def __init__(
        self,
        jobs: Sequence[Job],
        runtimes: RuntimeCache,
        selection: SensorSelection,
        stream_options: Mapping[str, Any],
        average: int,
        writer: ImageWriter,
    ) -> None:
        self._jobs, self._runtimes, self._selection = jobs, runtimes, selection
        self._stream_options, self._average, self._writer = stream_options, average, writer
        self._lock = threading.Lock()
        self.out_of_range_count = 0
        self.file_count = sum(len(job.input_paths) for job in jobs)
        self.finished_paths: list[Path] = []
        self.failures: dict[str, str] = {}
        self.shutdown = GracefulShutdown()

    def run(self, thread_count: int) -> None:
        """Only the main thread can be interrupted in a read, and a pipe needs its frames in order."""
        has_pipe = any(is_live(path) for job in self._jobs for path in (*job.input_paths, job.output_path))
        with self.shutdown, ThreadPoolExecutor(thread_count) as pool:
            list((map if has_pipe or len(self._jobs) == 1 else pool.map)(self._convert, self._jobs))

    def _convert(self, job: Job) -> None:
        frames, is_video = self._read_job(job), job.is_video
        if not is_video and len(job.input_paths) == 1:
            first_frames = list(itertools.islice(frames, 2))
            if not first_frames:
                return
            frames, is_video = itertools.chain(first_frames, frames), len(first_frames) > 1
        # Outside the try block, because a model that does not load is not a failure of one file.
        stream = self._runtimes.get_runtime(is_video).open_stream(**self._stream_options)
        try:
            self._writer.write(self._denoise(stream, frames), job)
        except Error as error:
            if len(job.input_paths) > 1:
                raise
            self._record_failure(job.input_paths[0], error)

    def _denoise(self, stream: Stream, frames: Iterator[tuple[Path, RawFrame | Array]]) -> Iterator[Array]:
        current_path = STANDARD_STREAM

        def iterate_burst(first_frame: RawFrame | Array) -> Iterator[RawFrame | Array]:
            nonlocal current_path
            yield first_frame
            for path, frame in itertools.islice(frames, self._average - 1):
                current_path = path
                yield frame

        for current_path, frame in frames:
            try:
                image = stream.process(frame) if self._average == 1 else stream.process_burst(iterate_burst(frame))
            except Error as error:
                # Skipping a failed burst would silently drop the frames of its other files.
                if self._average > 1:
                    raise Error(_describe_failure(current_path, error)) from error
                self._record_failure(current_path, error)
                continue
            if count := stream.statistics.out_of_range_count:
                with self._lock:
                    self.out_of_range_count += count
            yield image

    def _read_job(self, job: Job) -> Iterator[tuple[Path, RawFrame | Array]]:
        for path in job.input_paths:
            try:
                for frame in self.shutdown.iterate(self._read_file(path)):
                    yield path, frame
                    if str(path) in self.failures:
                        break
            except Error as error:
                self._record_failure(path, error)
            self.finished_paths.append(path)

    def _read_file(self, path: Path) -> Iterator[RawFrame | Array]:
        selection = self._selection
        if not is_live(path):
            get_file_size(path, "input")
        if readers.is_headerless(path) and not selection.is_depth_stated:
            remedy = "give --bits and --size, or --sensor; edgedenoise inspect FILE proposes them"
            raise Error(f"a headerless file does not record its bit depth: {remedy}")
        if path == STANDARD_STREAM:
            for pixels in readers.read_stream(sys.stdin.buffer, selection.sensor, "standard input"):
                yield RawFrame(pixels, selection.sensor)
        elif self._runtimes.accepts_srgb and not is_live(path) and image_io.is_colour_image(path):
            yield from image_io.read_image_pages(path)
        else:
            yield from selection.read_frames(path)

    def _record_failure(self, path: Path, error: Error) -> None:
        self.failures[str(path)] = _describe_failure(path, error)
        if self.file_count > 1:
            log.error("skipped %s", self.failures[str(path)])
