"""Reading, writing and finding image files. Arrays are RGB or single-channel, unless a docstring says otherwise."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from .arrays import Array
from .errors import Error, escape_control_characters, get_last_line
from .files import get_natural_sort_key, read_bytes, walk_files
from .image_headers import MAX_FILE_BYTES, ImageHeader, parse_headers
from .sensor import check_size

SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".pgm", ".ppm", ".bmp", ".webp")
WRITABLE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")
# A board's OpenCV 4.10 has the log level functions at the top level.
_OPENCV_LOGGING: Any = getattr(cv2.utils, "logging", cv2)
_LOG_LEVEL_SILENT = 0


def decode_pages(path: Path, flags: int) -> Iterator[Array]:
    """Yield each page of an image file as OpenCV decodes it with `flags`, so BGR if it has colour."""
    data = read_bytes(path, "image", MAX_FILE_BYTES)
    for header in parse_headers(data, path):
        yield decode_page(data, header, flags, path)


def decode_image(path: Path, flags: int) -> Array:
    """Return the first page of `decode_pages`."""
    return next(decode_pages(path, flags))


def decode_page(data: bytes, header: ImageHeader, flags: int, path: Path) -> Array:
    """Decode the page of `data`, the content of `path`, that `header` describes. Its size is checked first."""
    index, buffer = header.page_index, np.frombuffer(data, np.uint8)
    name = f"page {index + 1} of {path}" if index else path
    try:
        check_size(header.width, header.height)
    except Error as error:
        raise Error(f"{name}: {error}") from None
    log_level = _OPENCV_LOGGING.getLogLevel()
    _OPENCV_LOGGING.setLogLevel(_LOG_LEVEL_SILENT)
    try:
        if index:
            image = next(iter(cv2.imdecodemulti(buffer, flags, None, (index, index + 1))[1]), None)
        else:
            image = cv2.imdecode(buffer, flags)
    except cv2.error as error:
        raise Error(f"{name} is damaged or too large: {get_last_line(error)}") from error
    finally:
        _OPENCV_LOGGING.setLogLevel(log_level)
    if image is None:
        raise Error(f"{name} is damaged, or uses an unsupported encoding")
    if image.dtype not in (np.uint8, np.uint16):
        raise Error(f"{name} holds {image.dtype} samples; save it with unsigned 8-bit or 16-bit samples")
    return image


def read_image_pages(path: Path) -> Iterator[Array]:
    """Yield each page of an image file as (height, width, 3) uint8 or uint16 RGB, with EXIF orientation applied."""
    for page in decode_pages(path, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH):
        yield cv2.cvtColor(page, cv2.COLOR_BGR2RGB)


def read_image(path: Path) -> Array:
    """Return the first page of `read_image_pages`."""
    return next(read_image_pages(path))


def is_colour_image(path: Path) -> bool:
    """Return whether `path` is an image file with several channels, and therefore not a raw mosaic."""
    return path.suffix.lower() in SUFFIXES and decode_image(path, cv2.IMREAD_UNCHANGED).ndim == 3


def encode_image(image: Array, suffix: str) -> bytes:
    if suffix.lower() not in WRITABLE_SUFFIXES:
        name = suffix or "a file without a suffix"
        raise Error(f"cannot write an image as {name}; use {', '.join(WRITABLE_SUFFIXES)}")
    is_encoded, data = cv2.imencode(suffix, image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    if not is_encoded:
        raise Error(f"cannot encode an image of shape {image.shape} as {suffix}")
    return data.tobytes()


def to_uint8(image: Array) -> Array:
    """Quantize `image` from 0..1 to 0..255."""
    return np.asarray(np.rint(image.clip(0, 1) * 255), np.uint8)


def find_files(directory: Path, suffixes: Collection[str] = SUFFIXES) -> list[Path]:
    """List the files with `suffixes` below `directory` in natural order, without hidden ones such as macOS's ._*."""
    if not directory.is_dir():
        raise Error(f"{directory} {'is not a directory' if directory.exists() else 'does not exist'}")
    paths = (path for path in walk_files(directory) if path.suffix.lower() in suffixes and path.is_file())
    # A link to a sibling, such as latest -> take3, must not repeat its frames. The path without links is preferred.
    root, unique_paths = directory.resolve(), dict[Path, Path]()
    for path in sorted(paths, key=get_natural_sort_key):
        location = path.parent.resolve() / path.name
        if location not in unique_paths or location == root / path.relative_to(directory):
            unique_paths[location] = path
    return sorted(unique_paths.values(), key=get_natural_sort_key)


def add_label(image: Array, text: str) -> Array:
    """Return a copy of the uint8 RGB `image` with `text` in its top left corner."""
    image = np.array(image, order="C")
    text = escape_control_characters(text)
    (width, height), baseline = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.55, 1)
    cv2.rectangle(image, (0, 0), (width + 12, height + baseline + 8), (0, 0, 0), cv2.FILLED)
    cv2.putText(image, text, (6, height + 4), cv2.FONT_HERSHEY_SIMPLEX, 0.55, (255, 255, 255), 1, cv2.LINE_AA)
    return image
