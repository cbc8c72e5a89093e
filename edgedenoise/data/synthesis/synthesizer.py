"""Noisy clips from a dataset. A still is a clip of one frame.

A clip depends only on its seed and step, which makes resuming exact. Parameters are sampled on the host and packed into
one tensor; everything else is batched tensor operations with static shapes, which a CUDA graph can capture.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.contract import Domain
from edgedenoise_runtime.physics import simulation
from edgedenoise_runtime.sensor import Sensor

from ..sources.scenes import SceneDataset, crop_frames
from . import illumination, layers, sensor_noise
from .augmentation import Augmentation
from .batches import Batch, convert_to_domain, create_real_pair_batch
from .scene_random import SceneRandom
from .texture_pool import TexturePool

# Steps cycle through this many groups of scenes, so that consecutive gradients are uncorrelated.
SCENE_GROUP_COUNT = 16
# The number of visits for which each slot of a group keeps its scene. Short scenes train first frames and cuts. Most
# are long, because a camera spends nearly all of its time in the steady state.
SCENE_VISIT_COUNTS = np.array([1, 12, 2, 16, 8, 1, 100, 4, 12, 1, 10, 50, 3, 1, 150, 12, 24])
# The other scenes follow a cut, with the previous scene's state.
RESET_PROBABILITY = 0.6


@dataclass(frozen=True)
class ClipSpec:
    """With `persistent`, scenes continue across steps; otherwise each step's scenes start from a reset."""

    batch_size: int
    crop_size: int
    augmentation: Augmentation
    frame_count: int = 1
    persistent: bool = False
    flat_probability: float = 0.0


class PackedParameters(NamedTuple):
    """`values` is (scenes, total size); `shapes` gives each parameter's name and shape, in order."""

    values: Tensor
    shapes: dict[str, tuple[int, ...]]

    @classmethod
    def pack(cls, parameters: dict[str, Array]) -> "PackedParameters":
        columns = [value.reshape(len(value), math.prod(value.shape[1:])) for value in parameters.values()]
        values = torch.from_numpy(np.concatenate(columns, 1, dtype=np.float32))
        return cls(values, {name: value.shape for name, value in parameters.items()})

    def unpack(self) -> dict[str, Tensor]:
        columns = self.values.split([math.prod(shape[1:]) for shape in self.shapes.values()], 1)
        return {name: column.view(shape) for (name, shape), column in zip(self.shapes.items(), columns, strict=True)}


