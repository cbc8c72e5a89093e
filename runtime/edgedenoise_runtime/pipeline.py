"""The path of a validated frame. Each stage runs once, in this order:

preprocess (defects, input LUT) -> infer -> statistics, AWB -> postprocess
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from .arrays import Array, Gains
from .inference.denoiser import Denoiser
from .inference.state import RecurrentState
from .isp import defects, lut
from .isp.demosaic import demosaic_frame
from .isp.digital_gain import GainSplitter
from .isp.highlights import SaturationTracker
from .isp.linear_image import LinearImage
from .isp.parameters import UNITY, IspParameters
from .isp.raw_sample import RawSample
from .isp.render import Renderer
from .isp.statistics import FrameStatistics, WhiteBalanceSampler
from .isp.white_balance import AutoWhiteBalance, interpolate_ccm
from .options import Options
from .physics import simulation
from .sensor import Sensor

# Describes an sRGB image, which has no black level and needs no corrections.
SRGB_SENSOR = Sensor(name="sRGB", bayer="BGGR", bits=16)


@dataclass(frozen=True)
class InputFrame:
    """A validated mosaic or sRGB image, or the mean of a burst.

    `sensor` and `dtype` are those of the caller's frames. `levels` describes `pixels`: it differs for a mean.
    """

    pixels: Array
    levels: Sensor
    sensor: Sensor
    dtype: np.dtype[np.generic]
    out_of_range_count: int = 0


class FramePipeline:
    """The stages, and the state that they learn from frames of one `shape` and `sensor`."""

    def __init__(self, denoiser: Denoiser, renderer: Renderer, shape: tuple[int, ...], sensor: Sensor) -> None:
        self.shape, self.sensor = shape, sensor
        self._denoiser, self._renderer, self._contract = denoiser, renderer, denoiser.contract
        self._state = RecurrentState(denoiser.contract)
        self._gain_splitter = GainSplitter()
        self._saturation_tracker = SaturationTracker()
        self._white_balance = AutoWhiteBalance()

    def process_frame(self, frame: InputFrame, options: Options, out: Array) -> FrameStatistics:
        """Write `frame` to `out` in the format `options.output`."""
        parameters = options.create_isp_parameters(frame.sensor)
        if frame.pixels.ndim == 3:
            image = self._denoise_srgb(frame.pixels, options)
            self._renderer.render_image(image, parameters, options.output, out)
            return FrameStatistics(image, parameters, None, 0)
        if self._contract.domain == "srgb" or self._contract.white_balanced:
            return self._process_with_balanced_input(frame, parameters, options, out)

        mosaic, sample, parameters = self._preprocess(frame, parameters, options)
        image = self._denoise_raw(mosaic, frame.levels, parameters, options)
        parameters = self._measure_colour(image, sample, parameters, options)
        self._renderer.render_image(image, parameters, options.output, out)
        return FrameStatistics(image, parameters, sample, frame.out_of_range_count)

    def _process_with_balanced_input(
        self, frame: InputFrame, parameters: IspParameters, options: Options, out: Array
    ) -> FrameStatistics:
        """The path for models that take sRGB or white-balanced input. AWB precedes them, on a plain demosaic."""
        mosaic, sample, parameters = self._preprocess(frame, parameters, options)
        demosaiced = demosaic_frame(mosaic, dataclasses.replace(parameters, sensor=frame.levels))
        parameters = self._measure_colour(demosaiced, sample, parameters, options)
        if self._contract.domain == "srgb":
            srgb = self._renderer.render_image(demosaiced, dataclasses.replace(parameters, tone_curve=None))
            image = self._denoise_srgb(srgb, options)
            remaining = IspParameters(SRGB_SENSOR, monochrome=parameters.monochrome, tone_curve=parameters.tone_curve)
        else:
            red, green, blue = np.multiply(parameters.input_gains, parameters.white_balance_gains).tolist()
            remaining = dataclasses.replace(parameters, input_gains=(red, green, blue))
            image = self._denoise_raw(mosaic, frame.levels, remaining, options)
        self._renderer.render_image(image, remaining, options.output, out)
        return FrameStatistics(demosaiced, parameters, sample, frame.out_of_range_count)

    def _preprocess(
        self, frame: InputFrame, parameters: IspParameters, options: Options
    ) -> tuple[Array, RawSample, IspParameters]:
        """Correct the defects, and choose the gain of the input LUT."""
        mosaic = defects.correct_defects(frame.pixels, parameters.defects, frame.levels.effective_white_level)
        sample, gain = RawSample(mosaic, frame.levels), max(parameters.digital_gain, 1.0)
        if options.input_gain is not None:
            gain = min(gain, float(options.input_gain))
        elif self._contract.split_digital_gain and self._contract.domain == "raw" and options.strength > 0:
            gain = self._gain_splitter.update(gain, sample)
        return mosaic, sample, dataclasses.replace(parameters, input_gains=(gain, gain, gain))

    def _denoise_raw(self, mosaic: Array, levels: Sensor, parameters: IspParameters, options: Options) -> LinearImage:
        parameters = dataclasses.replace(parameters, sensor=levels)
        if options.strength == 0:
            self._state.clear()
            return demosaic_frame(mosaic, parameters)
        image = self._denoiser.denoise_raw(mosaic, parameters, self._state, options.align)
        if options.strength == 1:
            return image
        return self._renderer.blend_images(image, demosaic_frame(mosaic, parameters), float(options.strength))

    def _denoise_srgb(self, srgb: Array, options: Options) -> LinearImage:
        image = self._denoiser.denoise_srgb(srgb, self._state)
        if options.strength == 1:
            return image
        noisy = LinearImage(lut.quantize_to_uint16(simulation.linearize(srgb)), srgb.shape[0], srgb.shape[1])
        return self._renderer.blend_images(image, noisy, float(options.strength))

    def _measure_colour(
        self, image: LinearImage, sample: RawSample, parameters: IspParameters, options: Options
    ) -> IspParameters:
        """Return `parameters` with this frame's clipping level, white balance and CCM."""
        saturation, highlight_gain = self._saturation_tracker.update(sample)
        parameters = dataclasses.replace(parameters, saturation=saturation, highlight_gain=highlight_gain)
        gains: Gains | None = UNITY if parameters.monochrome else options.get_fixed_gains(parameters.sensor)
        if gains is None:
            sampler = WhiteBalanceSampler(image, parameters)
            gains = self._white_balance.update(sampler, parameters.sensor, str(options.white_balance))
        return dataclasses.replace(parameters, white_balance_gains=gains, ccm=interpolate_ccm(parameters.sensor, gains))
