"""From linear sRGB to noisy raw frames.

`sample_sensor` draws each scene's sensor on the host, and the other functions apply it on the training device.
"""

import numpy as np
import torch
from torch import Tensor

from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.isp.digital_gain import BLACK_FLOOR_LSB
from edgedenoise_runtime.physics import bayer, colour
from edgedenoise_runtime.physics.noise import Noise

from .augmentation import Augmentation
from .scene_random import SceneRandom

FIXED_PATTERN_COUNT = 32
# Fractions of full scale.
MAX_READ_SIGMA, MAX_QUANTIZATION_STEP = 0.5, 0.07
DEAD_PIXEL_FRACTION = 0.25
# Colour bias and block artefacts are measured at each position of a block of this size.
PATTERN_PERIOD = 4


def create_fixed_patterns(crop_size: int) -> Tensor:
    """Return (FIXED_PATTERN_COUNT, 2, size, size): normal samples for fixed-pattern noise, and uniform for defects."""
    generator, shape = torch.Generator().manual_seed(0), (FIXED_PATTERN_COUNT, crop_size, crop_size)
    return torch.stack([torch.randn(shape, generator=generator), torch.rand(shape, generator=generator)], 1)


def sample_sensor(random: SceneRandom, noise: Noise, augmentation: Augmentation, is_flat: Array) -> dict[str, Array]:
    def sample_defect(low: float, high: float, on_flat_fields: bool = False) -> Array:
        """A flat field gets no defect that would move its mean, because no network could undo that."""
        is_present = random.sample_bernoulli(augmentation.defect_share) & (on_flat_fields | ~is_flat)
        return np.asarray(is_present * random.sample_uniform(low, high))

    # Strong noise is harder to remove, so high gains are more frequent. Flat fields favour both ends: block artefacts
    # are worst at the lowest gain, and colour bias at the highest.
    position = random.sample_uniform(0.45 * random.sample_bernoulli(augmentation.noisy_share), 1)
    position = np.where(is_flat, np.sin(random.sample_uniform(0, np.pi / 2)) ** 2, position)
    gains_db = np.interp(position, (0, 1), augmentation.gain_db)
    electron, read_sigma = np.array([noise.compute_terms(*noise.split_gain(gain_db)) for gain_db in gains_db]).T
    has_other_read_noise = random.sample_bernoulli(augmentation.defect_share * np.where(is_flat, 2, 1))
    other_read_sigma = electron * random.sample_log_uniform(*augmentation.read_noise_electrons)
    # Real frames have another read noise and a quantization step together, which independent draws seldom give.
    is_other_sensor = random.sample_bernoulli(augmentation.other_sensor_probability)
    read_sigma = np.where(has_other_read_noise | is_other_sensor, other_read_sigma.clip(0, MAX_READ_SIGMA), read_sigma)
    # Digital gain magnifies the quantization step along with the read noise.
    step_in_sigmas = random.sample_log_uniform(0.4, np.where(is_flat, 2.5, 5))
    step_from_bits = 1 / (2 ** np.array([8, 10, 10, 12])[random.sample_index(4)] - 1)
    has_digital_gain = random.sample_bernoulli(0.6) | is_flat
    step = np.where(has_digital_gain, (read_sigma * step_in_sigmas).clip(1e-6, MAX_QUANTIZATION_STEP), step_from_bits)
    step = np.where(random.sample_bernoulli(augmentation.defect_share) | is_other_sensor, step, 1 / 65535)
    pedestal = np.where(random.sample_bernoulli(0.15), random.sample_uniform(), 1) * -colour.MIN_SIGNAL
    pedestal *= random.sample_bernoulli(augmentation.pedestal_probability)
    # The runtime's floor is near 0 if the samples were scaled to more bits, so the network must expect both cases.
    has_black_floor = has_digital_gain & (pedestal > 0) & random.sample_bernoulli(0.6)
    log_defect_rate = sample_defect(-3.9, -2.8)
    return {
        "electron": electron,
        "read_sigma": read_sigma,
        "prnu": np.full_like(electron, noise.prnu),
        "tail_weight": sample_defect(0.1, 0.45, on_flat_fields=True),
        "green_imbalance": sample_defect(-0.015, 0.015, on_flat_fields=True),
        # These four are in read sigmas.
        "row_noise": sample_defect(0, 0.45),
        "column_noise": sample_defect(-0.1, 0.15).clip(0),
        "fixed_pattern_noise": sample_defect(0, 0.3),
        "black_level_error": sample_defect(-0.04, 0.04),
        "defect_rate": np.where(log_defect_rate < 0, 10**log_defect_rate, 0),
        "pattern_index": random.sample_index(FIXED_PATTERN_COUNT),
        "quantization_step": step,
        "black_floor": has_black_floor * BLACK_FLOOR_LSB * step,
        "min_signal": -pedestal,
    }


