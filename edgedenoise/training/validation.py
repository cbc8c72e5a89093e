"""PSNR on held-out scenes, with the same noise every time."""

import statistics
from collections.abc import Iterator

import torch
from torch import Tensor

from edgedenoise.data.sources.scenes import SceneDataset
from edgedenoise.data.synthesis.augmentation import Augmentation
from edgedenoise.data.synthesis.batches import Batch, create_validation_batch
from edgedenoise.data.synthesis.synthesizer import ClipSpec, ClipSynthesizer
from edgedenoise_bench.protocol import TEST_CONDITIONS, compute_high_gain_mean, format_condition
from edgedenoise_runtime.metrics import compute_psnr
from edgedenoise_runtime.sensor import Sensor

from .pipeline import Pipeline, render_target

# The key of the mean high-gain PSNR, in checkpoints and in the JSON of `train`.
MEAN_SCORE_KEY = "noisy mean"
CLIP_FRAME_COUNT = 6
VALIDATION_SEED = (0, 2 << 32)


class Validator:
    """Scores a single-frame model on each scene's centre, and a recurrent one on every frame of synthesized clips."""

    def __init__(self, scenes: SceneDataset, sensor: Sensor, crop_size: int, device: torch.device) -> None:
        self._scenes, self._sensor, self._crop_size, self._device = scenes, sensor, crop_size, device
        self._synthesizer: ClipSynthesizer | None = None

    def _generate_clips(self, pipeline: Pipeline, condition: tuple[str, int]) -> Iterator[list[Batch]]:
        geometry, scene_count = pipeline.network.geometry, len(self._scenes.items)
        if not geometry.states:
            for index in range(scene_count):
                batch = create_validation_batch(
                    self._scenes, index, self._sensor, geometry.domain, self._crop_size, condition
                )
                yield [batch.to(self._device)]
            return
        self._synthesizer = self._synthesizer or ClipSynthesizer(
            self._scenes, self._sensor, "raw", self._crop_size, self._device
        )
        augmentation = Augmentation(
            gain_db=(condition[1], condition[1]),
            colour_share=0,
            defect_share=0,
            drawn_share=0,
            monochrome_probability=0,
            pedestal_probability=float(max(self._sensor.black_levels) > 0),
        )
        spec, is_dim = ClipSpec(scene_count, self._crop_size, augmentation, CLIP_FRAME_COUNT), condition[0] == "dim"
        yield self._synthesizer.generate_clip(
            spec, VALIDATION_SEED, 0, exposure=0.25 if is_dim else 1, blur_sigma=is_dim
        )

    @torch.no_grad()
    def denoise_scenes(self, pipeline: Pipeline, condition: tuple[str, int]) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield the input, the output and the ground truth of each frame, as (channels, height, width) on the CPU."""
        for clip in self._generate_clips(pipeline, condition):
            state = None
            for batch in clip:
                srgb, (_, state, _) = pipeline.denoise(batch, state)
                yield from zip(batch.noisy.cpu(), srgb.clip(0, 1).cpu(), render_target(batch).cpu(), strict=True)

    def validate(self, pipeline: Pipeline) -> tuple[dict[str, float], Tensor]:
        """Return the PSNR at each test condition, and an image of one input, output and ground truth."""
        scores = {}
        for condition in TEST_CONDITIONS:
            frames = list(self.denoise_scenes(pipeline, condition))
            scores[condition] = statistics.fmean(compute_psnr(output, target) for _, output, target in frames)
        noisy, output, target = frames[-1]
        preview = noisy.clamp(0, 1).expand_as(target) ** (0.5 if pipeline.is_raw else 1)
        named_scores = {format_condition(*condition): score for condition, score in scores.items()}
        return {MEAN_SCORE_KEY: compute_high_gain_mean(scores), **named_scores}, torch.cat([preview, output, target], 2)