class ClipSynthesizer:
    def __init__(
        self, scenes: SceneDataset, sensor: Sensor, domain: Domain, max_crop_size: int, device: torch.device
    ) -> None:
        self.scenes, self.sensor, self.domain, self.device = scenes, sensor, domain, device
        self.pool = TexturePool(scenes, sensor, max_crop_size, device)
        self._noise = simulation.get_noise_model(sensor)
        self._patterns = sensor_noise.create_fixed_patterns(max_crop_size).to(device)
        self._real_pairs = [item for item in scenes.items if item.noisy]

    def is_capturable(self, spec: ClipSpec) -> bool:
        """Return whether `render_clip` alone gives the clip. Real pairs and demosaicing need the host."""
        return self.domain == "raw" and (spec.persistent or not self._real_pairs)

    def sample_parameters(self, spec: ClipSpec, seed: Sequence[int], step: int) -> dict[str, Array]:
        slots, visit, visit_counts = np.arange(spec.batch_size), step, np.ones(spec.batch_size, int)
        if spec.persistent:
            visit, group = divmod(step, SCENE_GROUP_COUNT)
            slots += group * spec.batch_size
            visit_counts = SCENE_VISIT_COUNTS[slots % len(SCENE_VISIT_COUNTS)]
        scene_indices, ages = np.divmod(visit + slots * spec.persistent, visit_counts)
        random = SceneRandom([[*seed, *pair] for pair in zip(slots.tolist(), scene_indices.tolist(), strict=True)])
        times, durations = (
            ages[:, None] * spec.frame_count + np.arange(spec.frame_count),
            visit_counts * spec.frame_count,
        )
        is_flat, augmentation = random.sample_bernoulli(spec.flat_probability), spec.augmentation
        is_reset = (times == 0) & random.sample_bernoulli(RESET_PROBABILITY if spec.persistent else 1, 1)
        return (
            {"is_flat": is_flat, "is_first": times == 0, "is_reset": is_reset}
            | layers.sample_layers(random, self.pool, augmentation, spec.crop_size, times, durations)
            | illumination.sample_illumination(random, self.sensor, augmentation, is_flat, times, durations)
            | sensor_noise.sample_sensor(random, self._noise, augmentation, is_flat)
        )

    @torch.no_grad()
    def render_clip(
        self,
        spec: ClipSpec,
        packed: PackedParameters,
        compile_function: Callable[[Any], Any] = lambda function: function,
    ) -> list[Batch]:
        """`packed` must be on the device. `compile_function` wraps each run of elementwise operations."""
        parameters = packed.unpack()
        grids, alphas = compile_function(layers.compute_layer_geometry)(parameters, spec.crop_size)
        background_index = parameters["background_index"][:, : None if self.scenes.segments else 1]
        # Bilinear sampling softens an object a little, as motion blur does. The background must stay sharp.
        sampled = [layers.sample_textures(self.pool.textures, background_index, grids[0], "bicubic")]
        for index, grid in zip(parameters["object_index"].unbind(1), grids[1:], strict=True):
            sampled.append(layers.sample_textures(self.pool.textures, index, grid, "bilinear"))
        scene = compile_function(layers.composite_layers)(parameters, sampled, alphas)
        scene = layers.apply_lens_blur(scene, parameters["blur_sigma"])
        camera_rgb, mosaic = compile_function(sensor_noise.expose_frames)(parameters, scene)
        shot_noise = sensor_noise.sample_shot_noise(parameters, mosaic, spec.augmentation.gaussian_noise)
        noisy, defect_mask = compile_function(sensor_noise.read_out_frames)(
            parameters, mosaic, shot_noise, self._patterns
        )
        gains, ccm, is_flat = (parameters[name].contiguous() for name in ("gains", "ccm", "is_flat"))
        is_first, is_reset = (parameters[name].T.contiguous() for name in ("is_first", "is_reset"))
        no_teacher = gains.new_empty(spec.batch_size, 0)
        return [
            Batch(
                noisy[t, :, None], camera_rgb[t], gains, ccm, defect_mask, is_flat, is_first[t], is_reset[t], no_teacher
            )
            for t in range(spec.frame_count)
        ]

    def generate_clip(self, spec: ClipSpec, seed: Sequence[int], step: int, **overrides: float) -> list[Batch]:
        """Sample and render one step's clip. `overrides` fill the named parameters with constants."""
        parameters, rng = self.sample_parameters(spec, seed, step), np.random.default_rng([*seed, step])
        parameters |= {name: np.full(parameters[name].shape, value) for name, value in overrides.items()}
        values, shapes = PackedParameters.pack(parameters)
        torch.manual_seed(int(rng.integers(1 << 62)))
        clip = self.render_clip(spec, PackedParameters(values.to(self.device), shapes))
        clip = [convert_to_domain(batch, self.domain) for batch in clip]
        if not spec.persistent and spec.frame_count == 1:
            self._insert_real_pairs(clip[0], ~(parameters["is_flat"] | parameters["is_synthetic"]), rng)
        return clip

    def _insert_real_pairs(self, batch: Batch, is_replaceable: Array, rng: np.random.Generator) -> None:
        """Replace scenes of `batch` with real pairs, in proportion to the pairs' fraction of the dataset."""
        is_replaced = is_replaceable & (
            rng.random(len(is_replaceable)) < len(self._real_pairs) / len(self.scenes.items)
        )
        for index in np.flatnonzero(is_replaced):
            item = self._real_pairs[rng.integers(len(self._real_pairs))]
            if frames := self.scenes.read_frames_or_skip(item):
                clean, noisy = crop_frames(item, frames, batch.noisy.shape[-1], rng)
                for tensor, value in zip(batch, create_real_pair_batch(item, clean, noisy, self.domain), strict=True):
                    tensor[index] = value[0]
