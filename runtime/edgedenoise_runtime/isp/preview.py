"""A quick rendering of a raw frame, for a person or a chart detector to look at."""

import numpy as np

from ..arrays import Array
from ..physics import colour
from ..sensor import Sensor
from .demosaic import demosaic_frame
from .parameters import UNITY, IspParameters
from .render import Renderer

MAX_PREVIEW_GAIN = 64
WHITE_PERCENTILE = 99


def render_preview(mosaic: Array, sensor: Sensor) -> Array:
    """Return `mosaic` as (height, width, 3) uint8 sRGB: demosaiced, balanced by gray-world, and brightened."""
    image = demosaic_frame(mosaic, IspParameters(sensor))
    samples = image.sample()
    parameters = IspParameters(
        sensor,
        digital_gain=1 / max(float(np.percentile(samples, WHITE_PERCENTILE)), 1 / MAX_PREVIEW_GAIN),
        white_balance_gains=colour.estimate_gray_world_gains(samples) or UNITY,
        ccm=sensor.ccm,
        monochrome=sensor.monochrome,
    )
    return Renderer().render_image(image, parameters)
