"""DNG and other camera raw files. LibRaw decodes them, through rawpy."""

import io
import logging
import struct
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import Array, Gains
from ..errors import Error, import_optional
from ..files import read_bytes
from ..image_headers import MAX_FILE_BYTES
from ..physics import bayer
from ..sensor import IDENTITY, Sensor, check_size
from .dng_tags import DngTags, parse_dng_tags
from .frame import RawFrame

SUFFIXES = tuple(
    f".{suffix}"
    for suffix in ("dng", "cr2", "cr3", "crw", "nef", "nrw", "arw", "sr2", "srf", "raf", "orf", "rw2", "pef", "srw",
                   "dcr", "kdc", "mrw", "erf", "3fr", "iiq", "mos", "mef", "rwl")
)  # fmt: skip
# IEC 61966-2-1.
SRGB_TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
# The `Sensor` fields that describe a dump's bytes. A camera raw file's container determines these.
DUMP_FIELDS = (
    "bits", "size", "stride", "packing", "byte_order", "alignment", "offset", "frame_stride", "metadata_rows",
)  # fmt: skip
_PROFILE_FIELDS = (
    "name", "ccm_by_preset", "as_shot_gains", "lens_shading", "defects", "tone_curve", "monochrome", "noise",
)  # fmt: skip
# What the parsers raise on a malformed tag.
_TAG_ERRORS = (ValueError, TypeError, LookupError, ArithmeticError, struct.error)

log = logging.getLogger("edgedenoise")


def _compute_ccm(raw: Any) -> Array | None:
    """LibRaw fills `color_matrix` or `rgb_xyz_matrix`, depending on the file's format."""
    if raw.color_matrix[:, :3].any():
        return np.asarray(raw.color_matrix[:, :3], float)
    if not raw.rgb_xyz_matrix[:3].any():
        return None
    srgb_to_camera = raw.rgb_xyz_matrix[:3] @ SRGB_TO_XYZ
    return np.linalg.inv(srgb_to_camera / srgb_to_camera.sum(axis=1, keepdims=True))


def _normalize_gains(gains: list[float]) -> Gains | None:
    red, green, blue = gains[:3]
    smallest = min(red, green, blue)
    return (red / smallest, green / smallest, blue / smallest) if smallest > 0 else None


def _get_white_balance_fields(raw: Any, has_ccm: bool) -> dict[str, Any]:
    as_shot = _normalize_gains(raw.camera_whitebalance)
    daylight = _normalize_gains(raw.daylight_whitebalance) if has_ccm else None
    # Writers that have no AWB result store (1, 1, 1).
    is_measured = as_shot is not None and max(as_shot) > 1.001
    presets = {"as-shot": as_shot, "daylight": daylight} if is_measured else {"daylight": daylight, "as-shot": as_shot}
    return {
        "white_balance": {name: gains for name, gains in presets.items() if gains},
        "as_shot_gains": as_shot if is_measured else None,
    }


def _apply_orientation(image: Array, flip: int) -> Array:
    """Apply LibRaw's orientation code: bit 1 reverses the rows, bit 0 the columns, and bit 2 then transposes."""
    image = image[:: -1 if flip & 2 else 1, :: -1 if flip & 1 else 1]
    return image.swapaxes(0, 1) if flip & 4 else image


def _orient_pattern(pattern: Array, shape: tuple[int, ...], flip: int) -> Array:
    """Return the flattened 2x2 `pattern` of an image of `shape`, after `_apply_orientation`."""
    # A tile with the image's parity in each dimension is reoriented exactly as the image is.
    tile = np.tile(pattern, (2, 2))[: 2 + shape[0] % 2, : 2 + shape[1] % 2]
    return _apply_orientation(tile, flip)[:2, :2].ravel()


def _equalize_black_levels(pixels: Array, black_levels: Array, white_level: int) -> tuple[Array, Array]:
    """Return `pixels` with any variation of `black_levels` beyond 2x2 subtracted, and the 2x2 levels that remain."""
    if black_levels.shape == (2, 2):
        return pixels, black_levels
    means = [float(plane.mean(dtype=float)) for plane in bayer.split_planes(black_levels)]
    corrected = pixels - black_levels
    for plane, mean in zip(bayer.split_planes(corrected), means, strict=True):
        plane += mean
    corrected = np.rint(corrected).clip(0, white_level).astype(np.uint16)
    return np.where(pixels >= white_level, pixels, corrected), np.reshape(means, (2, 2))


def _get_visible_area(raw: Any, tags: DngTags | None) -> tuple[range, range]:
    if tags:
        rows, columns = (area[crop.start : crop.stop] for area, crop in zip(tags.active_area, tags.crop, strict=True))
        return rows, columns
    top, left = raw.sizes.top_margin, raw.sizes.left_margin
    height, width = raw.raw_image_visible.shape
    return range(top, top + height), range(left, left + width)


