"""The policy that decides which paths a command may write, replace or remove.

1. An input, including a redirected standard input, is never replaced.
2. Two outputs of one command never share a path.
3. A path that the user did not name is replaced only with `overwrite`, or if it is an unmodified earlier output.

An earlier output is recognized by a record of its digest. The record is an extended attribute of the file or, on a
file system without extended attributes, a line of `RECORD_FILE_NAME` in the file's directory.
"""

import contextlib
import hashlib
import json
import logging
import os
import re
import stat
import sys
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from .errors import Error
from .files import write_atomically

STANDARD_STREAM = Path("-")
RECORD_ATTRIBUTE = "user.edgedenoise.output"
RECORD_FILE_NAME = ".edgedenoise-outputs"
# The digest of a larger file covers its size and this many bytes at each end.
DIGEST_WINDOW_BYTES = 32 << 20

_NUMBERED_STEM = re.compile(r"(.*)-\d{4,}", re.DOTALL)
_FileId = tuple[int, int]

log = logging.getLogger("edgedenoise")


def get_numbered_path(path: Path, number: int) -> Path:
    """Return the path of frame `number` (from 1) of the image sequence `path`: x.png becomes x-0001.png."""
    return path.with_stem(f"{path.stem}-{number:04}")


def _get_file_id(path: Path) -> _FileId | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _get_redirected_file_id(stream: IO[Any] | None) -> _FileId | None:
    """Return the identity of the regular file behind a standard stream, or None for a pipe or terminal."""
    try:
        status = os.fstat(stream.fileno()) if stream else None
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if status and stat.S_ISREG(status.st_mode) else None


def _compute_digest(path: Path) -> str:
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        digest = hashlib.sha256(file.read(DIGEST_WINDOW_BYTES))
        file.seek(max(file.tell(), size - DIGEST_WINDOW_BYTES))
        digest.update(file.read(DIGEST_WINDOW_BYTES))
    return f"{size}:{digest.hexdigest()[:32]}"


def _parse_record(data: bytes) -> dict[str, Any]:
    try:
        record = json.loads(data)
    except (ValueError, RecursionError):
        return {}
    return record if isinstance(record, dict) else {}


