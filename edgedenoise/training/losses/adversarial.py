"""The discriminator, and the sigmoid cross-entropy of thesis §3.4.3.3."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import spectral_norm


class Discriminator(nn.Module):
    """A PatchGAN with spectral normalisation: one logit for each 8x8 patch."""

    def __init__(self, width: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for in_channels, out_channels in ((3, width), (width, 2 * width), (2 * width, 4 * width)):
            layers += [spectral_norm(nn.Conv2d(in_channels, out_channels, 4, 2, 1)), nn.LeakyReLU(0.2)]
        self.layers = nn.Sequential(*layers, spectral_norm(nn.Conv2d(4 * width, 1, 3, padding=1)))

    def compute_bce_loss(self, srgb: Tensor, is_real: Tensor) -> Tensor:
        logits = self.layers(srgb * 2 - 1).float()
        return functional.binary_cross_entropy_with_logits(logits, is_real.expand_as(logits))

    def compute_generator_loss(self, image: Tensor) -> Tensor:
        """Its gradient reaches only the denoiser."""
        self.requires_grad_(False)
        loss = self.compute_bce_loss(image, image.new_ones(1))
        self.requires_grad_(True)
        return loss

    def compute_discriminator_loss(self, image: Tensor, target: Tensor) -> Tensor:
        """Its gradient reaches only the discriminator."""
        is_real = torch.arange(2, device=target.device).repeat_interleave(len(target)).reshape(-1, 1, 1, 1)
        return self.compute_bce_loss(torch.cat([image.detach(), target]), is_real.float())
