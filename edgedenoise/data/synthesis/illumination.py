"""Each scene's illuminant, colour, exposure and lens blur."""

import numpy as np

from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.physics import colour
from edgedenoise_runtime.sensor import Sensor

from .augmentation import Augmentation
from .scene_random import SceneRandom

LUMA_WEIGHTS = (0.25, 0.6, 0.15)


def sample_white_balance_and_ccm(random: SceneRandom, sensor: Sensor, probability: float) -> tuple[Array, Array]:
    """Return gains between and around the profile's presets, and a CCM near the profile's.

    With 1 - `probability`, a scene keeps the profile's default gains and CCM.
    """
    presets, is_varied = (
        np.array([*sensor.white_balance.values(), sensor.default_wb_gains]),
        random.sample_bernoulli(probability, 1),
    )
    first, second = presets[random.sample_index(len(presets), 2)].swapaxes(0, 1)
    # One preset gives no information on other illuminants, so the gains vary more around it.
    sigma = 0.15 if len(sensor.white_balance) > 1 else 0.3
    gains = (first + random.sample_uniform(0, 1, 1) * (second - first)) * np.exp(
        random.sample_normal([sigma, 0, sigma], 3)
    )
    desaturation = (is_varied * random.sample_uniform(-0.3, 0.4, 1))[..., None]
    ccm = np.array(sensor.ccm) + desaturation * (np.eye(3) - np.array(sensor.ccm))
    return np.where(is_varied, gains, sensor.default_wb_gains).clip(1), ccm


def _sample_flat_colour(random: SceneRandom) -> Array:
    """Return linear sRGB. One channel is often weak, because the CCM and gamma then magnify every error."""
    category = random.sample_uniform(0, 1, 1)
    srgb = np.where(category < 0.3, random.sample_uniform(0, 1, 1) ** 1.5, random.sample_uniform(0, 1, 3))
    weak_channel = random.sample_uniform(0.1, 0.4, 1) ** (np.arange(3) == random.sample_index(3, 1))
    srgb = np.where(category > 0.55, srgb**0.6 * weak_channel, srgb)
    # Strong noise biases shadows the most.
    # Some are black, because digital gain after the network magnifies any lift.
    level = random.sample_uniform(0, 1, 1)
    return np.asarray(colour.decode_srgb(srgb * np.where(level < 0.25, 0.25, 1) * (level > 0.1)))


def _sample_exposure(random: SceneRandom, probability: float, times: Array, durations: Array) -> Array:
    """Return each frame's exposure in stops. Some scenes have a step or a drift, as auto exposure makes."""
    underexposure = -random.sample_uniform(0, 1.5) - 4 * (1 - np.sqrt(random.sample_uniform()))
    stops = np.where(random.sample_bernoulli(0.12), random.sample_uniform(0, 2.5), underexposure)
    has_stepped = times > (random.sample_uniform(0, 1) * (durations - 1))[:, None]
    step = random.sample_bernoulli(0.12, 1) * random.sample_normal(0.7, 1) * has_stepped
    drift = random.sample_bernoulli(0.08, 1) * random.sample_normal(0.3, 1) * np.sin(times / 8)
    return np.asarray((stops * random.sample_bernoulli(probability))[:, None] + (step + drift) * (probability > 0))


def sample_illumination(
    random: SceneRandom, sensor: Sensor, augmentation: Augmentation, is_flat: Array, times: Array, durations: Array
) -> dict[str, Array]:
    gains, ccm = sample_white_balance_and_ccm(random, sensor, augmentation.colour_share)
    # Under infrared illumination, and on a sensor with no CFA, the channels are nearly equal before white balance.
    is_monochrome = random.sample_bernoulli(1 if sensor.monochrome else augmentation.monochrome_probability, 1)
    channel_spread = random.sample_normal(0.08, 3) * random.sample_bernoulli(0.5, 1)
    gains = np.where(is_monochrome, np.exp(np.abs(channel_spread)), gains)
    # A strong tint gives colours beyond sRGB, which a sensor sees and an sRGB image cannot hold.
    attenuation = random.sample_uniform(0, 1.8, 3) * random.sample_bernoulli(augmentation.tint_share, 1)
    tint = np.eye(3) * np.exp(attenuation.min(1, keepdims=True) - attenuation)[..., None]
    srgb_to_camera = np.linalg.inv(ccm) / gains[..., None] @ np.where(is_monochrome[..., None], LUMA_WEIGHTS, tint)
    is_very_soft = random.sample_bernoulli(0.2, 1)
    blur_sigma = np.where(is_very_soft, random.sample_uniform(1.4, 2.4, 1), random.sample_uniform(0.45, 1.4, 1))
    # Axial chromatic aberration blurs the channels unequally.
    blur_sigma = blur_sigma * np.exp(random.sample_normal(0.1, 3) * random.sample_bernoulli(0.4, 1))
    return {
        "gains": gains,
        "ccm": ccm,
        "srgb_to_camera": srgb_to_camera,
        "exposure": np.exp2(
            _sample_exposure(random, augmentation.exposure_share, times, durations) * ~is_flat[:, None]
        ),
        "blur_sigma": blur_sigma * random.sample_bernoulli(augmentation.blur_share, 1),
        "flat_colour": _sample_flat_colour(random),
    }