def compute_pattern_means(values: Tensor, margin: int = 0) -> Tensor:
    """Average (..., height, width) at each position of a block, to (..., PATTERN_PERIOD, PATTERN_PERIOD).

    `margin` pixels on each side, a multiple of PATTERN_PERIOD, are excluded, and so are incomplete blocks.
    """
    height, width = (length // PATTERN_PERIOD * PATTERN_PERIOD - margin for length in values.shape[-2:])
    values = values[..., margin:height, margin:width]
    return values.unflatten(-2, (-1, PATTERN_PERIOD)).mean(-3).unflatten(-1, (-1, PATTERN_PERIOD)).mean(-2)


def get_flat_field_margin(crop_size: int) -> int:
    """Return the border width that a flat field's statistics exclude, because the network's padding affects it."""
    return crop_size // 8 // PATTERN_PERIOD * PATTERN_PERIOD


def _normalize_noise(noise: Tensor, variance: Tensor) -> Tensor:
    """Give the interior of `noise` exactly zero mean and `variance` at each position of a block."""
    size = noise.shape[-1]
    phases = torch.arange(size, device=noise.device) % PATTERN_PERIOD
    mean, power = (compute_pattern_means(values, get_flat_field_margin(size)) for values in (noise, noise.square()))
    inverse_sigma = (power - mean.square()).clamp_min(1e-16).rsqrt()
    return (noise - mean[..., phases[:, None], phases]) * inverse_sigma[..., phases[:, None], phases] * variance.sqrt()


def mosaic_planes(rgb: Tensor) -> Tensor:
    """Return the BGGR samples of (..., 3, height, width), as (..., 1, height, width)."""
    mosaic: Tensor = bayer.mosaic(rgb.movedim(-3, -1))
    return mosaic.unsqueeze(-3)


def expose_frames(parameters: dict[str, Tensor], linear_srgb: Tensor) -> tuple[Tensor, Tensor]:
    """Return the camera RGB of (frames, scenes, 3, size, size), clipped at white; and its unclipped BGGR mosaic."""
    exposure = parameters["exposure"].T[..., None, None, None]
    camera_rgb = (colour.apply_matrix(linear_srgb, parameters["srgb_to_camera"]) * exposure).clamp_min(0)
    is_odd = torch.arange(linear_srgb.shape[-1], device=linear_srgb.device) % 2
    green_gain = 1 + parameters["green_imbalance"][:, None, None] * (is_odd[:, None] - is_odd)
    return camera_rgb.clamp_max(1), mosaic_planes(camera_rgb).squeeze(2) * green_gain


def sample_shot_noise(parameters: dict[str, Tensor], mosaic: Tensor, gaussian: bool) -> Tensor:
    electron = parameters["electron"][:, None, None]
    if gaussian:
        return torch.randn_like(mosaic) * (mosaic * electron).sqrt()
    return torch.poisson(mosaic / electron) * electron - mosaic


def read_out_frames(
    parameters: dict[str, Tensor], mosaic: Tensor, shot_noise: Tensor, patterns: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the noisy frames, with black at 0 and white at 1, and the mask of defective pixels.

    `mosaic` and `shot_noise` are (frames, scenes, size, size). `patterns` is from `create_fixed_patterns`.
    """

    def get_parameter(name: str) -> Tensor:
        return parameters[name][:, None, None]

    size, read_sigma, tail_weight = mosaic.shape[-1], get_parameter("read_sigma"), get_parameter("tail_weight")
    normal_pattern, defect_rank = patterns[parameters["pattern_index"].long(), :, :size, :size].unbind(1)
    # A log-normal scale mixture with unit variance has heavier tails than a Gaussian.
    read_noise = torch.randn_like(mosaic) * (tail_weight * (torch.randn_like(mosaic) - tail_weight)).exp()
    prnu_sigma = get_parameter("prnu") * mosaic
    noise = shot_noise + read_sigma * read_noise + prnu_sigma * normal_pattern.flip(1)
    variance = get_parameter("electron") * mosaic + read_sigma.square() + prnu_sigma.square()
    noise = torch.where(get_parameter("is_flat") > 0, _normalize_noise(noise, variance), noise)
    fixed_offset = (
        get_parameter("fixed_pattern_noise") * normal_pattern
        + get_parameter("column_noise") * normal_pattern[:, :1]
        + get_parameter("black_level_error")
    )
    row_offset = get_parameter("row_noise") * torch.randn_like(mosaic[..., :1])
    signal = mosaic + noise + read_sigma * (fixed_offset + row_offset)

    # A defect's rank, uniform in 0..1, decides whether it is dead or how hot it is.
    defect_rank = defect_rank / get_parameter("defect_rate").clamp_min(1e-12) + (get_parameter("defect_rate") == 0)
    is_defective = defect_rank < 1
    excess = torch.where(defect_rank < DEAD_PIXEL_FRACTION, -2, 10 ** (3.5 * defect_rank.clamp_max(1) - 2.8))
    signal = torch.where(is_defective, signal + excess, signal)
    step = get_parameter("quantization_step")
    levels = (signal / step).round()
    signal = torch.where(levels == 0, get_parameter("black_floor"), levels * step)
    return torch.maximum(signal, get_parameter("min_signal")).clamp_max(1), is_defective.float()
