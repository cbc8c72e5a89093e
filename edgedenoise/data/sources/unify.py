"""Converts one source file, or a clean and noisy pair, to a training scene (thesis §3.3.2)."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from edgedenoise.data.synthesis.illumination import sample_white_balance_and_ccm
from edgedenoise.data.synthesis.scene_random import SceneRandom
from edgedenoise.sensor_selection import SensorSelection
from edgedenoise_runtime import image_io
from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.errors import Error
from edgedenoise_runtime.frames import readers
from edgedenoise_runtime.frames.frame import RawFrame, validate_frame
from edgedenoise_runtime.isp import lut
from edgedenoise_runtime.physics import bayer, colour, simulation

from . import sidd

SUFFIXES = {*image_io.SUFFIXES, *readers.SUFFIXES, ".mat"}
MIN_SCENE_SIZE = 32
# The mean 2x2 pattern, relative to the mean level, above which a single-channel image is a mosaic.
MAX_PHOTO_CFA_CONTRAST = 0.015
# A 16-bit photo uses its whole range, and a sensor of up to 14 bits does not.
MIN_PHOTO_PEAK = 1 << 14

Position = tuple[float, float]


@dataclass(frozen=True)
class BuildSettings:
    crop_size: int = 1024
    seed: int = 0
    sensor_selection: SensorSelection = field(default_factory=SensorSelection)
    clean_only: bool = False
    source_by_prefix: bool = False
    gray_photos: bool = False


@dataclass(frozen=True)
class UnifiedScene:
    """`arrays` is the clean array, followed by the noisy one if there is one."""

    arrays: list[Array]
    item_fields: dict[str, Any]


def _resembles_mosaic(image: Array) -> bool:
    """Return whether the single-channel `image` has a CFA pattern or a sensor's value range."""
    if image.dtype == np.uint16 and image.max() < MIN_PHOTO_PEAK:
        return True
    levels = image.astype(np.float32)
    # The 1-2-1 kernel removes exactly the patterns of period 2, and keeps gradients.
    residual = levels - cv2.GaussianBlur(levels, (3, 3), 0)
    contrast = max(abs(residual[row::2, column::2].mean()) for row, column in bayer.PHASES)
    return bool(contrast > MAX_PHOTO_CFA_CONTRAST * levels.mean())


def _read_file(path: Path, settings: BuildSettings) -> RawFrame | Array:
    """Return the first frame of a raw file, or an RGB photo."""
    suffix, selection = path.suffix.lower(), settings.sensor_selection
    if suffix == ".mat":
        return sidd.read_sidd_frame(path)
    if suffix not in image_io.SUFFIXES:
        if not selection.is_depth_stated and not readers.is_camera_raw(path):
            raise Error("it does not record its bit depth; give --bits or --sensor, which edgedenoise inspect proposes")
        return next(selection.read_frames(path))
    if suffix in readers.MOSAIC_SUFFIXES and not settings.gray_photos:
        image = image_io.decode_image(path, cv2.IMREAD_UNCHANGED)
        if image.ndim == 2 and selection.is_depth_stated:
            return next(selection.read_frames(path))
        if image.ndim == 2 and _resembles_mosaic(image):
            raise Error(
                "it has one channel and appears to be a raw mosaic; give --bits and --bayer, or --sensor, "
                "or --gray-photos if it is a photo"
            )
    return image_io.read_image(path)


def _crop_even(array: Array, position: Position, crop_size: int, offset: tuple[int, int] = (0, 0)) -> Array:
    """Return a crop of even size at an even distance from `offset`. `position` is (y, x), each in 0..1."""
    array = array[offset[0] :, offset[1] :]
    if min(array.shape[:2]) < MIN_SCENE_SIZE:
        raise Error(f"its width or height is below {MIN_SCENE_SIZE} pixels")
    height, width = (min(crop_size, length) // 2 * 2 for length in array.shape[:2])
    top = int(position[0] * (array.shape[0] - height)) // 2 * 2
    left = int(position[1] * (array.shape[1] - width)) // 2 * 2
    return array[top : top + height, left : left + width]


def _normalize_mosaic(frame: RawFrame, position: Position, crop_size: int) -> Array:
    """Return a crop that is BGGR (Liu et al., 2019), with the black level at 0 and the white level at 65535."""
    pixels, sensor = validate_frame(frame, frame.sensor)
    blue_row, blue_column = bayer.get_blue_offset(sensor.bayer)
    crop = _crop_even(pixels, position, crop_size, (blue_row, blue_column))
    mosaic = np.empty(crop.shape, np.uint16)
    for row, column in bayer.PHASES:
        signal = sensor.normalize(crop[row::2, column::2], (row ^ blue_row) * 2 + (column ^ blue_column))
        mosaic[row::2, column::2] = lut.quantize_to_uint16(signal)
    return mosaic


def unify_scene(paths: list[Path], settings: BuildSettings, rng: np.random.Generator) -> UnifiedScene:
    """Convert `paths`: a clean file, optionally followed by its noisy file."""
    contents, position = [_read_file(path, settings) for path in paths], (rng.random(), rng.random())
    if len({(content.pixels if isinstance(content, RawFrame) else content).shape for content in contents}) > 1:
        raise Error("it differs in size or type from its noisy file")
    if frames := [content for content in contents if isinstance(content, RawFrame)]:
        mosaics = [_normalize_mosaic(frame, position, settings.crop_size) for frame in frames]
        gains = colour.estimate_gray_world_gains(bayer.demosaic(mosaics[0])[::4, ::4] / np.float32(lut.UINT16_MAX))
        return UnifiedScene(mosaics, {"kind": "mosaic", "gains": gains or (1.0, 1.0, 1.0)})
    photos = [_crop_even(photo, position, settings.crop_size) for photo in contents if isinstance(photo, np.ndarray)]
    if len(photos) == 2:
        return UnifiedScene(photos, {"kind": "photo"})
    random = SceneRandom([[int(rng.integers(1 << 62))]])
    (gains,), (ccm,) = sample_white_balance_and_ccm(random, settings.sensor_selection.sensor, probability=1)
    camera_rgb = lut.quantize_to_uint16(colour.unprocess(simulation.linearize(photos[0]), gains, ccm))
    return UnifiedScene([camera_rgb], {"kind": "camera_rgb", "gains": gains.tolist(), "ccm": ccm.tolist()})
