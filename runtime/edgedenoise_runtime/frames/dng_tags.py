"""The DNG tags that LibRaw ignores or alters: the crop, the black level pattern and the GainMap opcodes."""

import io
import logging
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import import_optional
from ..physics import bayer

_RAW_PHOTOMETRICS = (32803, 34892)  # CFA and LinearRaw
_RATIONAL_TYPES = (5, 10)
_BLACK_LEVEL_REPEAT_DIM, _BLACK_LEVEL, _BLACK_LEVEL_DELTA_H, _BLACK_LEVEL_DELTA_V = 50713, 50714, 50715, 50716
_DEFAULT_CROP_ORIGIN, _DEFAULT_CROP_SIZE, _ACTIVE_AREA = 50719, 50720, 50829
_OPCODE_LIST_2, _OPCODE_LIST_3 = 51009, 51022
_GAIN_MAP_OPCODE = 9
# Opcode lists are big-endian, whatever the file's byte order.
_OPCODE_HEADER, _GAIN_MAP_HEADER = struct.Struct(">4I"), struct.Struct(">4i6I4dI")
_MAX_GRID_SIZE = 65

log = logging.getLogger("edgedenoise")


@dataclass(frozen=True)
class GainMap:
    """One GainMap opcode. Each pair is (vertical, horizontal); `gains` has shape (rows, columns, planes)."""

    start: tuple[int, int]
    stop: tuple[int, int]
    pitch: tuple[int, int]
    spacing: tuple[float, float]
    origin: tuple[float, float]
    channels: range | None  # The RGB channels that it scales after demosaicing, or None if it scales the mosaic.
    gains: Array

    def interpolate(self, coordinates: list[Array], area_shape: tuple[int, int], plane: int) -> Array:
        """Return the gains of `plane` at the grid of (row, column) `coordinates` in the active area."""
        gains = self.gains[..., min(plane, self.gains.shape[2] - 1)].astype(float)
        is_inside = []
        for axis, pixel_positions in enumerate(coordinates):
            point_count = gains.shape[axis]
            positions = ((pixel_positions + 0.5) / area_shape[axis] - self.origin[axis]) / (self.spacing[axis] or 1)
            positions = positions.clip(0, point_count - 1)
            weights = (1 - np.abs(positions[:, None] - np.arange(point_count))).clip(0)
            gains = weights @ gains if axis == 0 else gains @ weights.T
            is_inside.append((pixel_positions > self.start[axis] - 2) & (pixel_positions < self.stop[axis] + 2))
        return np.where(np.outer(*is_inside), gains, 1)


@dataclass(frozen=True)
class DngTags:
    """`crop`, the black levels and the gain maps are relative to `active_area`, a (rows, columns) of the raw image."""

    active_area: tuple[range, range]
    crop: tuple[range, range]
    black_pattern: Array
    black_deltas: tuple[Array, Array]
    gain_maps: list[GainMap]

    def compute_black_levels(self) -> Array:
        """Return the black levels of the cropped image: its first 2x2 pixels if they repeat, or else all."""
        is_repeating = set(self.black_pattern.shape) <= {1, 2} and not any(delta.any() for delta in self.black_deltas)
        rows, columns = (np.array(span[:2] if is_repeating else span) for span in self.crop)
        levels = self.black_pattern[np.ix_(rows % len(self.black_pattern), columns % self.black_pattern.shape[1])]
        return np.asarray(levels + self.black_deltas[0][rows, None] + self.black_deltas[1][columns], np.float32)

    def compute_lens_shading(self, crop_channels: Array) -> Array | None:
        """Return a (rows, columns, 3) gain grid over the crop, whose first 2x2 pixels have `crop_channels`."""
        if not self.gain_maps:
            return None
        # Twice the maps' resolution, because the crop moves the grid's nodes off theirs.
        point_counts = np.max([gain_map.gains.shape[:2] for gain_map in self.gain_maps], axis=0)
        grid_shape = (2 * point_counts - 1).clip(2, _MAX_GRID_SIZE)
        coordinates = [np.linspace(span[0], span[-1], count) for span, count in zip(self.crop, grid_shape, strict=True)]
        area_shape = len(self.active_area[0]), len(self.active_area[1])
        channels, phase_gains = crop_channels.ravel(), np.ones((4, *grid_shape))
        for gain_map in self.gain_maps:
            for gains, phase, channel in zip(phase_gains, bayer.PHASES, channels.tolist(), strict=True):
                offsets = np.add(phase, [span.start for span in self.crop]) - gain_map.start
                if gain_map.channels is None and not (offsets % gain_map.pitch).any():
                    gains *= gain_map.interpolate(coordinates, area_shape, 0)
                elif gain_map.channels and channel in gain_map.channels:
                    gains *= gain_map.interpolate(coordinates, area_shape, channel)
        return np.stack([phase_gains[channels == channel].mean(axis=0) for channel in range(3)], axis=-1)


