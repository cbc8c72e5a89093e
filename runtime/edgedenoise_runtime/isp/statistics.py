"""Statistics of a frame, for auto white balance (AWB) and a camera's auto exposure (AE)."""

import functools

import numpy as np

from ..arrays import Array, Gains
from ..physics import colour
from . import lens_shading
from .linear_image import LinearImage, get_sample_positions
from .parameters import GRAY_WEIGHTS, IspParameters, ShadingGrid
from .raw_sample import RawSample

ZONE_GRID_SHAPE = (16, 16)
SAMPLES_PER_ZONE_SIDE = 8
HISTOGRAM_BIN_COUNT = 256


@functools.lru_cache(maxsize=4)
def _compute_colour_shading(grid: ShadingGrid, height: int, width: int) -> Array:
    """Return the (count, 3) shading gains at the AWB samples, with the largest gain of each sample scaled to 1."""
    gains = lens_shading.interpolate_gains(grid, *get_sample_positions(height, width, None), height, width)
    return np.asarray(gains / gains.max(axis=1, keepdims=True), np.float32)


class WhiteBalanceSampler:
    """The pixels that AWB measures: corrected for colour shading, and scaled so that clipped channels are near 1."""

    def __init__(self, image: LinearImage, parameters: IspParameters) -> None:
        self._image, self._parameters = image, parameters

    def sample(self) -> Array:
        image, parameters = self._image, self._parameters
        samples = image.sample() * (parameters.gain_before_clip / np.array(parameters.input_gains, np.float32))
        if not parameters.lens_shading:
            return np.asarray(samples)
        gains = _compute_colour_shading(parameters.lens_shading, image.height, image.width)
        return np.where(samples < colour.SATURATED, samples * gains, samples)


class FrameStatistics:
    """Measurements of one frame. Each is computed when it is first read.

    Signals are linear fractions of full scale, with `digital_gain`, and before lens shading and white balance.
    """

    def __init__(
        self, image: LinearImage, parameters: IspParameters, raw_sample: RawSample | None, out_of_range_count: int
    ) -> None:
        self._image, self._parameters, self._raw_sample = image, parameters, raw_sample
        #: The (r, g, b) gains of this frame. Raw output does not apply them.
        self.white_balance_gains: Gains = parameters.white_balance_gains
        #: The number of samples that exceeded the bit depth, and were clamped.
        self.out_of_range_count = out_of_range_count

    @functools.cached_property
    def _samples(self) -> Array:
        """Denoised camera RGB as (3, count), row by row over a grid that divides the zones. It is not clipped."""
        rows, columns = (SAMPLES_PER_ZONE_SIDE * count for count in ZONE_GRID_SHAPE)
        gains = self._parameters.compute_camera_gains().astype(np.float32)
        return np.asarray(self._image.sample((rows, columns)).T * gains[:, None])

    @functools.cached_property
    def histogram(self) -> Array:
        """The (256,) fractions of the pixels whose (R + 2G + B) / 4 is in each of the equal bins from 0 to 1."""
        gray = np.array(GRAY_WEIGHTS, np.float32) @ np.minimum(self._samples, 1)
        bins = np.minimum((gray * HISTOGRAM_BIN_COUNT).astype(np.intp), HISTOGRAM_BIN_COUNT - 1)
        return np.asarray(np.bincount(bins, minlength=HISTOGRAM_BIN_COUNT) / len(bins))

    @functools.cached_property
    def zone_means(self) -> Array:
        """The (16, 16, 3) mean R, G and B of each zone, from the top left."""
        (rows, columns), side = ZONE_GRID_SHAPE, SAMPLES_PER_ZONE_SIDE
        row_sums = np.minimum(self._samples, 1).reshape(3, rows, side, -1).sum(axis=2)
        return np.asarray(row_sums.reshape(3, rows, columns, side).sum(axis=3).transpose(1, 2, 0) / side**2)

    @functools.cached_property
    def saturated_fraction(self) -> float:
        """The fraction of the pixels with a channel that the sensor or `digital_gain` clipped."""
        clipping_level = min(self._parameters.saturation * self._parameters.digital_gain, 1)
        return float(np.mean(self._samples.max(axis=0) >= colour.SATURATED * clipping_level))

    @functools.cached_property
    def noise_sigma(self) -> float:
        """The standard deviation of the noise in the raw frame. It is NaN for an sRGB input."""
        if self._raw_sample is None:
            return float("nan")
        return self._raw_sample.estimate_noise_sigma() * self._parameters.digital_gain
