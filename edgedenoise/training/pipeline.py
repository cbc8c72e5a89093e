"""The differentiable counterpart of the runtime's frame path: input curve, network and ISP."""

from dataclasses import dataclass

import torch
from torch import Tensor

from edgedenoise.data.synthesis.batches import Batch
from edgedenoise.data.synthesis.sensor_noise import mosaic_planes
from edgedenoise.models import Network
from edgedenoise_export.network_output import NetworkOutput, State
from edgedenoise_export.quantization.fake_quantization import MAX_CODE, round_ste
from edgedenoise_runtime.inference.tiling import round_up
from edgedenoise_runtime.physics import bayer, colour


def pad_to_multiple(frames: Tensor, multiple: int) -> Tensor:
    """Extend (batch, channels, height, width). Reflecting about the last pixel keeps the Bayer phase."""
    for axis in (2, 3):
        length = frames.shape[axis]
        if length % multiple:
            index = torch.arange(round_up(length, multiple), device=frames.device) % (2 * length - 2)
            frames = frames.index_select(axis, torch.minimum(index, 2 * length - 2 - index))
    return frames


def render_target(batch: Batch) -> Tensor:
    """Return the ground truth as encoded sRGB."""
    target: Tensor = colour.render_srgb(batch.camera_rgb, batch.gains, batch.ccm)
    return target


@dataclass(frozen=True)
class Pipeline:
    """With `quantize`, the input and output have 8 bits; run it within `hook_activations` for the other activations.

    `white_balanced` applies the gains before the network. `dtype` is the network's autocast type.
    """

    network: Network
    white_balanced: bool = False
    quantize: bool = False
    dtype: torch.dtype = torch.float32

    @property
    def is_raw(self) -> bool:
        return self.network.geometry.domain == "raw"

    def autocast(self, device: torch.device) -> torch.autocast:
        # Cached casts would outlive a CUDA graph's capture.
        is_enabled = self.dtype != torch.float32
        return torch.autocast(device.type, self.dtype if is_enabled else None, is_enabled, cache_enabled=False)

    def preprocess(self, batch: Batch) -> Tensor:
        """Return the network's input cells."""
        geometry, frames = self.network.geometry, batch.noisy
        if self.is_raw:
            if self.white_balanced:
                frames = mosaic_planes(frames * batch.gains[..., None, None])
            frames = colour.INPUT_CURVES[self.network.input_curve](frames)
        frames = (frames * MAX_CODE).round() / MAX_CODE if self.quantize else frames
        pixels = pad_to_multiple(frames, geometry.multiple).permute(0, 2, 3, 1)
        cells: Tensor = bayer.space_to_depth(pixels, geometry.input_cell)
        return cells.permute(0, 3, 1, 2)

    def infer(self, batch: Batch, state: State | None = None) -> NetworkOutput:
        cells = self.preprocess(batch)
        with self.autocast(cells.device):
            output: NetworkOutput = self.network(cells, state)
        return output

    def to_pixels(self, cells: Tensor, batch: Batch) -> Tensor:
        """Rearrange the network's output to (batch, 3, height, width), before the ISP and without clipping."""
        cells = round_ste(cells.float() * MAX_CODE) / MAX_CODE if self.quantize else cells.float()
        height, width = batch.noisy.shape[2:]
        pixels: Tensor = bayer.depth_to_space(cells.permute(0, 2, 3, 1), self.network.geometry.output_cell)
        return pixels.permute(0, 3, 1, 2)[..., :height, :width].contiguous()

    def postprocess(self, pixels: Tensor, batch: Batch) -> Tensor:
        """Convert the result of `to_pixels` to encoded sRGB."""
        if not self.is_raw:
            return pixels
        gains = torch.ones_like(batch.gains) if self.white_balanced else batch.gains
        srgb: Tensor = colour.render_srgb(colour.decode_sqrt(pixels), gains, batch.ccm)
        return srgb

    def denoise(self, batch: Batch, state: State | None = None) -> tuple[Tensor, NetworkOutput]:
        """Return the denoised frames as encoded sRGB, and the network's output."""
        output = self.infer(batch, state)
        return self.postprocess(self.to_pixels(output.image, batch), batch), output

    def compute_network_target(self, batch: Batch) -> Tensor:
        """Return the ideal result of `to_pixels`."""
        if not self.is_raw:
            return render_target(batch)
        camera_rgb = batch.camera_rgb * batch.gains[..., None, None] if self.white_balanced else batch.camera_rgb
        target: Tensor = colour.encode_sqrt(camera_rgb)
        return target

    def crop_features(self, features: list[Tensor], crop_size: int) -> list[Tensor]:
        """Remove the padding from feature maps, because it differs between networks."""
        padded_size = round_up(crop_size, self.network.geometry.multiple)
        sizes = [-(-feature.shape[2] * crop_size // padded_size) for feature in features]
        return [feature[..., :size, :size] for feature, size in zip(features, sizes, strict=True)]
