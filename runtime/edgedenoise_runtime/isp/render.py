"""Postprocessing: the fused LUT path from a `LinearImage` to each output format, in strips, on several threads."""

import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np

from ..arrays import Array
from . import lens_shading, lut, output_formats, reference, tone_curve
from .linear_image import LinearImage
from .parameters import IspParameters

# Small enough to stay in a core's cache, and large enough to amortize the interpreter's overhead.
# From 2**18 values up, OpenCV would also start threads of its own.
STRIP_PIXELS = 85_000
# Fourteen linear bits are within 0.1 of an 8-bit sRGB code value, and their LUT fits the L1 cache.
WHITE_FOR_8_BITS = 16383
# Above this gain, rounding a channel's clipping limit to an integer would tint highlights.
MAX_FUSED_GAIN = 16

StripFunction = Callable[[int, int], None]


def _create_colour_correction(image: LinearImage, parameters: IspParameters, white: int) -> Callable[[int, int], Array]:
    """Return a function from a range of rows to their linear sRGB as uint16, with full scale at `white`.

    White balance, the highlight clip and the CCM become a limit for each channel and one matrix, which saves a pass.
    """
    gains, gain_map, unit_gain, common_gain = parameters.compute_channel_gains(), None, 1.0, 1.0
    if parameters.lens_shading:
        gain_map, unit_gain = lens_shading.build_gain_map(parameters.lens_shading, image.height, image.width)
    if gain_map is not None or gains.max() > MAX_FUSED_GAIN:
        # The remaining gains are at least 1, so values that saturate in the multiplication would clip anyway.
        common_gain = float(gains.min())
    gains = gains / common_gain
    limits = np.minimum(np.ceil(image.white / gains), lut.UINT16_MAX).astype(np.uint16)
    limit_row = np.tile(limits, (image.width, 1))
    matrix = parameters.compute_colour_matrix() * gains * (white / image.white)

    def correct_rows(start: int, stop: int) -> Array:
        rgb = image.decode_rows(start, stop)
        if gain_map is not None:
            cv2.multiply(rgb, gain_map[start:stop], rgb, unit_gain * common_gain)
        elif common_gain != 1:
            cv2.addWeighted(rgb, common_gain, rgb, 0, 0, rgb)
        linear_srgb = cv2.transform(np.minimum(rgb, limit_row, out=rgb), matrix)
        return cv2.extractChannel(linear_srgb, 0) if parameters.monochrome else linear_srgb

    return correct_rows


def _create_colour_writer(image: LinearImage, parameters: IspParameters, output: str, out: Array) -> StripFunction:
    # A tone curve may be much steeper than sRGB's, so it needs all 16 bits.
    white = WHITE_FOR_8_BITS if out.dtype == np.uint8 and parameters.tone_curve is None else lut.UINT16_MAX
    correct_rows = _create_colour_correction(image, parameters, white)
    gamma_lut = tone_curve.build_gamma_lut(np.uint16 if output == "srgb16" else np.uint8, white, parameters.tone_curve)

    def write_rows(start: int, stop: int) -> None:
        linear_srgb = correct_rows(start, stop)
        if output == "linear":
            np.divide(np.atleast_3d(linear_srgb), np.float32(white), out=out[start:stop])
        elif output == "nv12":
            srgb = lut.apply_lut(linear_srgb.reshape(stop - start, -1), gamma_lut).reshape(linear_srgb.shape)
            output_formats.write_nv12_rows(srgb, start, out)
        elif parameters.monochrome:
            cv2.cvtColor(lut.apply_lut(linear_srgb, gamma_lut), cv2.COLOR_GRAY2RGB, out[start:stop])
        else:
            # OpenCV's lookup is faster for one channel than for three.
            lut.apply_lut(linear_srgb.reshape(stop - start, -1), gamma_lut, out[start:stop].reshape(stop - start, -1))

    return write_rows


def _create_raw_writer(image: LinearImage, parameters: IspParameters, out: Array) -> StripFunction:
    sensor = parameters.sensor
    shift = parameters.compute_raw_shift() if out.itemsize == 2 else 0
    signal = image.decode_codes(np.arange(256**image.cells.itemsize, dtype=image.cells.dtype)[None])[0] / image.white
    is_uniform = len(set(sensor.black_levels)) == len(set(parameters.input_gains)) == 1
    luts = [
        np.rint(reference.compute_raw_levels(signal, position, parameters)).astype(out.dtype) << shift
        for position in range(1 if is_uniform else 4)
    ]

    def write_rows(start: int, stop: int) -> None:
        lut.apply_cfa_luts(image.extract_mosaic_codes(start, stop), luts, out[start:stop])

    return write_rows


class Renderer:
    """Runs postprocessing on `thread_count` threads, the caller's included. Threads may share it."""

    def __init__(self, thread_count: int = 1) -> None:
        self._worker_count = thread_count - 1
        self._pool = ThreadPoolExecutor(max(self._worker_count, 1), "edgedenoise")

    def _run_in_strips(self, image: LinearImage, process_rows: StripFunction) -> None:
        strip_height = max(4, STRIP_PIXELS // image.width // 4 * 4)
        starts = itertools.count(0, strip_height)

        def process_strips() -> None:
            while (start := next(starts)) < image.height:
                process_rows(start, min(start + strip_height, image.height))

        worker_count = min(self._worker_count, (image.height - 1) // strip_height)
        workers = [self._pool.submit(process_strips) for _ in range(worker_count)]
        process_strips()
        for worker in workers:
            if not worker.cancel():
                worker.result()

    def render_image(
        self, image: LinearImage, parameters: IspParameters, output: str = "srgb8", out: Array | None = None
    ) -> Array:
        """Convert `image` to the format `output`. `out` is from `allocate_output`; by default it is allocated."""
        if out is None:
            out = output_formats.allocate_output(output, image.height, image.width, np.dtype(np.uint16), None)
        if output == "raw":
            self._run_in_strips(image, _create_raw_writer(image, parameters, out))
        else:
            self._run_in_strips(image, _create_colour_writer(image, parameters, output, out))
        return out

    def blend_images(self, denoised: LinearImage, noisy: LinearImage, strength: float) -> LinearImage:
        """Blend in linear light, with the weight `strength` on `denoised`. This overwrites `noisy`, which is uint16."""
        region = noisy.cells[noisy.top : noisy.top + noisy.height, noisy.left : noisy.left + noisy.width]
        weight = strength * noisy.white / denoised.white

        def blend_rows(start: int, stop: int) -> None:
            rows = region[start:stop]
            cv2.addWeighted(denoised.decode_rows(start, stop), weight, rows, 1 - strength, 0, rows)

        self._run_in_strips(noisy, blend_rows)
        return noisy
