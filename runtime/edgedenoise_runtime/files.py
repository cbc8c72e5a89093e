"""Size-limited reads, directory traversal and atomic writes."""

import logging
import os
import re
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import Error

PathLike = str | os.PathLike[str]
MAX_SETTINGS_BYTES = 16 << 20
READ_CHUNK_BYTES = 1 << 20

log = logging.getLogger("edgedenoise")


def is_stream(path: Path) -> bool:
    """Return whether `path` has no size and can be read only once: a FIFO, a process substitution or a device."""
    return path.is_fifo() or path.is_char_device()


def get_file_size(path: Path, description: str, limit_bytes: int | None = None) -> int:
    """Return the size of the regular, non-empty file `path`. `description` names its role in error messages."""
    if not path.is_file():
        raise Error(f"{description} {path} {'is not a file' if path.exists() else 'does not exist'}")
    size = path.stat().st_size
    if size == 0:
        raise Error(f"{description} {path} is empty")
    if limit_bytes is not None and size > limit_bytes:
        raise Error(f"{description} {path} has {size:,} bytes; the limit is {limit_bytes:,}")
    return size


def read_bytes(path: Path, description: str, limit_bytes: int) -> bytes:
    """Return the content of the regular file or FIFO `path`, which must have 1 to `limit_bytes` bytes."""
    try:
        if not path.is_fifo():
            get_file_size(path, description, limit_bytes)
            return path.read_bytes()
        data = bytearray()
        with path.open("rb") as file:
            while chunk := file.read(READ_CHUNK_BYTES):
                data += chunk
                if len(data) > limit_bytes:
                    raise Error(f"{description} {path} exceeds the limit of {limit_bytes:,} bytes")
    except OSError as error:
        raise Error(f"cannot read {description} {path}: {error.strerror}") from error
    if not data:
        raise Error(f"{description} {path} is empty")
    return bytes(data)


def read_text(path: Path, description: str, limit_bytes: int = MAX_SETTINGS_BYTES) -> str:
    try:
        return read_bytes(path, description, limit_bytes).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Error(f"{description} {path} is not UTF-8 text; save it as UTF-8") from error


def read_toml(path: Path, description: str) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, description))
    except (ValueError, RecursionError) as error:
        raise Error(f"{description} {path} is not valid TOML: {error}") from error


def get_natural_sort_key(path: Path) -> list[tuple[list[str | int], str]]:
    """Return a key that compares runs of digits by value, so that frame2 sorts before frame10."""
    return [
        ([int(run) if index % 2 else run for index, run in enumerate(re.split(r"([0-9]+)", part))], part)
        for part in path.parts
    ]


def walk_files(directory: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield the entries below `directory` that are neither hidden nor directories, following symbolic links.

    `ancestors` holds the resolved directories above this one; a link to one of them is a cycle, and is not followed.
    """
    resolved = directory.resolve()
    if resolved in ancestors:
        return
    try:
        paths = [path for path in directory.iterdir() if not path.name.startswith(".")]
    except OSError as error:
        if not ancestors:
            raise Error(f"cannot list {directory}: {error.strerror}") from error
        log.warning("skipped the directory %s: %s", directory, error.strerror)
        return
    for path in paths:
        if os.path.isdir(path):
            yield from walk_files(path, ancestors | {resolved})
        elif os.path.exists(path):
            yield path
        else:
            log.warning("skipped %s: it is a broken link, or is not accessible", path)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the name of `path`. On success, move it and any files beside it into place.

    `path` is moved last, so its existence implies that of the others.
    """
    # /dev/stdout may be a link to a regular file, and a rename would replace the link.
    if (path.exists() and not path.is_file()) or path.parent == Path("/dev"):
        raise Error(f"cannot write {path}: it is not a regular file")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".edgedenoise-") as directory:
            yield Path(directory, path.name)
            for temporary_path in sorted(Path(directory).iterdir(), key=lambda file: file.name == path.name):
                temporary_path.replace(path.parent / temporary_path.name)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror or error}") from error


def write_bytes(path: Path, data: bytes) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(data)
