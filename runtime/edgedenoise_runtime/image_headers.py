"""Image sizes from file headers. OpenCV reports a size only after it has allocated and decoded the image."""

import itertools
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .errors import Error

MAX_FILE_BYTES = 2**31 - 1
FORMAT_NAMES = "PNG, JPEG, TIFF, PGM, PPM, BMP or WebP"

_PNM_SEPARATOR = rb"(?:\s|#[^\r\n]*+)++"
_PNM_HEADER = re.compile(rb"P[2356]" + (_PNM_SEPARATOR + rb"(\d{1,10})(?!\d)") * 3)
_JPEG_MARKER = re.compile(rb"\xff([^\x00\xff\x01\xd0-\xd8])")
_JPEG_START_OF_FRAME = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_TIFF_SUBFILE_TYPE, _TIFF_WIDTH, _TIFF_HEIGHT = 254, 256, 257
_TIFF_REDUCED_RESOLUTION = 1
_TIFF_INTEGER_FORMATS = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i", 16: "Q"}


@dataclass(frozen=True)
class ImageHeader:
    """One page of an image file. `max_value` is the maxval of a PGM or PPM file."""

    width: int
    height: int
    page_index: int = 0
    max_value: int | None = None


def parse_headers(data: bytes, path: Path) -> Iterator[ImageHeader]:
    """Yield the header of each page of `data`, the content of `path`. The format is detected from the content."""
    try:
        if data.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
            yield from _parse_tiff(data)
        elif data.startswith(b"\x89PNG"):
            yield ImageHeader(*struct.unpack_from(">II", data, 16))
        elif data.startswith(b"\xff\xd8"):
            yield _parse_jpeg(data)
        elif data.startswith(b"BM"):
            # The OS/2 header, of 12 bytes, has 16-bit sizes. A negative height means top-down rows.
            width, height = struct.unpack_from("<HH" if data[14] == 12 else "<ii", data, 18)
            yield ImageHeader(width, abs(height))
        elif data.startswith(b"RIFF") and data[8:12] == b"WEBP":
            yield _parse_webp(data)
        elif match := _PNM_HEADER.match(data):
            yield ImageHeader(int(match[1]), int(match[2]), max_value=int(match[3]))
        else:
            raise Error(f"{path} is damaged, or is not a {FORMAT_NAMES} image")
    except (struct.error, LookupError, OverflowError) as error:
        raise Error(f"{path} is damaged: its header is truncated or invalid") from error


def _parse_jpeg(data: bytes) -> ImageHeader:
    offset = 2
    while match := _JPEG_MARKER.search(data, offset):
        if match[1][0] in _JPEG_START_OF_FRAME:
            height, width = struct.unpack_from(">HH", data, match.end() + 3)
            return ImageHeader(width, height)
        offset = match.end() + struct.unpack_from(">H", data, match.end())[0]
    raise LookupError("no start-of-frame marker")


def _parse_webp(data: bytes) -> ImageHeader:
    if data[12:16] == b"VP8X":
        return ImageHeader(int.from_bytes(data[24:27], "little") + 1, int.from_bytes(data[27:30], "little") + 1)
    if data[12:16] == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        return ImageHeader((bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1)
    width, height = struct.unpack_from("<HH", data, 26)
    return ImageHeader(width & 0x3FFF, height & 0x3FFF)


def _parse_tiff(data: bytes) -> Iterator[ImageHeader]:
    """Yield the pages that are not thumbnails, or the first page if all are."""
    pages = _iterate_tiff_tags(data)
    first_tags, has_full_page = next(pages, {}), False
    for index, tags in enumerate(itertools.chain([first_tags], pages)):
        if not tags.get(_TIFF_SUBFILE_TYPE, 0) & _TIFF_REDUCED_RESOLUTION:
            has_full_page = True
            yield ImageHeader(tags[_TIFF_WIDTH], tags[_TIFF_HEIGHT], index)
    if not has_full_page:
        yield ImageHeader(first_tags[_TIFF_WIDTH], first_tags[_TIFF_HEIGHT])


def _iterate_tiff_tags(data: bytes) -> Iterator[dict[int, int]]:
    """Yield the integer tags of each image file directory (IFD). BigTIFF widens the offsets and counts."""
    byte_order = "<" if data.startswith(b"II") else ">"
    offset_code, count_code = ("Q", "Q") if b"+" in data[:4] else ("I", "H")
    offset_format, count_format = struct.Struct(byte_order + offset_code), struct.Struct(byte_order + count_code)
    entry_format = struct.Struct(f"{byte_order}HH{offset_code}{offset_format.size}s")
    # IFDs do not overlap, so their total size is bounded by the file's.
    link_offset, remaining_bytes, visited_offsets = offset_format.size, len(data), set[int]()
    while (offset := offset_format.unpack_from(data, link_offset)[0]) and offset not in visited_offsets:
        visited_offsets.add(offset)
        start = offset + count_format.size
        link_offset = start + count_format.unpack_from(data, offset)[0] * entry_format.size
        remaining_bytes -= link_offset - offset
        if remaining_bytes < 0:
            raise LookupError("overlapping IFDs")
        tags: dict[int, int] = {}
        for tag, value_type, _, value in entry_format.iter_unpack(data[start:link_offset]):
            if tag <= _TIFF_HEIGHT and value_type in _TIFF_INTEGER_FORMATS:
                tags.setdefault(tag, struct.unpack_from(byte_order + _TIFF_INTEGER_FORMATS[value_type], value)[0])
        yield tags
