"""PSNR and SSIM on still images with simulated noise, for `eval` and `bench`."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgedenoise_runtime import image_io
from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.errors import Error, import_optional
from edgedenoise_runtime.frames.frame import RawFrame
from edgedenoise_runtime.metrics import compute_psnr
from edgedenoise_runtime.physics import colour, simulation
from edgedenoise_runtime.sensor import Sensor

from . import capture
from .methods import Method, ProgressCallback, ignore_progress
from .protocol import TEST_CONDITIONS, compute_high_gain_mean, format_condition


@dataclass(frozen=True)
class ConditionScore:
    scene: str
    gain_db: int
    psnr_db: float
    ssim: float | None


@dataclass(frozen=True)
class StillQuality:
    """The field names are the JSON keys of `eval`. `cells` has one score for each test condition."""

    noisy_mean_db: float
    cells: list[ConditionScore]
    photos: int
    noise: str = "simulated"


def compute_ssim(image: Array, reference: Array) -> float:
    """Compare two (height, width, 3) images in 0..1, with the Gaussian window of Wang et al. (2004)."""
    metric = import_optional("skimage.metrics", "bench").structural_similarity
    options = {"gaussian_weights": True, "use_sample_covariance": False}
    return float(metric(image, reference, data_range=1, channel_axis=2, **options))


def find_images(directory: Path | None) -> list[Path]:
    """Return the image files below `directory`, or the bundled sample if it is None."""
    paths = image_io.find_files(directory) if directory else [simulation.SAMPLE_IMAGE_PATH]
    if not paths:
        raise Error(f"{directory} contains no image files ({', '.join(image_io.SUFFIXES)})")
    return paths


def generate_test_pairs(
    image_paths: Sequence[Path], sensor: Sensor, scene: str, gain_db: float
) -> Iterator[tuple[RawFrame, Array]]:
    """Yield each image's centre as a noisy frame and its target, sRGB in 0..1. Both are the same on every run."""
    for path in image_paths:
        linear_srgb = capture.create_scene(capture.crop_centre(image_io.read_image(path), path), scene)
        rng = capture.create_rng(path.name, scene, gain_db)
        yield capture.capture_frame(linear_srgb, sensor, gain_db, rng), colour.encode_srgb(linear_srgb)


def score_stills(
    get_method: Callable[[str, int], Method],
    image_paths: Sequence[Path],
    sensor: Sensor,
    with_ssim: bool = True,
    progress_callback: ProgressCallback = ignore_progress,
) -> StillQuality:
    """Score `get_method(scene, gain_db)` under each test condition. A baseline is tuned separately for each."""
    scores: list[ConditionScore] = []
    for scene, gain_db in TEST_CONDITIONS:
        method, psnrs, ssims = get_method(scene, gain_db), [], []
        for frame, target in generate_test_pairs(image_paths, sensor, scene, gain_db):
            image = method(frame, gain_db) / np.float32(255)
            psnrs.append(compute_psnr(image, target))
            if with_ssim:
                ssims.append(compute_ssim(image, target))
            progress = (len(scores) + len(psnrs) / len(image_paths)) / len(TEST_CONDITIONS)
            progress_callback(progress, format_condition(scene, gain_db))
        ssim = statistics.fmean(ssims) if with_ssim else None
        scores.append(ConditionScore(scene, gain_db, statistics.fmean(psnrs), ssim))
    mean_db = compute_high_gain_mean({(score.scene, score.gain_db): score.psnr_db for score in scores})
    return StillQuality(mean_db, scores, len(image_paths))
