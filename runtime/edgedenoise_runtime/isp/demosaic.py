"""Demosaicing without the network, for `strength` below 1, previews and sRGB models."""

from ..arrays import Array
from ..physics import bayer
from .input_lut import build_input_luts
from .linear_image import LinearImage
from .padding import extract_padded_region
from .parameters import IspParameters


def demosaic_frame(mosaic: Array, parameters: IspParameters) -> LinearImage:
    """Return the edge-aware interpolation of `mosaic`, with `parameters.input_gains` applied."""
    (height, width), (top, left) = mosaic.shape, bayer.get_blue_offset(parameters.sensor.bayer)
    padded_size = height + top + (height + top) % 2, width + left + (width + left) % 2
    bggr = extract_padded_region(mosaic, -top, -left, *padded_size, build_input_luts(parameters, mosaic.dtype, None))
    camera_rgb = bggr[..., None].repeat(3, 2) if parameters.sensor.monochrome else bayer.demosaic(bggr)
    return LinearImage(camera_rgb, height, width, top=top, left=left)
