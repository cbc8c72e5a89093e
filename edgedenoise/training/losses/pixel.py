"""Losses between images of shape (batch, 3, height, width), in 0..1."""

import torch
from torch import Tensor
from torch.nn import functional

from edgedenoise.data.synthesis.sensor_noise import compute_pattern_means, mosaic_planes

# About the error of 8-bit input and output. Without a floor, a flat crop would dominate the gradient.
MSE_FLOOR = 3e-5
# Keeps the floor of the linear MSE above 0 in a black crop.
MIN_BAYER_SIGNAL = 1e-3


def _compute_mse(error: Tensor) -> Tensor:
    return error.square().mean((1, 2, 3))


class PixelLosses:
    """The losses that compare `image` with `target` pixel by pixel, and the sums that they share.

    `scene_weights`, (batch,), scales each scene's part of the log MSE, the response MSE and the mean error.
    """

    def __init__(self, image: Tensor, target: Tensor, scene_weights: Tensor | float = 1.0) -> None:
        self.image, self.error, self._scene_weights = image, image - target, scene_weights
        self.squared_error = self.error.square().mean(1)
        self.mse = self.squared_error.mean((1, 2)) + MSE_FLOOR

    def compute_log_mse(self) -> Tensor:
        """Negative PSNR up to a scale, so that every noise level has the same weight."""
        return (self._scene_weights * self.mse.log()).mean()

    def compute_response_mse(self, teacher_srgb: Tensor) -> Tensor:
        """The gradient of log MSE towards the teacher's output, which lacks the detail that no network can recover."""
        return (self._scene_weights * _compute_mse(self.image - teacher_srgb) / self.mse.detach()).mean()

    def compute_mean_error(self) -> Tensor:
        """A colour bias or block artefact over a whole crop, which PSNR barely reflects, relative to the crop's MSE."""
        return (self._scene_weights * _compute_mse(compute_pattern_means(self.error)) / self.mse.detach()).mean()

    def compute_defective_pixel_loss(self, defect_mask: Tensor) -> Tensor:
        """The log MSE where `defect_mask`, (batch, height, width), is 1. Those pixels barely affect a crop's MSE."""
        defect_mse = (self.squared_error * defect_mask).sum((1, 2)) / defect_mask.sum((1, 2)).clamp_min(1)
        return (defect_mse / self.mse.detach()).log1p().mean()

    def compute_gradient_loss(self) -> Tensor:
        """Thunder's equation 8."""
        return self.error.diff(dim=3).abs().mean() + self.error.diff(dim=2).abs().mean()


def _compute_unclipped_error(pixels: Tensor, target: Tensor) -> Tensor:
    """Overshooting a black or white `target` is no error, because the ISP clips it."""
    error = pixels - target
    return error * ~(((target >= 1) & (error > 0)) | ((target <= 0) & (error < 0)))


def compute_pre_isp_log_mse(pixels: Tensor, target: Tensor) -> Tensor:
    """Log MSE before the ISP, whose clipping passes no gradient."""
    return (_compute_mse(_compute_unclipped_error(pixels, target)) + MSE_FLOOR).log().mean()


def compute_bayer_log_mse(pixels: Tensor, target: Tensor, scene_weights: Tensor | float = 1.0) -> Tensor:
    """Log MSE of the linear BGGR samples, which a raw-output model delivers. Both images hold square roots."""
    roots, target_roots = mosaic_planes(pixels), mosaic_planes(target)
    error = _compute_unclipped_error(roots * roots.abs(), target_roots.square())
    # The variance of the output's rounding is proportional to the linear signal.
    floor = MSE_FLOOR * (_compute_mse(target_roots) + MIN_BAYER_SIGNAL)
    return (scene_weights * (_compute_mse(error) + floor).log()).mean()


def compute_thumbnail_loss(thumbnail: Tensor, target: Tensor) -> Tensor:
    """Thunder's equation 6, as a mean square."""
    return functional.mse_loss(thumbnail, functional.avg_pool2d(target, 4, ceil_mode=True))


def compute_ssim(image: Tensor, target: Tensor) -> Tensor:
    """Mean SSIM with the 11-tap Gaussian window of Wang et al. (2004)."""
    # Imported here because torchmetrics takes seconds to load, and few recipes use SSIM.
    from torchmetrics.functional.image import structural_similarity_index_measure

    ssim = structural_similarity_index_measure(image, target, data_range=1.0)
    assert isinstance(ssim, torch.Tensor)
    return ssim
