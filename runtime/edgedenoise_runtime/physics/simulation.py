"""Simulated capture: from an sRGB image to a sensor's noisy raw frame."""

import functools
from pathlib import Path

import cv2
import numpy as np

from .. import image_io
from ..arrays import Array, Gains
from ..errors import Error
from ..sensor import DEFAULT_SENSOR, Sensor
from . import bayer, colour
from .noise import Noise

SAMPLE_IMAGE_PATH = Path(__file__).parents[1] / "sample.jpg"


def get_noise_model(sensor: Sensor) -> Noise:
    if sensor.noise is None:
        raise Error(f"sensor profile {sensor.name!r} has no [noise] table; edgedenoise calibrate measures one")
    return sensor.noise


def get_noise_model_or_default(sensor: Sensor) -> Noise:
    """Return the profile's noise model, or the default sensor's if it has none."""
    return sensor.noise or get_noise_model(Sensor.load(DEFAULT_SENSOR))


def create_simulated_sensor(sensor: Sensor) -> Sensor:
    """Keep only the fields of `sensor` that the simulation models.

    A profile's memory layout, lens shading, defect map or tone curve would alter a frame that was simulated without it.
    """
    return Sensor(
        name=sensor.name,
        bayer=sensor.bayer,
        bits=sensor.bits,
        black_level=sensor.black_level,
        white_level=sensor.white_level,
        black_level_by_bits=sensor.black_level_by_bits,
        ccm=sensor.ccm,
        white_balance=sensor.white_balance,
        noise=sensor.noise,
        plausibility_checks=False,
    )


@functools.cache
def _build_srgb_decoding_lut(white: int) -> Array:
    return np.asarray(colour.decode_srgb(np.arange(white + 1) / white), np.float32)


def linearize(image: Array) -> Array:
    """A uint8 or uint16 sRGB image as float32 linear sRGB."""
    return _build_srgb_decoding_lut(np.iinfo(image.dtype).max).take(image)


def load_sample_scene(width: int, height: int) -> Array:
    """Load the bundled image as linear sRGB, cropped and resized to `width` x `height`."""
    image = image_io.read_image(SAMPLE_IMAGE_PATH)
    scale = min(image.shape[1] / width, image.shape[0] / height)
    columns, rows = max(round(width * scale), 1), max(round(height * scale), 1)
    top, left = (image.shape[0] - rows) // 2, (image.shape[1] - columns) // 2
    method = cv2.INTER_AREA if scale > 1 else cv2.INTER_CUBIC
    return linearize(cv2.resize(image[top : top + rows, left : left + columns], (width, height), interpolation=method))


def dim_scene(linear_srgb: Array) -> Array:
    """Darken the scene by two stops, and blur it by one pixel as a small lens does."""
    return np.asarray(cv2.GaussianBlur(linear_srgb, (0, 0), 1.0) / 4)


def digitize(signal: Array, sensor: Sensor) -> Array:
    """Convert a mosaic in 0..1 to the sensor's uint16 code values."""
    frame = np.empty(signal.shape, np.uint16)
    for position, (target, plane) in enumerate(zip(bayer.split_planes(frame), bayer.split_planes(signal), strict=True)):
        target[...] = sensor.denormalize(plane, position)
    return frame


def simulate_clean_mosaic(linear_srgb: Array, sensor: Sensor, gains: Gains | None = None) -> Array:
    """Return the noiseless mosaic of a scene, under the illuminant that `gains` would balance."""
    camera_rgb = colour.unprocess(linear_srgb, np.array(gains or sensor.default_wb_gains), np.array(sensor.ccm))
    return np.asarray(bayer.mosaic(camera_rgb, sensor.bayer))


def simulate_raw_frame(
    linear_srgb: Array, sensor: Sensor, gain_db: float, rng: np.random.Generator, gains: Gains | None = None
) -> Array:
    return digitize(
        get_noise_model(sensor).add_noise(simulate_clean_mosaic(linear_srgb, sensor, gains), gain_db, rng), sensor
    )
