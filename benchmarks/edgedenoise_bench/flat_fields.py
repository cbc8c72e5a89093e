"""Simulated uniform patches, and the colour bias and block artefact of their denoised images."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.physics import bayer, colour, simulation
from edgedenoise_runtime.sensor import Sensor

from . import macbeth

GRAY_CODES = (8, 24, 64, 128, 192, 240)
SIZE, MARGIN = 448, 32
INTERIOR = np.s_[MARGIN:-MARGIN, MARGIN:-MARGIN]
BLOCK_SIZE = 4


@dataclass(frozen=True)
class FlatFieldErrors:
    """The worst errors over the patches, in 8-bit sRGB code values, and the names of the patches that have them."""

    colour_bias: float
    colour_bias_patch: str
    block_artefact: float
    block_artefact_patch: str
    border_ratio: float


def decode_gray(code: int) -> Array:
    """Return the linear sRGB of the 8-bit gray `code`."""
    return np.full(3, colour.decode_srgb(np.array(code / 255)))


def get_patch_colours() -> dict[str, Array]:
    """Map the names of the grays and of the Macbeth patches to their linear sRGB."""
    grays = {f"gray {code}": decode_gray(code) for code in GRAY_CODES}
    return grays | dict(zip(macbeth.get_patch_names(), macbeth.get_linear_srgb(), strict=True))


def create_flat_mosaic(linear_srgb: Array, sensor: Sensor) -> Array:
    """Return the noiseless (SIZE, SIZE) mosaic of one colour, in 0..1."""
    quad = simulation.simulate_clean_mosaic(np.full((2, 2, 3), linear_srgb, np.float32), sensor)
    return np.tile(quad, (SIZE // 2, SIZE // 2))


def add_centred_noise(mosaic: Array, sensor: Sensor, gain_db: float, seed: int = 0) -> Array:
    """Add sensor noise whose interior mean is exactly 0 at each position of a block.

    At 60 dB, the sampling error of an ordinary draw would exceed the bias and block artefact that are measured.
    """
    noisy = simulation.get_noise_model(sensor).add_noise(mosaic, gain_db, np.random.default_rng(seed))
    sampling_error = _compute_block_mean((noisy - mosaic.clip(0))[..., None])[..., 0]
    return np.asarray(noisy - np.tile(sampling_error, (SIZE // BLOCK_SIZE,) * 2), np.float32)


def _compute_block_mean(image: Array) -> Array:
    """Average the interior blocks of a (SIZE, SIZE, channels) `image` into one block."""
    blocks = bayer.space_to_depth(image[INTERIOR][None], BLOCK_SIZE)
    return np.asarray(blocks.mean((0, 1, 2), np.float64).reshape(BLOCK_SIZE, BLOCK_SIZE, -1))


def compute_rms(values: Array) -> float:
    return float(cv2.norm(values.ravel()) / values.size**0.5)


def compute_block_artefact(image: Array) -> float:
    """Return the largest distance of a position in the mean block of `image` from that block's mean."""
    block = _compute_block_mean(image)
    return float(np.abs(block - block.mean((0, 1))).max())


def measure_flat_fields(denoise_mosaic: Callable[[Array, int], Array], sensor: Sensor) -> FlatFieldErrors:
    """Measure every patch. `denoise_mosaic(mosaic, seed)` adds noise to a clean mosaic, and returns sRGB in 0..255."""
    biases, block_artefacts, border_errors, interior_errors = {}, {}, [], []
    for seed, (name, linear_srgb) in enumerate(get_patch_colours().items()):
        target = 255 * colour.encode_srgb(linear_srgb).astype(np.float32)
        error = denoise_mosaic(create_flat_mosaic(linear_srgb, sensor), seed) - np.tile(target, (SIZE, 1))
        biases[name] = float(np.abs(cv2.mean(error[INTERIOR])).max())
        block_artefacts[name] = compute_block_artefact(error)
        border_errors.append(compute_rms(np.array([error[0], error[-1], error[:, 0], error[:, -1]])))
        interior_errors.append(compute_rms(error[INTERIOR]))
    bias_patch, block_patch = (max(errors, key=errors.__getitem__) for errors in (biases, block_artefacts))
    border_ratio = compute_rms(np.array(border_errors)) / compute_rms(np.array(interior_errors))
    return FlatFieldErrors(biases[bias_patch], bias_patch, block_artefacts[block_patch], block_patch, border_ratio)
