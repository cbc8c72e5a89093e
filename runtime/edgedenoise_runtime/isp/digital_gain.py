"""Splitting the digital gain before and after the network.

Gain before the network keeps the precision of dark frames in its 8-bit input and output. But it also amplifies the
noise and the quantization step, and beyond the trained range the network shifts colours.
"""

from ..contract import Contract
from .raw_sample import RawSample

# Both are fractions of full scale at the network's input.
MAX_SHADOW_SIGMA = 0.035
MAX_QUANTIZATION_STEP = 0.035
# A stream's limit changes only by more than this factor, so that the estimate's own noise does not modulate it.
HYSTERESIS = 1.25
# The sample value at the black level stands for -0.5 to 0.5 LSB, whose mean clipped square root is that of 1/18 LSB.
BLACK_FLOOR_LSB = 1 / 18


def get_black_floor(contract: Contract) -> float:
    """Return the signal, in LSB, that digital gain gives to samples at the black level.

    Both curves are so steep there that 0 would darken weak channels once the gain magnifies the quantization step.
    That holds for `signed_sqrt` too, because a network's first layer may clip it at black.
    """
    return BLACK_FLOOR_LSB if contract.split_digital_gain else 0.0


class GainSplitter:
    """Chooses the gain before the network for the frames of one stream."""

    def __init__(self) -> None:
        self._limit = 0.0

    def update(self, digital_gain: float, sample: RawSample) -> float:
        """Return the gain for the input LUT: at least 1, and otherwise at most `digital_gain`."""
        if digital_gain <= 1:
            return 1.0
        limit = MAX_QUANTIZATION_STEP * sample.full_scale
        if sigma := sample.estimate_shadow_noise_sigma():
            limit = min(limit, MAX_SHADOW_SIGMA / sigma)
        if not limit / HYSTERESIS <= self._limit <= limit * HYSTERESIS:
            self._limit = limit
        return max(1.0, min(digital_gain, self._limit))
