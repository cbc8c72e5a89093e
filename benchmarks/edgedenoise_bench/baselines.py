"""Classical still denoisers. Each is given the true noise, and has a strength that is tuned for each test condition."""

import functools
import io
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from edgedenoise_runtime import image_io
from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.errors import import_optional, is_module_installed
from edgedenoise_runtime.frames.frame import RawFrame
from edgedenoise_runtime.isp import lut
from edgedenoise_runtime.isp.demosaic import demosaic_frame
from edgedenoise_runtime.isp.linear_image import LinearImage
from edgedenoise_runtime.isp.parameters import IspParameters
from edgedenoise_runtime.isp.render import Renderer
from edgedenoise_runtime.metrics import compute_psnr
from edgedenoise_runtime.physics import bayer, colour, simulation
from edgedenoise_runtime.physics.noise import Noise
from edgedenoise_runtime.sensor import Sensor

from . import quality
from .methods import Method

TUNING_IMAGE_COUNT = 3
TUNING_TOLERANCE_DB = 0.05
# OpenCV's VNG demosaic is invalid within this many pixels of the border.
VNG_MARGIN = 4
MIDDLE_GRAY = 0.18


@dataclass(frozen=True)
class Baseline:
    """`denoise(frame, gain_db, strength)` returns uint8 sRGB. `strengths` are the candidates, in ascending order."""

    denoise: Callable[[RawFrame, float, float], Array]
    strengths: tuple[float, ...]
    required_modules: tuple[str, ...] = ()

    @property
    def is_installed(self) -> bool:
        return all(map(is_module_installed, self.required_modules))

    def tune_strength(self, image_paths: Sequence[Path], sensor: Sensor, scene: str, gain_db: int) -> Method:
        """Return the method with the best strength for the first of `image_paths`. The search stops when PSNR falls.

        The same images are scored afterwards, which can only favour the baseline.
        """
        pairs = list(quality.generate_test_pairs(image_paths[:TUNING_IMAGE_COUNT], sensor, scene, gain_db))
        best_strength, best_psnr_db = self.strengths[0], 0.0
        for strength in self.strengths:
            psnr_db = statistics.fmean(
                compute_psnr(self.denoise(frame, gain_db, strength) / 255, target) for frame, target in pairs
            )
            if psnr_db < best_psnr_db - TUNING_TOLERANCE_DB:
                break
            if psnr_db > best_psnr_db:
                best_strength, best_psnr_db = strength, psnr_db
        return lambda frame, frame_gain_db: self.denoise(frame, frame_gain_db, best_strength)


class AnscombeTransform(NamedTuple):
    """`forward` maps a signal to 0..1, where the noise has the constant standard deviation `sigma`."""

    forward: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    sigma: float


@functools.cache
def _get_renderer() -> Renderer:
    return Renderer(cv2.getNumThreads())


def _render_srgb(image: LinearImage, sensor: Sensor) -> Array:
    return _get_renderer().render_image(image, IspParameters.from_sensor(sensor))


def _render_demosaic(frame: RawFrame, _gain_db: float = 0, _strength: float = 0) -> Array:
    return _render_srgb(demosaic_frame(frame.pixels, IspParameters(frame.sensor)), frame.sensor)


def _denoise_srgb_with_non_local_means(frame: RawFrame, gain_db: float, strength: float) -> Array:
    sigma = simulation.get_noise_model(frame.sensor).compute_variance(MIDDLE_GRAY, gain_db) ** 0.5
    return cv2.fastNlMeansDenoising(_render_demosaic(frame), None, 255 * strength * float(sigma), 5, 13)


@functools.lru_cache(maxsize=8)
def _create_anscombe_transform(noise: Noise, gain_db: float) -> AnscombeTransform:
    """Return the generalized Anscombe transform with its unbiased inverse.

    As in Mäkitalo and Foi (2013), the inverse maps the transform's mean, including clipping, back to the signal.
    """
    electron, read_sigma = noise.compute_terms(*noise.split_gain(gain_db))
    offset = 3 / 8 + (read_sigma / electron) ** 2
    minimum, maximum = offset**0.5, (1 / electron + offset) ** 0.5

    def stabilize_variance(signal: Array) -> Array:
        return np.asarray((np.sqrt(signal / electron + offset) - minimum) / (maximum - minimum), np.float32)

    signals = np.linspace(0, 1, 33) ** 2
    noisy = noise.add_noise(signals[:, None].repeat(20_000, axis=1), gain_db, np.random.default_rng(0))
    means = np.maximum.accumulate(stabilize_variance(noisy.clip(0, 1)).mean(axis=1))
    return AnscombeTransform(
        stabilize_variance, lambda stabilized: np.interp(stabilized, means, signals), 0.5 / (maximum - minimum)
    )


