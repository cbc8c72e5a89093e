"""Content that photographs lack: flat colour, small text and point sources. Each generator returns linear sRGB."""

import string

import cv2
import numpy as np

from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.physics.simulation import linearize

_CHARACTERS = list(string.ascii_letters + string.digits + " " * 10)
_FONTS = (cv2.FONT_HERSHEY_SIMPLEX, cv2.FONT_HERSHEY_DUPLEX, cv2.FONT_HERSHEY_COMPLEX)
PSF_RADIUS = 3


def _sample_colour(rng: np.random.Generator) -> list[int]:
    """Return a gray, muted or vivid sRGB colour. Few channels are near 0, or strong noise would be denoised to 0."""
    gray, vivid, saturation = 255 * rng.random() ** 1.5, 255 * rng.beta(1.2, 1, 3), (0, 0.4, 1, 1)[rng.integers(4)]
    return [int(channel) for channel in gray + saturation * (vivid - gray)]


def generate_dark_frame(size: int, rng: np.random.Generator) -> Array:
    """Black, or a gray just above it, which a network trained only on black would crush."""
    return linearize(np.full((size, size, 3), max(rng.integers(-10, 40), 0), np.uint8))


def generate_chart(size: int, rng: np.random.Generator) -> Array:
    """Many flat colours in one crop, because only a few colours show the 4x4 block artefact."""
    pitches, count = rng.integers(40, 160, 2), size // 40 + 2
    colours = np.array([[_sample_colour(rng) for _ in range(count)] for _ in range(count)], np.uint8)
    rows, columns = ((np.arange(size) + rng.integers(pitch)) // pitch for pitch in pitches)
    return linearize(colours[rows][:, columns])


def generate_text(size: int, rng: np.random.Generator) -> Array:
    light = [160 + channel * 3 // 8 for channel in _sample_colour(rng)]
    dark = [channel // 3 for channel in _sample_colour(rng)]
    background, foreground = (light, dark) if rng.random() < 0.7 else (dark, light)
    image = np.full((size, size, 3), background, np.uint8)
    baseline = 0
    while baseline < size:
        scale = rng.uniform(0.25, 0.8)
        baseline += int(scale * rng.uniform(28, 50))
        line = "".join(rng.choice(_CHARACTERS, size // 4))
        origin = (int(rng.integers(-10, 10)), baseline)
        cv2.putText(image, line, origin, _FONTS[rng.integers(len(_FONTS))], scale, foreground, 1, cv2.LINE_AA)
    return linearize(image)


def generate_point_sources(size: int, rng: np.random.Generator) -> Array:
    """Stars and distant lamps. Unlike a hot pixel, each spreads into its neighbours by a Gaussian PSF."""
    count = max(size**2 // int(rng.uniform(400, 2500)), 1)
    centres, sigma = rng.uniform(0, size, (count, 2, 1)), rng.uniform(0.52, 0.8)
    indices = np.rint(centres).astype(int) + np.arange(-PSF_RADIUS, PSF_RADIUS + 1)
    profiles = np.exp(-((indices - centres) ** 2) / (2 * sigma**2))
    peaks = 10 ** rng.uniform(-1.5, 0.3, (count, 1)) * np.exp(rng.normal(0, rng.uniform(0, 0.3), (count, 3)))
    image = np.full((size, size, 3), 10 ** rng.uniform(-3.3, -1.2) * rng.uniform(0.7, 1, 3), np.float32)
    sources = np.einsum("nr,nc,nk->nrck", profiles[:, 0], profiles[:, 1], peaks)
    np.add.at(image, (indices[:, 0, :, None] % size, indices[:, 1, None] % size), sources)
    return image


# A generator's frequency is its number of entries.
SYNTHETIC_GENERATORS = (
    *[generate_chart, generate_point_sources, generate_text] * 2,
    generate_dark_frame,
    generate_chart,
    generate_point_sources,
)
