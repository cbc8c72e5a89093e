"""Scenes held on the training device as linear sRGB textures, from which clips are rendered."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch

from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.errors import Error
from edgedenoise_runtime.physics import bayer, colour, simulation
from edgedenoise_runtime.sensor import Sensor

from ..sources.manifest import Item
from ..sources.scenes import SceneDataset, crop_frames, normalize_codes
from .synthetic_scenes import SYNTHETIC_GENERATORS

POOL_BYTES = 3 << 29
MAX_TEXTURE_SIZE = 512
SCENES_PER_SYNTHETIC_TEXTURE = 4
# A scene up to this many times the texture's size is covered well enough by one crop.
MAX_COVERED_SCALE = 1.15


def _convert_to_linear_srgb(item: Item, crop: Array, sensor: Sensor) -> Array:
    """The result is not clipped, so unprocessing it gives the camera's colours back."""
    if item.kind == "photo":
        return simulation.linearize(crop)
    # A raw file's own CCM is unknown, so its colours are taken as those of `sensor`.
    camera_rgb, ccm = (bayer.demosaic(crop), sensor.ccm) if item.kind == "mosaic" else (crop, item.ccm)
    balanced = colour.apply_white_balance(normalize_codes(camera_rgb), np.array(item.gains, np.float32))
    return np.asarray(balanced @ np.array(ccm, np.float32).T)


class TexturePool:
    """`textures` is (count, 3, size, size): the synthetic scenes, and then one random crop of each dataset scene.

    `scene_ranges` is (scenes, 2): each scene's first texture, and its frame count. If the dataset does not fit,
    each epoch holds other scenes and other crops. `textures` is updated in place, as a CUDA graph requires.
    """

    def __init__(self, scenes: SceneDataset, sensor: Sensor, crop_size: int, device: torch.device) -> None:
        self.scenes, self._sensor = scenes, sensor
        self.size = max(crop_size + 16, min(3 * crop_size, MAX_TEXTURE_SIZE))
        segments = [scenes.segments.get(item.origin) for item in scenes.items]
        frame_counts = [segment.frame_count if segment else 1 for segment in segments]
        self._capacity = min(sum(frame_counts), max(POOL_BYTES // (6 * self.size**2), *frame_counts))
        self._covers_dataset = self._capacity == sum(frame_counts)
        self.synthetic_count = max(self._capacity // SCENES_PER_SYNTHETIC_TEXTURE, len(SYNTHETIC_GENERATORS))
        shape = self.synthetic_count + self._capacity, 3, self.size, self.size
        self.textures = torch.empty(shape, dtype=torch.float16, device=device, memory_format=torch.channels_last)
        self._load([0])
        self._epoch = 0

    def select_epoch(self, epoch: int, seed: Sequence[int]) -> None:
        if epoch != self._epoch and not self._covers_dataset:
            self._load([*seed, epoch])
            self._epoch = epoch

    def _store_texture(self, index: int, linear_srgb: Array) -> None:
        self.textures[index] = torch.from_numpy(linear_srgb).to(self.textures.device).permute(2, 0, 1)

    def _load(self, seed: Sequence[int]) -> None:
        rng = np.random.default_rng(seed)
        for index, generate_scene in zip(range(self.synthetic_count), itertools.cycle(SYNTHETIC_GENERATORS)):
            self._store_texture(index, generate_scene(self.size, rng))
        scene_ranges, next_index = [], self.synthetic_count
        for item_index in rng.permutation(len(self.scenes.items)):
            item = self.scenes.items[item_index]
            frames = self.scenes.read_frames_or_skip(item)[: 1 if item.noisy else None]
            if next_index + len(frames) > len(self.textures):
                break
            if frames:
                self._covers_dataset &= max(frames[0].shape[:2]) <= MAX_COVERED_SCALE * self.size
                scene_ranges.append((next_index, len(frames)))
                for crop in crop_frames(item, frames, self.size, rng):
                    self._store_texture(next_index, _convert_to_linear_srgb(item, crop, self._sensor))
                    next_index += 1
        if not scene_ranges:
            raise Error(f"{self.scenes.directory} has no readable training scene")
        self.scene_ranges = np.array(scene_ranges)
