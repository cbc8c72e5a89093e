"""Point sources, which a denoiser must keep, and hot pixels, which it must remove."""

from dataclasses import dataclass

import cv2
import numpy as np

from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.frames.frame import RawFrame
from edgedenoise_runtime.physics import simulation
from edgedenoise_runtime.sensor import Sensor

from . import capture, flat_fields
from .flat_fields import MARGIN, SIZE
from .methods import Process

GAINS_DB = (15, 32, 45)
PSF_SIGMAS = (0.5, 0.6, 0.8, 1.2)
BACKGROUND_CODE = 24
PEAK_SIGNAL = 0.5
# ITU-R BT.709-6.
LUMINANCE_WEIGHTS = np.array([0.2126, 0.7152, 0.0722], np.float32)
# The spacing is odd, so that the sources fall on every position of a block.
CENTRES = np.arange(MARGIN, SIZE - MARGIN, 31)
APERTURE_OFFSETS = np.arange(-4, 5)
# Indexes an image as (source row, source column, aperture row, aperture column).
APERTURES = np.s_[
    (CENTRES[:, None] + APERTURE_OFFSETS)[:, None, :, None], (CENTRES[:, None] + APERTURE_OFFSETS)[None, :, None, :]
]


@dataclass(frozen=True)
class PointSourceScore:
    """`flux_kept` maps each PSF sigma, in pixels, to a fraction. `hot_pixel_residual` is in 8-bit sRGB code values."""

    gain_db: int
    flux_kept: dict[float, float]
    hot_pixel_residual: float


def _draw_point_sources(psf_sigma: float, rng: np.random.Generator) -> Array:
    """Return a (SIZE, SIZE) image of Gaussians with height PEAK_SIGNAL, at random subpixel positions."""
    row_offsets, column_offsets = APERTURE_OFFSETS - rng.uniform(-0.5, 0.5, (2, len(CENTRES), len(CENTRES), 1))
    squared_radius = row_offsets[..., :, None] ** 2 + column_offsets[..., None, :] ** 2
    image = np.zeros((SIZE, SIZE), np.float32)
    image[APERTURES] = PEAK_SIGNAL * np.exp(-squared_radius / (2 * psf_sigma**2))
    return image


def _measure_flux_kept(process: Process, sensor: Sensor, gain_db: int, psf_sigma: float) -> float:
    """Return the output's linear flux above the background, over the true flux of white point sources."""
    rng = np.random.default_rng(0)
    sources = _draw_point_sources(psf_sigma, rng)
    linear_srgb = sources[..., None] + flat_fields.decode_gray(BACKGROUND_CODE).astype(np.float32)
    frame = capture.capture_frame(linear_srgb, sensor, gain_db, rng)
    luminance = process(frame, white_balance=sensor.default_wb_gains, output="linear") @ LUMINANCE_WEIGHTS
    background = luminance[flat_fields.INTERIOR][sources[flat_fields.INTERIOR] == 0].mean()
    return float((luminance[APERTURES] - background).sum() / sources.sum())


def _measure_hot_pixel_residual(process: Process, sensor: Sensor, gain_db: int, background_code: int) -> float:
    """Return the largest change of the output near a saturated pixel, averaged over such pixels."""
    mosaic = flat_fields.create_flat_mosaic(flat_fields.decode_gray(background_code), sensor)
    noisy = flat_fields.add_centred_noise(mosaic, sensor, gain_db)
    defective = noisy.copy()
    defective[np.ix_(CENTRES, CENTRES)] = 1
    expected, actual = (
        process(RawFrame(simulation.digitize(signal, sensor), sensor), white_balance=sensor.default_wb_gains)
        for signal in (noisy, defective)
    )
    return float(cv2.absdiff(actual, expected)[APERTURES].max((2, 3, 4)).mean())


def measure_point_sources(process: Process, sensor: Sensor, gain_db: int) -> PointSourceScore:
    """Measure at `gain_db`, with the pedestal. The hot pixel residual is the worse of a dark and a middle gray."""
    sensor = capture.restore_pedestal(simulation.create_simulated_sensor(sensor))
    return PointSourceScore(
        gain_db,
        {psf_sigma: _measure_flux_kept(process, sensor, gain_db, psf_sigma) for psf_sigma in PSF_SIGMAS},
        max(_measure_hot_pixel_residual(process, sensor, gain_db, code) for code in (BACKGROUND_CODE, 128)),
    )
