"""Writes the images of `process` to image files, headerless files and pipes."""

import contextlib
import itertools
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from edgedenoise_runtime import image_io
from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.errors import Error
from edgedenoise_runtime.files import write_atomically
from edgedenoise_runtime.outputs import STANDARD_STREAM, OutputPolicy, get_numbered_path

from .jobs import Destination, Job, is_live


class ImageWriter:
    """Writes each job's images to the paths that `policy` allows, and calls `on_image` after each one."""

    def __init__(self, destination: Destination, policy: OutputPolicy, on_image: Callable[[], None]) -> None:
        self._destination, self._policy, self._on_image = destination, policy, on_image
        self._suffix = f".{destination.file_format.name}"
        self._image_counts: Counter[Path] = Counter()
        self._open_files = contextlib.ExitStack()
        self._pipe: BinaryIO | None = None
        self.stale_paths: list[Path] = []

    @property
    def image_count(self) -> int:
        """The number of images that were written and kept."""
        return sum(list(self._image_counts.values()))

    def close(self) -> None:
        self._open_files.close()

    def write(self, images: Iterator[Array], job: Job) -> None:
        path = job.output_path
        if is_live(self._destination.path):
            self._append_images(images, self._open_pipe(), path)
        elif self._destination.file_format.is_headerless:
            self._write_headerless_file(images, self._reserve(path), any(map(is_live, job.input_paths)))
        else:
            self._write_image_files(images, path)

    def _reserve(self, path: Path) -> Path:
        return self._policy.reserve(path, explicit=path == self._destination.path)

    def _count_image(self, path: Path) -> None:
        self._image_counts[path] += 1
        self._on_image()

    def _open_pipe(self) -> BinaryIO:
        """All jobs share one handle, because closing a FIFO ends its reader's input."""
        if self._destination.path == STANDARD_STREAM:
            self._policy.check_standard_output()
            return sys.stdout.buffer
        if self._pipe is None:
            self._pipe = self._open_files.enter_context(self._reserve(self._destination.path).open("wb", buffering=0))
        return self._pipe

    def _append_images(self, images: Iterator[Array], file: BinaryIO, path: Path) -> None:
        layout = None
        for image in images:
            layout = layout or (image.shape, image.dtype)
            if not self._destination.file_format.is_headerless:
                data = memoryview(image_io.encode_image(image, self._suffix))
            elif (image.shape, image.dtype) == layout:
                data = np.ascontiguousarray(image).data.cast("B")
            else:
                raise Error("the frames differ in size or bit depth, so they cannot share a file; give -o a directory")
            while data:
                data = data[file.write(data) :]
            file.flush()
            self._count_image(path)

    def _write_headerless_file(self, images: Iterator[Array], path: Path, is_recording: bool) -> None:
        """After a failure, the complete frames of a recording are kept, because its input cannot be read again."""
        first_image = next(images, None)
        if first_image is None:
            return
        failure, is_kept = None, False
        try:
            # A recording that replaces nothing grows under its final name, so it also survives SIGKILL.
            with _open_output(path, in_place=is_recording and not os.path.lexists(path)) as file:
                try:
                    self._append_images(itertools.chain([first_image], images), file, path)
                except BaseException as error:
                    if not self._image_counts[path] or not (is_recording or isinstance(error, KeyboardInterrupt)):
                        raise
                    file.truncate(self._image_counts[path] * first_image.nbytes)
                    failure = error
            is_kept = True
        finally:
            if not is_kept:
                self._image_counts[path] = 0
        self._policy.record(path)
        if isinstance(failure, OSError):
            raise Error(f"cannot write {path}: {failure.strerror or failure}") from failure
        if failure:
            raise failure

    def _write_image_files(self, images: Iterator[Array], path: Path) -> None:
        """Write one image to `path`, or several to its numbered paths."""

        def write_image(image: Array, image_path: Path) -> None:
            self._policy.write_bytes(self._reserve(image_path), image_io.encode_image(image, self._suffix), path)
            self._count_image(path)

        first_images = list(itertools.islice(images, 1))
        if not first_images:
            return
        try:
            first_images += itertools.islice(images, 1)
        finally:
            write_image(first_images[0], get_numbered_path(path, 1) if len(first_images) > 1 else path)
        for number, image in enumerate(itertools.chain(first_images[1:], images), 2):
            write_image(image, get_numbered_path(path, number))
        self.stale_paths += self._policy.remove_stale_frames(path)


@contextlib.contextmanager
def _open_output(path: Path, in_place: bool) -> Iterator[BinaryIO]:
    """Open `path` unbuffered. After an exception it is as it was. With `in_place`, it must not exist yet."""
    with write_atomically(path) as temporary_path, temporary_path.open("wb", buffering=0) as file:
        if in_place:
            temporary_path.rename(path)
        try:
            yield file
        except BaseException:
            if in_place:
                path.unlink(missing_ok=True)
            raise
