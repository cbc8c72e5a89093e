"""Image quality metrics."""

import math

from .arrays import ArrayOrTensor

MAX_PSNR_DB = 120.0


def compute_psnr(image: ArrayOrTensor, reference: ArrayOrTensor) -> float:
    """Return the PSNR in dB of two images in 0..1, at most `MAX_PSNR_DB` because JSON has no infinity."""
    mean_squared_error = float(((image - reference) ** 2).mean())
    return -10 * math.log10(max(mean_squared_error, 10 ** (-MAX_PSNR_DB / 10)))