class OutputPolicy:
    """The outputs of one command. It may be shared between threads.

    `inputs` are the files that the command reads; None is ignored, and "-" is standard input. They are compared by
    inode, so links and other spellings of a path are protected too.
    """

    def __init__(self, inputs: Iterable[Path | None] = (), overwrite: bool = False) -> None:
        self.overwrite = overwrite
        self._lock = threading.RLock()
        self._input_ids: set[_FileId] = set()
        self._written_ids: set[_FileId] = set()
        self._reserved_paths: set[str] = set()
        self._records_by_directory: dict[Path, dict[str, dict[str, Any]]] = {}
        self._numbered_paths_by_directory: dict[Path, dict[str, list[Path]]] = {}
        self.add_inputs(inputs)

    def add_inputs(self, paths: Iterable[Path | None]) -> None:
        for path in filter(None, paths):
            file_id = _get_redirected_file_id(sys.stdin) if path == STANDARD_STREAM else _get_file_id(path)
            if file_id:
                self._input_ids.add(file_id)

    def check_standard_output(self) -> None:
        """Raise `Error` if standard output is redirected to an input."""
        if _get_redirected_file_id(sys.stdout) in self._input_ids:
            raise Error("standard output is redirected to a file that is an input; choose another output")

    def reserve(self, path: Path, *, explicit: bool) -> Path:
        """Reserve `path` for one output and return it, or raise `Error` if the command may not write it.

        `explicit` is whether the user named this exact path. Call this before any expensive work.
        """
        with self._lock:
            file_id, real_path = _get_file_id(path), os.path.realpath(path)
            if file_id in self._input_ids:
                raise Error(f"{path} is an input, and would be overwritten; choose another output")
            # The inode also detects names that differ only in case, on a file system that ignores case.
            if real_path in self._reserved_paths or file_id in self._written_ids:
                raise Error(f"two outputs would be written to {path}; give each its own path")
            if os.path.isdir(path):
                raise Error(f"cannot write {path}: it is a directory")
            if not (explicit or self.overwrite) and os.path.lexists(path) and not self.is_own_output(path):
                raise Error(
                    f"{path} already exists, and is not an unmodified output of edgedenoise; "
                    "choose another output, or add --overwrite to replace it"
                )
            self._reserved_paths.add(real_path)
        return path

    def record(self, path: Path, sequence: Path | None = None) -> None:
        """Record the finished file `path` as an output. `sequence` is the unnumbered path of its image sequence."""
        # Without a record, the next run only asks for --overwrite, so a failure here must not fail the command.
        with contextlib.suppress(OSError):
            if not path.is_file():
                return
            record = {"name": path.name, "digest": _compute_digest(path), "sequence": (sequence or path).name}
            with self._lock:
                self._written_ids.update(filter(None, [_get_file_id(path)]))
                self._store_record(path, record)

    @contextlib.contextmanager
    def write_atomically(self, path: Path, sequence: Path | None = None) -> Iterator[Path]:
        """Yield a temporary path for the reserved `path`. On success, rename and record every file written there."""
        with write_atomically(path) as temporary_path:
            yield temporary_path
            paths = [path.with_name(file.name) for file in temporary_path.parent.iterdir()]
            for sidecar in paths:
                if os.path.realpath(sidecar) not in self._reserved_paths:
                    self.reserve(sidecar, explicit=False)
        for written_path in paths:
            self.record(written_path, sequence)

    def write_bytes(self, path: Path, data: bytes, sequence: Path | None = None) -> None:
        """Write the reserved `path` atomically, and record it."""
        with self.write_atomically(path, sequence) as temporary_path:
            temporary_path.write_bytes(data)

    def is_own_output(self, path: Path, sequence: Path | None = None) -> bool:
        """Return whether `path` is an unmodified earlier output and, if `sequence` is given, belongs to it."""
        try:
            record = self._load_record(path) if path.is_file() and not path.is_symlink() else {}
            if record.get("name") != path.name or (sequence and record.get("sequence") != sequence.name):
                return False
            return record.get("digest") == _compute_digest(path)
        except OSError:
            return False

    def remove_stale_frames(self, sequence: Path) -> list[Path]:
        """Remove the files that an earlier run wrote for `sequence` and this command did not, and return them."""
        removed_paths = []
        with self._lock:
            for path in (sequence, *self._list_numbered_paths(sequence.parent).get(sequence.name, ())):
                is_in_use = os.path.realpath(path) in self._reserved_paths or _get_file_id(path) in self._input_ids
                if not is_in_use and self.is_own_output(path, sequence):
                    try:
                        path.unlink()
                        removed_paths.append(path)
                    except OSError as error:
                        log.warning("cannot remove the stale frame %s: %s", path, error.strerror)
        return removed_paths

    def _list_numbered_paths(self, directory: Path) -> dict[str, list[Path]]:
        """Map sequence names to numbered files. A directory is listed once, because it may hold many sequences."""
        if directory not in self._numbered_paths_by_directory:
            paths = defaultdict(list)
            with contextlib.suppress(OSError):
                for path in sorted(directory.iterdir()):
                    if match := _NUMBERED_STEM.fullmatch(path.stem):
                        paths[match[1] + path.suffix].append(path)
            self._numbered_paths_by_directory[directory] = paths
        return self._numbered_paths_by_directory[directory]

    def _store_record(self, path: Path, record: dict[str, Any]) -> None:
        data = json.dumps(record).encode()
        if hasattr(os, "setxattr"):
            with contextlib.suppress(OSError):
                return os.setxattr(path, RECORD_ATTRIBUTE, data)
        with (path.parent / RECORD_FILE_NAME).open("ab") as file:
            file.write(data + b"\n")
        self._read_record_file(path.parent)[path.name] = record

    def _load_record(self, path: Path) -> dict[str, Any]:
        if hasattr(os, "getxattr"):
            with contextlib.suppress(OSError):
                return _parse_record(os.getxattr(path, RECORD_ATTRIBUTE))
        return self._read_record_file(path.parent).get(path.name, {})

    def _read_record_file(self, directory: Path) -> dict[str, dict[str, Any]]:
        with self._lock:
            if directory not in self._records_by_directory:
                path = directory / RECORD_FILE_NAME
                records = map(_parse_record, path.read_bytes().splitlines() if path.is_file() else ())
                self._records_by_directory[directory] = {str(record.get("name")): record for record in records}
            return self._records_by_directory[directory]
