"""Raw frames from any supported file."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .. import image_io
from ..errors import Error
from ..files import PathLike, get_file_size, is_stream
from ..sensor import DEFAULT_SENSOR, Sensor
from . import dng, dumps, mosaics
from .dumps import read_stream
from .frame import RawFrame

__all__ = ["MOSAIC_SUFFIXES", "SUFFIXES", "is_camera_raw", "is_headerless", "read_frames", "read_raw", "read_stream"]

MOSAIC_SUFFIXES = mosaics.SUFFIXES
DUMP_SUFFIXES = (".raw", ".bin", ".dat", ".bayer", ".raw8", ".raw10", ".raw12", ".raw14", ".raw16", ".mipi")
SUFFIXES = (*MOSAIC_SUFFIXES, *dng.SUFFIXES, *DUMP_SUFFIXES)

log = logging.getLogger("edgedenoise")


def is_camera_raw(path: Path) -> bool:
    return path.suffix.lower() in dng.SUFFIXES


def is_headerless(path: Path) -> bool:
    return not is_camera_raw(path) and path.suffix.lower() not in (*MOSAIC_SUFFIXES, *image_io.SUFFIXES)


def _create_depth_error(path: Path) -> Error:
    return Error(f"{path} does not record its bit depth; state a sensor or bits. edgedenoise inspect proposes them")


def _apply_max_value(profile: Sensor, max_value: int, changes: dict[str, Any], path: Path) -> Sensor:
    """Return `profile` at the depth and white level of a PGM file's maxval. `changes` override both."""
    sensor = profile.replace(**{"bits": max(8, max_value.bit_length()), "packing": None} | changes)
    if "white_level" not in changes and max_value < sensor.effective_white_level:
        sensor = sensor.replace(white_level=max_value)
    if sensor.black_level != profile.black_level and not changes.keys() & {"bits", "black_level"}:
        black_level = max(sensor.black_levels)
        log.info("%s has %d bits, for which %s has the black level %g", path, sensor.bits, sensor.name, black_level)
    return sensor


def _read_mosaic_frames(
    path: Path, profile: Sensor, changes: dict[str, Any], is_depth_stated: bool, requires_depth: bool
) -> Iterator[RawFrame]:
    sensor = None
    for array, max_value in mosaics.read_arrays(path):
        if sensor is None:
            if max_value is None and requires_depth:
                raise _create_depth_error(path)
            sensor = _apply_max_value(profile, max_value, changes, path) if max_value else profile.replace(**changes)
            sensor = mosaics.resolve_layout(array, sensor, path)
        yield RawFrame(mosaics.extract_mosaic(array, sensor), sensor, is_depth_stated or max_value is not None)


def read_frames(
    path: PathLike, sensor: Sensor | PathLike | None = None, *, is_depth_stated: bool = True, **changes: Any
) -> Iterator[RawFrame]:
    """Return an iterator that reads the frames of a file or FIFO on demand. See `read_raw` for the arguments.

    `is_depth_stated` is false if `sensor` is a default that the user did not choose.
    """
    path = Path(path)
    if not is_stream(path):
        get_file_size(path, "raw file")
    if is_camera_raw(path):
        return iter([dng.read_camera_raw(path, None if sensor is None else Sensor.load(sensor), **changes)])
    profile = sensor if isinstance(sensor, Sensor) else Sensor.load(DEFAULT_SENSOR if sensor is None else sensor)
    requires_depth = sensor is None and not changes.keys() & {"bits", "packing"}
    if not is_headerless(path):
        return _read_mosaic_frames(path, profile, changes, is_depth_stated, requires_depth)
    if requires_depth:
        raise _create_depth_error(path)
    dump_sensor = profile.replace(**changes)
    return (RawFrame(pixels, dump_sensor, is_depth_stated) for pixels in dumps.read_dump(path, dump_sensor))


def read_raw(path: PathLike, sensor: Sensor | PathLike | None = None, **changes: Any) -> RawFrame:
    """Read the single frame of `path`.

    `sensor` is a `Sensor`, a profile name or a path, and `changes` override its fields as in `Sensor.load`. A camera
    raw file, or a PGM file with a maxval below 65535, needs neither. Other files need `sensor`, `bits` or `packing`.
    """
    frames = read_frames(path, sensor, **changes)
    frame = next(frames)
    if next(frames, None):
        raise Error(f"{path} holds several frames; use read_frames, or check the size")
    return frame
