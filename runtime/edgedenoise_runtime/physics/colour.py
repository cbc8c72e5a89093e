"""The ISP's colour steps and their inverses. Values are in 0..1."""

import numpy as np

from ..arrays import Array, ArrayOrTensor, Gains

# IEC 61966-2-1: the curve is linear below this point.
_KNEE = 0.0031308
MAX_GAIN = 8.0
SATURATED = 0.96
BLACK = 1e-4
# The signed_sqrt curve clips at MIN_SIGNAL, and maps black to code 51 of 255.
MIN_SIGNAL, SIGNED_SQRT_BLACK = -1 / 16, 0.2


def _raise_to_power(values: ArrayOrTensor, exponent: float) -> ArrayOrTensor:
    """`values` must be positive. On a CPU, torch's pow takes several times as long as its log and exp."""
    return (values.log() * exponent).exp() if hasattr(values, "log") else values**exponent


def encode_srgb(linear: ArrayOrTensor) -> ArrayOrTensor:
    power = _raise_to_power(linear.clip(_KNEE, 1), 1 / 2.4)
    return 12.92 * linear.clip(0, _KNEE) + 1.055 * (power - _KNEE ** (1 / 2.4))


def decode_srgb(srgb: ArrayOrTensor) -> ArrayOrTensor:
    knee = 12.92 * _KNEE
    return srgb.clip(0, knee) / 12.92 + ((srgb.clip(knee, 1) + 0.055) / 1.055) ** 2.4 - ((knee + 0.055) / 1.055) ** 2.4


def encode_sqrt(linear: ArrayOrTensor) -> ArrayOrTensor:
    """The output curve. Eight linear bits would posterize the shadows; eight square-root bits do not."""
    return linear.clip(0, 1) ** 0.5


def decode_sqrt(encoded: ArrayOrTensor) -> ArrayOrTensor:
    return encoded.clip(0, 1) ** 2


def encode_signed_sqrt(signal: ArrayOrTensor) -> ArrayOrTensor:
    """Map `signal` from MIN_SIGNAL..1 to 0..1. The curve is odd about black, so noise does not bias dark channels."""
    root = signal.clip(0, 1) ** 0.5 - (-signal).clip(0, -MIN_SIGNAL) ** 0.5
    return SIGNED_SQRT_BLACK + (1 - SIGNED_SQRT_BLACK) * root


def decode_signed_sqrt(encoded: ArrayOrTensor) -> ArrayOrTensor:
    root = (encoded - SIGNED_SQRT_BLACK) / (1 - SIGNED_SQRT_BLACK)
    return root * abs(root)


# The encoder for each `input_curve` of a raw model's contract.
INPUT_CURVES = {"sqrt": encode_sqrt, "signed_sqrt": encode_signed_sqrt}


def apply_white_balance(camera_rgb: ArrayOrTensor, gains: ArrayOrTensor) -> ArrayOrTensor:
    """Clip before the CCM, so that a saturated highlight is white and not pink."""
    return (camera_rgb * gains).clip(0, 1)


def apply_matrix(rgb: ArrayOrTensor, matrix: ArrayOrTensor) -> ArrayOrTensor:
    """`rgb` is (..., 3, height, width), and `matrix` is (..., 3, 3)."""
    # Unlike a matrix product, this fuses with its neighbours under torch.compile.
    return (matrix[..., None, None] * rgb[..., None, :, :, :]).sum(-3)


def render_srgb(camera_rgb: ArrayOrTensor, gains: ArrayOrTensor, ccm: ArrayOrTensor) -> ArrayOrTensor:
    """Camera RGB to encoded sRGB, both (..., 3, height, width). `gains` is (..., 3)."""
    return encode_srgb(apply_matrix(apply_white_balance(camera_rgb, gains[..., None, None]), ccm))


def unprocess(linear_srgb: Array, gains: Array, ccm: Array) -> ArrayOrTensor:
    """Linear sRGB to camera RGB, both (..., 3).

    After Brooks et al., "Unprocessing Images for Learned Raw Denoising" (2019).
    """
    return linear_srgb @ (np.linalg.inv(ccm).T / gains).astype(linear_srgb.dtype)


def estimate_gray_world_gains(camera_rgb: Array) -> Gains | None:
    """Gains that make the mean of (..., 3) gray. None for a frame too dark or too bright to tell.

    The smallest gain is 1, because a channel scaled down would tint saturated highlights.
    """
    red, green, blue = camera_rgb.reshape(-1, 3).T
    usable = (np.maximum(np.maximum(red, green), blue) < SATURATED).astype(np.float32)
    count = float(usable.sum())
    if count < max(1, usable.size / 200):
        return None
    means = usable @ camera_rgb.reshape(-1, 3) / count
    if means.max() < BLACK:
        return None
    gains = means.max() / means.clip(means.max() / MAX_GAIN)
    return float(gains[0]), float(gains[1]), float(gains[2])