def _parse_gain_maps(opcode_list: bytes, is_demosaiced: bool) -> Iterator[GainMap]:
    offset = 4
    for _ in range(int.from_bytes(opcode_list[:4], "big")):
        opcode, _, _, byte_count = _OPCODE_HEADER.unpack_from(opcode_list, offset)
        start = offset + _OPCODE_HEADER.size
        offset = start + byte_count
        if opcode != _GAIN_MAP_OPCODE:
            continue
        fields = _GAIN_MAP_HEADER.unpack_from(opcode_list, start)
        first_plane, plane_count, pitch = fields[4], fields[5], fields[6:8]
        gains = np.frombuffer(opcode_list[start + _GAIN_MAP_HEADER.size : offset], ">f4")
        gains = gains.reshape(*fields[8:10], fields[14])
        if not gains.size or not np.isfinite(gains).all() or not np.isfinite(fields[10:14]).all():
            raise ValueError("a GainMap opcode is empty or not finite")
        if not set(pitch) <= {1, 2}:
            log.warning("skipped a GainMap opcode with pitch %dx%d, which is not lens shading", *pitch[::-1])
            continue
        channels = range(first_plane, first_plane + plane_count) if is_demosaiced else None
        yield GainMap(fields[0:2], fields[2:4], pitch, fields[10:12], fields[12:14], channels, gains)


def _get_numbers(page: Any, code: int, default: Any) -> Array:
    tag = page.tags.get(code)
    if tag is None:
        return np.array(default, float)
    if tag.dtype not in _RATIONAL_TYPES:
        return np.array(tag.value, float).ravel()
    # tifffile returns only half of a long array of rationals, so they are read from the file.
    page.parent.filehandle.seek(tag.valueoffset)
    dtype = page.parent.byteorder + ("u4" if tag.dtype == _RATIONAL_TYPES[0] else "i4")
    fractions = np.frombuffer(page.parent.filehandle.read(8 * tag.count), dtype).reshape(-1, 2)
    return np.asarray(fractions[:, 0] / np.where(fractions[:, 1], fractions[:, 1], 1))


def _parse_raw_page(page: Any) -> DngTags:
    top, left, bottom, right = map(int, _get_numbers(page, _ACTIVE_AREA, (0, 0, page.imagelength, page.imagewidth)))
    area = range(page.imagelength)[top:bottom], range(page.imagewidth)[left:right]
    height, width = map(len, area)
    crop_x, crop_y = map(round, _get_numbers(page, _DEFAULT_CROP_ORIGIN, (0, 0)))
    crop_width, crop_height = map(round, _get_numbers(page, _DEFAULT_CROP_SIZE, (width, height)))
    pattern_shape = [int(size) for size in _get_numbers(page, _BLACK_LEVEL_REPEAT_DIM, (1, 1))]
    black_levels = _get_numbers(page, _BLACK_LEVEL, [0])
    return DngTags(
        active_area=area,
        crop=(range(height)[crop_y:][: crop_height or None], range(width)[crop_x:][: crop_width or None]),
        black_pattern=black_levels.reshape(pattern_shape) if np.ptp(black_levels) else black_levels[None, :1],
        black_deltas=(
            _get_numbers(page, _BLACK_LEVEL_DELTA_V, np.zeros(height)),
            _get_numbers(page, _BLACK_LEVEL_DELTA_H, np.zeros(width)),
        ),
        gain_maps=[
            gain_map
            for code in (_OPCODE_LIST_2, _OPCODE_LIST_3)
            for gain_map in _parse_gain_maps(bytes(page.tags.valueof(code, b"")), code == _OPCODE_LIST_3)
        ],
    )


def parse_dng_tags(data: bytes, raw_shape: tuple[int, ...]) -> DngTags:
    """Parse the tags of the raw image of `raw_shape` in the DNG file `data`."""
    with import_optional("tifffile", "raw").TiffFile(io.BytesIO(data)) as tiff:
        for top_page in tiff.pages:
            for page in (top_page, *(top_page.pages or ())):
                if page.photometric in _RAW_PHOTOMETRICS and (page.imagelength, page.imagewidth) == raw_shape:
                    return _parse_raw_page(page)
    raise ValueError("no image file directory describes the raw image")
