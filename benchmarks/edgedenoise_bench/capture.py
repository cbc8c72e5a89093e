"""Simulated raw frames of clean images, as the benchmarks' inputs."""

import dataclasses
import zlib
from pathlib import Path

import numpy as np

from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.errors import Error
from edgedenoise_runtime.frames.frame import RawFrame
from edgedenoise_runtime.physics import simulation
from edgedenoise_runtime.sensor import Sensor

from .protocol import CROP_SIZE

MIN_IMAGE_SIZE = 32


def restore_pedestal(sensor: Sensor) -> Sensor:
    """If `sensor` has no black level but lists the one that the hardware delivers, use that, scaled to its `bits`."""
    if any(sensor.black_levels) or not sensor.black_level_by_bits:
        return sensor
    bits, black_level = next(iter(sensor.black_level_by_bits.items()))
    return dataclasses.replace(sensor, black_level=black_level * 2.0 ** (sensor.bits - int(bits)))


def create_rng(name: str, scene: str, gain_db: float) -> np.random.Generator:
    """Seed a generator from an input's `name` and a test condition, so that every run draws the same noise."""
    return np.random.default_rng(zlib.crc32(f"{name} {scene} {gain_db}".encode(errors="replace")))


def crop_centre(image: Array, source: Path) -> Array:
    """Copy the central CROP_SIZE square of `image`, or as much as it has with even sides."""
    if min(image.shape[:2]) < MIN_IMAGE_SIZE:
        size = f"{image.shape[1]}x{image.shape[0]}"
        raise Error(f"{source} has size {size}; the minimum is {MIN_IMAGE_SIZE}x{MIN_IMAGE_SIZE}")
    height, width = (min(size // 2 * 2, CROP_SIZE) for size in image.shape[:2])
    top, left = (image.shape[0] - height) // 2, (image.shape[1] - width) // 2
    return image[top : top + height, left : left + width].copy()


def create_scene(image: Array, scene: str) -> Array:
    """Convert an integer sRGB `image` to the linear sRGB of `scene`, one of `protocol.SCENES`."""
    linear_srgb = simulation.linearize(image)
    return simulation.dim_scene(linear_srgb) if scene == "dim" else linear_srgb


def capture_frame(linear_srgb: Array, sensor: Sensor, gain_db: float, rng: np.random.Generator) -> RawFrame:
    sensor = simulation.create_simulated_sensor(sensor)
    return RawFrame(simulation.simulate_raw_frame(linear_srgb, sensor, gain_db, rng), sensor)
