"""Measurements of a mosaic that the plausibility checks and `inspect` share."""

from dataclasses import dataclass

import cv2
import numpy as np

from ..arrays import Array
from ..physics import bayer

MAX_SAMPLE_PIXELS = 1 << 17
BAND_ROWS = 8
BLOCK_COLUMNS = 32
# The outermost lines often hold metadata or are blank.
BORDER_LINES = 4
MIN_MEASURED_SIZE = BLOCK_COLUMNS + 2 * BORDER_LINES
# The mean and the median of |x| for a unit Gaussian x.
_MEAN_ABSOLUTE_DEVIATION, _MEDIAN_ABSOLUTE_DEVIATION = 0.7979, 0.6745


@dataclass(frozen=True)
class BlockStatistics:
    """Each array has shape (4, block count): one row for each position of the 2x2 pattern."""

    means: Array
    sigmas: Array
    nonzero_fractions: Array

    def select(self, indices: Array) -> "BlockStatistics":
        return BlockStatistics(self.means[:, indices], self.sigmas[:, indices], self.nonzero_fractions[:, indices])


def subsample_rows(pixels: Array, max_pixels: int = MAX_SAMPLE_PIXELS) -> Array:
    """Return evenly spaced bands of `BAND_ROWS` rows without the frame's border, in the frame's 4x4 phase."""
    if min(pixels.shape) < MIN_MEASURED_SIZE:
        return pixels[: len(pixels) // 2 * 2, : pixels.shape[1] // 2 * 2]
    interior = pixels[BORDER_LINES:-BORDER_LINES, BORDER_LINES:-BORDER_LINES]
    band_count, width = len(interior) // BAND_ROWS, interior.shape[1] // BLOCK_COLUMNS * BLOCK_COLUMNS
    step = min(band_count * BAND_ROWS * width // max_pixels + 1, max(band_count // 4, 1))
    bands = interior[: band_count * BAND_ROWS, :width].reshape(band_count, BAND_ROWS, width)
    return bands[step // 2 :: step].reshape(-1, width)


def compute_diagonal_detail(plane: Array) -> Array:
    """Return the finest diagonal Haar band of (..., height, width). It keeps the noise sigma, and cancels gradients."""
    top_left, top_right, bottom_left, bottom_right = bayer.split_planes(np.asarray(plane, np.float32))
    return np.asarray((top_left - top_right - bottom_left + bottom_right) / 2)


def _average_blocks(planes: Array, block_shape: tuple[int, int]) -> Array:
    rows = planes.reshape(-1, planes.shape[-1])
    size = rows.shape[1] // block_shape[1], len(rows) // block_shape[0]
    return np.asarray(cv2.resize(rows, size, interpolation=cv2.INTER_AREA)).reshape(len(planes), -1)


def compute_block_statistics(sample: Array) -> BlockStatistics:
    """Measure each block of `BAND_ROWS` x `BLOCK_COLUMNS` pixels of the `subsample_rows` of a frame."""
    planes, block_shape = np.array(bayer.split_planes(sample), np.float32), (BAND_ROWS // 2, BLOCK_COLUMNS // 2)
    detail = _average_blocks(np.abs(compute_diagonal_detail(planes)), (BAND_ROWS // 4, BLOCK_COLUMNS // 4))
    return BlockStatistics(
        means=_average_blocks(planes, block_shape),
        sigmas=detail / _MEAN_ABSOLUTE_DEVIATION,
        nonzero_fractions=_average_blocks(np.minimum(planes, 1), block_shape),
    )


def compute_pixel_floors(sample: Array) -> Array:
    """Return the lowest level of each plane, without outliers. It reaches smaller shadows than block means do."""
    return np.array([np.percentile(plane, 0.5) for plane in bayer.split_planes(sample)])


def estimate_noise_sigma(pixels: Array) -> float:
    """Estimate the noise sigma in levels from the median detail, which is robust to the scene's edges."""
    planes = np.array(bayer.split_planes(pixels[: len(pixels) // 4 * 4, : pixels.shape[1] // 4 * 4]))
    is_unclipped = planes[:, ::2, ::2] < planes.max(initial=0)
    detail = np.abs(compute_diagonal_detail(planes))[is_unclipped]
    return float(np.median(detail)) / _MEDIAN_ABSOLUTE_DEVIATION if detail.size else 0.0


def compute_roughness(samples: Array, distance: int = 2) -> float:
    """Return the mean absolute difference between the samples that are `distance` columns apart."""
    return float(cv2.mean(cv2.absdiff(samples[:, distance:], samples[:, :-distance]))[0])


def has_structure(pixels: Array) -> bool:
    """Return whether a few rows of `pixels` vary more than noise does, as those of a lit scene do."""
    rows = pixels[len(pixels) // 32 * 2 :: max(len(pixels) // 16 * 2, 2), ::2].astype(np.float32)
    return rows.shape[1] > 1 and bool(rows.var() > 0.75 * np.square(np.diff(rows)).mean())


def compute_zone_means(blocks: BlockStatistics) -> Array:
    """Return (4, zone count) means over up to 16 runs of blocks, in which the noise has averaged out."""
    zone_count = int(np.clip(blocks.means.shape[1] // 4, 1, 16))
    return np.stack([zone.mean(axis=1) for zone in np.array_split(blocks.means, zone_count, axis=1)], axis=1)


def find_green_diagonal(blocks: BlockStatistics, black_levels: Array, white_level: float) -> tuple[str, ...] | None:
    """Return the two Bayer orders that fit, if the planes of exactly one diagonal match.

    `black_levels` holds the black level of each position.
    """
    # Clipping makes all four planes match.
    is_unclipped = blocks.means.max(axis=0) < 0.98 * blocks.means.max()
    blocks = blocks.select(is_unclipped) if is_unclipped.mean() > 0.2 else blocks
    zones = compute_zone_means(blocks) - black_levels[:, None]
    if zones.shape[1] < 4 or zones.mean() < white_level / 200:
        return None
    diagonals = zones[[0, 3]], zones[[1, 2]]
    differences = [float(np.abs(first - second).mean()) for first, second in diagonals]
    green_index = int(np.argmin(differences))
    green_level, other_level = diagonals[green_index].mean(), diagonals[1 - green_index].mean()
    # Real greens differ by a few percent. Under green light, red and blue may match better than they do.
    green_imbalance = other_level * (0.15 if other_level > green_level else 0.05)
    zone_samples = blocks.means.shape[1] / zones.shape[1] * BAND_ROWS * BLOCK_COLUMNS / 4
    chance_difference = (
        4 * float(np.hypot(blocks.sigmas.mean(), blocks.means.std(axis=1).mean() / 2)) / zone_samples**0.5
    )
    if differences[1 - green_index] <= max(4 * differences[green_index], green_imbalance, chance_difference):
        return None
    return ("GRBG", "GBRG") if green_index == 0 else ("BGGR", "RGGB")