def _create_frame(raw: Any, tags: DngTags | None, ccm: Array | None) -> RawFrame:
    rows, columns = _get_visible_area(raw, tags)
    check_size(len(columns), len(rows))
    pixels, flip = raw.raw_image[rows.start : rows.stop, columns.start : columns.stop], raw.sizes.flip
    if is_monochrome := raw.num_colors == 1:
        colour_indices, channels = np.zeros((2, 2), int), np.reshape(bayer.get_channel_indices("BGGR"), (2, 2))
    else:
        colour_indices = np.array([[raw.raw_color(row, column) for column in columns[:2]] for row in rows[:2]])
        channels = np.array(["RGB".find(letter) for letter in raw.color_desc.decode()])[colour_indices]
    order = "".join("RGB?"[channel] for channel in _orient_pattern(channels, pixels.shape, flip))
    if order not in bayer.ORDERS:
        raise Error(f"its CFA is {order}, which is not an RGB Bayer pattern")
    black_levels = tags.compute_black_levels() if tags else np.array(raw.black_level_per_channel)[colour_indices]
    pixels, black_levels = _equalize_black_levels(pixels, black_levels, raw.white_level)
    lens_shading = tags.compute_lens_shading(channels) if tags else None
    sensor = Sensor(bayer="BGGR", bits=16).replace(
        name="camera",
        bayer=order,
        monochrome=is_monochrome,
        bits=max(8, int(raw.white_level).bit_length(), int(pixels.max()).bit_length()),
        black_level=_orient_pattern(black_levels, pixels.shape, flip),
        white_level=raw.white_level,
        ccm=IDENTITY if ccm is None else ccm,
        lens_shading=None if lens_shading is None else _apply_orientation(lens_shading, flip).round(4),
        **({} if is_monochrome else _get_white_balance_fields(raw, has_ccm=ccm is not None)),
    )
    return RawFrame(_apply_orientation(pixels, flip).copy(), sensor)


def decode_camera_raw(path: Path) -> tuple[RawFrame, bool]:
    """Return the cropped, upright frame of `path`, and whether it lacks the colour matrix that it needs."""
    rawpy, data = import_optional("rawpy", "raw"), read_bytes(path, "raw file", MAX_FILE_BYTES)
    try:
        with rawpy.RawPy() as raw:
            raw.open_buffer(io.BytesIO(data))
            check_size(raw.sizes.raw_width, raw.sizes.raw_height)
            raw.unpack()
            if raw.raw_type.name != "Flat" or (raw.num_colors > 1 and np.shape(raw.raw_pattern) != (2, 2)):
                raise Error("it is not a Bayer or monochrome mosaic; X-Trans, Foveon and linear RGB are not supported")
            tags = parse_dng_tags(data, raw.raw_image.shape) if path.suffix.lower() == ".dng" else None
            ccm = _compute_ccm(raw) if raw.num_colors > 1 else np.eye(3)
            return _create_frame(raw, tags, ccm), ccm is None
    except Error as error:
        raise Error(f"{path}: {error}") from None
    except (rawpy.LibRawError, rawpy.NotSupportedError, OSError, *_TAG_ERRORS) as error:
        raise Error(f"{path} is damaged, or is not a raw file that LibRaw reads ({error})") from error


def _get_profile_changes(profile: Sensor, file_sensor: Sensor) -> dict[str, Any]:
    """Return the fields that `profile` sets and that can apply to a file described by `file_sensor`."""
    changes = {name: value for name in _PROFILE_FIELDS if (value := getattr(profile, name))}
    changes["plausibility_checks"] = profile.plausibility_checks
    if profile.ccm != IDENTITY:
        changes["ccm"] = profile.ccm
    file_presets = {
        name: gains for name, gains in file_sensor.white_balance.items() if name not in profile.white_balance
    }
    changes["white_balance"] = profile.white_balance | file_presets
    # Levels at another bit depth describe another output format of the sensor.
    if profile.bits == file_sensor.bits and any(profile.black_levels):
        levels_by_colour = dict(zip(profile.bayer, profile.black_levels, strict=True))
        reordered_levels = [levels_by_colour[colour] for colour in file_sensor.bayer]
        changes["black_level"] = profile.black_level if profile.bayer == file_sensor.bayer else reordered_levels
    if profile.bits == file_sensor.bits and profile.white_level:
        changes["white_level"] = profile.white_level
    return changes


def read_camera_raw(path: Path, profile: Sensor | None = None, **changes: Any) -> RawFrame:
    """Read the frame of `path`. `profile`, and then `changes`, override its tags, except those of `DUMP_FIELDS`."""
    frame, lacks_ccm = decode_camera_raw(path)
    if changes.keys() & DUMP_FIELDS:
        # The options describe the dumps of a mixed directory, and so does `bayer`.
        ignored_names = [name for name in changes if name in (*DUMP_FIELDS, "bayer")]
        log.info("%s records its own format, so these do not apply to it: %s", path, ", ".join(ignored_names))
        changes = {name: value for name, value in changes.items() if name not in ignored_names}
    changes = (_get_profile_changes(profile, frame.sensor) if profile else {}) | changes
    sensor = frame.sensor.replace(**changes) if changes else frame.sensor
    if lacks_ccm and profile is None and "ccm" not in changes and not sensor.monochrome:
        raise Error(f"{path} has no colour matrix; give a profile whose ccm to use, such as --sensor os04a10")
    return RawFrame(frame.pixels, sensor)
