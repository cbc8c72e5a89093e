"""The loss on flat fields: frames of one colour, which separate a network's bias and block artefact from its noise.

Ordinary crops train these badly: few are flat, fewer have the colours that fail, and noise masks errors below one code
value. The synthesizer normalizes a flat field's noise to exactly the mean and variance of the noise model.
"""

from torch import Tensor

from edgedenoise.data.synthesis.sensor_noise import compute_pattern_means, get_flat_field_margin

# A flat field's scene weight in `PixelLosses`. Its MSE is so low that, at a weight of 1, flat fields cause half of
# the gradient's variance.
FLAT_FIELD_SCENE_WEIGHT = 0.25
# In 8-bit code values. Errors below the knee are penalized quadratically, and larger ones linearly.
BIAS_KNEE, ARTEFACT_KNEE = 2.0, 0.5
ARTEFACT_WEIGHT = 4
# A bias beyond this many code values is penalized logarithmically. Under the strongest noise it cannot be removed,
# and its gradient would mask that of the other flat fields.
BIAS_OUTLIER_SCALE = 8.0


def _compute_charbonnier(squared_error: Tensor, knee: float) -> Tensor:
    return (squared_error + knee**2).sqrt() - knee


def compute_flat_field_loss(error: Tensor, is_flat: Tensor, flat_probability: float) -> Tensor:
    """Return the expected colour bias plus block artefact of a flat field, in 8-bit code values.

    `error` is (batch, 3, size, size) in encoded sRGB. Zero-mean noise in it has no cost. `flat_probability` is the
    expected value of `is_flat`.
    """
    means = compute_pattern_means(error, get_flat_field_margin(error.shape[-1])).flatten(2) * 255
    bias, artefact = means.mean(2).square().sum(1), means.var(2, correction=0).sum(1)
    bias_losses = BIAS_OUTLIER_SCALE * (_compute_charbonnier(bias, BIAS_KNEE) / BIAS_OUTLIER_SCALE).log1p()
    losses = bias_losses + ARTEFACT_WEIGHT * _compute_charbonnier(artefact, ARTEFACT_KNEE)
    return (losses * is_flat).mean() / flat_probability
