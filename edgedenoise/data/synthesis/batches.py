"""The `Batch` that losses consume, and batches made from single dataset items."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.contract import Domain
from edgedenoise_runtime.errors import Error
from edgedenoise_runtime.isp.lut import quantize_to_uint16
from edgedenoise_runtime.physics import bayer, colour, simulation
from edgedenoise_runtime.sensor import Sensor

from ..sources.manifest import Item
from ..sources.scenes import SceneDataset, normalize_codes


class Batch(NamedTuple):
    """One frame of each scene. A clip is a list of batches."""

    noisy: Tensor  # (scenes, 1, height, width) BGGR with black at 0, or (scenes, 3, height, width) encoded sRGB
    camera_rgb: Tensor  # (scenes, 3, height, width), the ground truth
    gains: Tensor  # (scenes, 3)
    ccm: Tensor  # (scenes, 3, 3)
    defect_mask: Tensor  # (scenes, height, width), 1 at hot and dead pixels
    is_flat: Tensor  # (scenes,), 1 for a flat field
    is_first: Tensor  # (scenes,), 1 for a scene's first frame, after a reset or a cut
    is_reset: Tensor  # (scenes,), 1 if the recurrent state is cleared before this frame
    teacher_srgb: Tensor  # (scenes, 3, height, width) if the teacher's output was cached, and otherwise (scenes, 0)

    def to(self, device: torch.device) -> "Batch":
        return Batch(*(tensor.to(device) for tensor in self))

    def select_scenes(self, index: slice | Tensor) -> "Batch":
        return Batch(*(tensor[index] for tensor in self))


def concatenate_batches(batches: Sequence[Batch]) -> Batch:
    return Batch(*map(torch.cat, zip(*batches, strict=True)))


def _create_still_batch(noisy: Array, camera_rgb: Array, gains: Array, ccm: Array) -> Batch:
    """`noisy` is (height, width, channels), and `camera_rgb` is (height, width, 3)."""
    images = [image.transpose(2, 0, 1) for image in (noisy, camera_rgb.clip(0, 1))]
    fields = *images, gains, ccm, np.zeros(noisy.shape[:2]), 0, 1, 1, []
    return Batch(*(torch.from_numpy(np.array([field], np.float32, order="C")) for field in fields))


def convert_to_domain(batch: Batch, domain: Domain) -> Batch:
    """For an sRGB model, demosaic and render the noisy raw frames as the runtime does."""
    if domain == "raw":
        return batch
    mosaics = quantize_to_uint16(batch.noisy[:, 0].cpu().numpy())
    camera_rgb = torch.from_numpy(normalize_codes(np.stack([bayer.demosaic(mosaic) for mosaic in mosaics])))
    planes = camera_rgb.to(batch.gains.device).permute(0, 3, 1, 2)
    return batch._replace(noisy=colour.render_srgb(planes, batch.gains, batch.ccm))


def _convert_to_camera_rgb(item: Item, clean: Array, gains: Array, ccm: Array) -> tuple[Array, Array, Array]:
    """Return the ground truth with its gains and CCM. `gains` and `ccm` apply only to an sRGB item."""
    if item.kind == "photo":
        return np.asarray(colour.unprocess(simulation.linearize(clean), gains, ccm), np.float32), gains, ccm
    camera_rgb = bayer.demosaic(clean) if item.kind == "mosaic" else clean
    return normalize_codes(camera_rgb), np.array(item.gains), np.array(item.ccm)


def create_real_pair_batch(item: Item, clean: Array, noisy: Array, domain: Domain) -> Batch:
    target = _convert_to_camera_rgb(item, clean, np.ones(3), np.eye(3))
    if item.kind == "mosaic":
        return convert_to_domain(_create_still_batch(normalize_codes(noisy)[..., None], *target), domain)
    if domain == "raw":
        raise Error(f"{item.origin} is a pair of sRGB images, which can only train an sRGB model such as thunder")
    return _create_still_batch(normalize_codes(noisy), *target)


def create_validation_batch(
    scenes: SceneDataset, index: int, sensor: Sensor, domain: Domain, crop_size: int, condition: tuple[str, int]
) -> Batch:
    """Return the centre of scene `index` at a (scene, gain) test condition, with the profile's colours and noise."""
    item = scenes.items[index]
    crops = scenes.crop(item, crop_size, None)
    if item.noisy:
        return create_real_pair_batch(item, crops[0], crops[1], domain)
    camera_rgb, gains, ccm = _convert_to_camera_rgb(
        item, crops[0], np.array(sensor.default_wb_gains), np.array(sensor.ccm)
    )
    camera_rgb = simulation.dim_scene(camera_rgb) if condition[0] == "dim" else camera_rgb
    noise = simulation.get_noise_model(sensor)
    frame = noise.add_noise(bayer.mosaic(camera_rgb), condition[1], np.random.default_rng(index))
    min_signal = float(sensor.normalize(np.zeros(1), 0)[0])
    return convert_to_domain(_create_still_batch(frame.clip(min_signal, 1)[..., None], camera_rgb, gains, ccm), domain)