def _denoise_bayer_planes(
    denoise_planes: Callable[[Array, float], Array], frame: RawFrame, gain_db: float, strength: float
) -> Array:
    """Apply `denoise_planes(planes, sigma)` to the four variance-stabilized Bayer planes, then demosaic with VNG."""
    sensor = frame.sensor
    transform = _create_anscombe_transform(simulation.get_noise_model(sensor), gain_db)
    planes = [sensor.normalize(plane, position) for position, plane in enumerate(bayer.split_planes(frame.pixels))]
    stabilized = transform.forward(np.stack(planes, axis=2).clip(0, 1))
    denoised = transform.inverse(denoise_planes(stabilized, strength * transform.sigma))
    # VNG, OpenCV's most accurate demosaic, takes 8 bits and works best after white balance.
    balanced = colour.encode_sqrt(denoised * np.take(sensor.default_wb_gains, bayer.get_channel_indices(sensor.bayer)))
    mosaic = np.pad(image_io.to_uint8(bayer.depth_to_space(balanced[None], 2)[0, ..., 0]), VNG_MARGIN, "reflect")
    conversion = getattr(cv2, f"COLOR_Bayer{sensor.bayer}2RGB_VNG")
    rgb = cv2.cvtColor(mosaic, conversion)[VNG_MARGIN:-VNG_MARGIN, VNG_MARGIN:-VNG_MARGIN]
    camera_rgb = lut.quantize_to_uint16(colour.decode_sqrt(rgb / np.float32(255)) / sensor.default_wb_gains)
    return _render_srgb(LinearImage(camera_rgb, *camera_rgb.shape[:2]), sensor)


def _apply_non_local_means(planes: Array, sigma: float) -> Array:
    return cv2.fastNlMeansDenoising(image_io.to_uint8(planes), None, 255 * sigma, 5, 13) / np.float32(255)


def _apply_bm3d(planes: Array, sigma: float) -> Array:
    """Denoise the principal components of `planes`, so that BM3D matches blocks by luminance."""
    components = np.linalg.eigh(np.cov(planes.reshape(-1, 4).T))[1][:, ::-1]
    return np.asarray(import_optional("bm3d", "bench").bm3d(planes @ components, sigma) @ components.T)


def _denoise_with_libraw(frame: RawFrame, _gain_db: float, strength: float) -> Array:
    """Apply FBDD, the AHD demosaic and a median filter. LibRaw's wavelet denoiser corrupts memory in rawpy 0.28."""
    rawpy, tifffile = import_optional("rawpy", "raw"), import_optional("tifffile", "bench")
    sensor, dng = frame.sensor, io.BytesIO()
    tags = [
        (50706, "B", 4, (1, 4, 0, 0)),  # DNGVersion
        (33421, "H", 2, (2, 2)),  # CFARepeatPatternDim
        (33422, "B", 4, bayer.get_channel_indices(sensor.bayer)),  # CFAPattern
        (50714, "H", 1, round(statistics.fmean(sensor.black_levels))),  # BlackLevel
        (50717, "H", 1, round(sensor.effective_white_level)),  # WhiteLevel
    ]
    tifffile.imwrite(dng, frame.pixels, photometric="cfa", extratags=tags)
    dng.seek(0)
    with rawpy.imread(dng) as raw:
        camera_rgb = raw.postprocess(
            output_color=rawpy.ColorSpace.raw,
            output_bps=16,
            gamma=(1, 1),
            user_wb=[1, 1, 1, 1],
            no_auto_bright=True,
            adjust_maximum_thr=0,
            median_filter_passes=max(int(strength) - 2, 0),
            fbdd_noise_reduction=rawpy.FBDDNoiseReductionMode(min(int(strength), 2)),
        )
    return _render_srgb(LinearImage(camera_rgb, *camera_rgb.shape[:2]), sensor)


def _create_geometric_grid(start: float, count: int) -> tuple[float, ...]:
    return tuple(start * 1.4**index for index in range(count))


BASELINES = {
    "demosaic": Baseline(_render_demosaic, (0,)),
    "non-local means": Baseline(
        functools.partial(_denoise_bayer_planes, _apply_non_local_means), _create_geometric_grid(0.5, 7)
    ),
    "non-local means on sRGB": Baseline(_denoise_srgb_with_non_local_means, _create_geometric_grid(0.7, 9)),
    "LibRaw": Baseline(_denoise_with_libraw, (0, 1, 2, 3, 5, 10), ("rawpy", "tifffile")),
    "BM3D": Baseline(functools.partial(_denoise_bayer_planes, _apply_bm3d), _create_geometric_grid(0.85, 3), ("bm3d",)),
}
