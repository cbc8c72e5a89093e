"""Frames that the teacher has already denoised. Replaying them makes distillation as cheap as plain training."""

import dataclasses
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from edgedenoise.data.sources.manifest import hash_name
from edgedenoise.data.synthesis.augmentation import Augmentation
from edgedenoise.data.synthesis.batches import Batch, concatenate_batches
from edgedenoise.data.synthesis.synthesizer import ClipSpec, ClipSynthesizer
from edgedenoise_runtime import bundled, serialization
from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.errors import Error
from edgedenoise_runtime.files import write_atomically

from .pipeline import render_target

# Part of the directory's key. Increase it when the records or the synthesis change.
CACHE_VERSION = 2
# Distinct from the seeds of training steps and of calibration.
RECORD_SEED = (0, 1 << 32)
IMAGE_FIELD_TYPES = {"noisy": "<f2", "camera_rgb": "<f2", "teacher_srgb": "<f2", "defect_mask": "u1"}


def get_cache_name(
    teacher: str | None, synthesizer: ClipSynthesizer, crop_size: int, augmentation: Augmentation
) -> str:
    """Return a directory name that depends on everything that determines the records, so that runs can share it."""
    sensor = synthesizer.sensor
    key = [
        CACHE_VERSION,
        bundled.compute_sha256(bundled.resolve_checkpoint_path(teacher)),
        crop_size,
        serialization.to_dict(dataclasses.replace(augmentation, drawn_share=0)),
        [sensor.ccm, list(sensor.white_balance.values()), sensor.monochrome, sensor.noise and vars(sensor.noise)],
        synthesizer.scenes.get_file_signatures(),
    ]
    return f"lessons-{hash_name(json.dumps(key, sort_keys=True)):08x}"


@dataclass(frozen=True)
class TeacherCache:
    """Generates clips of one frame from `record_count` records of `record_size` pixels, each written on first use.

    Synthetic scenes and flat fields are generated anew, with their ground truth as the teacher's output.
    """

    directory: Path
    record_count: int
    record_size: int
    synthesizer: ClipSynthesizer
    run_teacher: Callable[[Batch], Tensor]

    def generate_clip(self, spec: ClipSpec, seed: Sequence[int], step: int) -> list[Batch]:
        rng, device = np.random.default_rng([*seed, step]), self.synthesizer.device
        synthetic_probability = 1 - (1 - spec.augmentation.drawn_share) * (1 - spec.flat_probability)
        # Stochastic rounding keeps every batch's mixture near the mean.
        synthetic_count = int(spec.batch_size * synthetic_probability + rng.random())
        batches = [self._replay_record(spec, rng).to(device) for _ in range(spec.batch_size - synthetic_count)]
        if synthetic_count:
            synthetic_spec = ClipSpec(
                synthetic_count,
                spec.crop_size,
                dataclasses.replace(spec.augmentation, drawn_share=1),
                flat_probability=spec.flat_probability / synthetic_probability,
            )
            (batch,) = self.synthesizer.generate_clip(synthetic_spec, seed, step)
            batches.append(batch._replace(teacher_srgb=render_target(batch)))
        return [concatenate_batches(batches)]

    def _load_record(self, index: int, augmentation: Augmentation) -> Array:
        """Return a structured array of one element, with the fields of `Batch`."""
        path = self.directory / f"{index}.npy"
        if not path.exists():
            spec = ClipSpec(1, self.record_size, dataclasses.replace(augmentation, drawn_share=0))
            (batch,) = self.synthesizer.generate_clip(spec, RECORD_SEED, index)
            tensors = batch._replace(teacher_srgb=self.run_teacher(batch)).to(torch.device("cpu"))._asdict()
            dtype = [(name, IMAGE_FIELD_TYPES.get(name, "<f4"), value.shape[1:]) for name, value in tensors.items()]
            with write_atomically(path) as temporary_path:
                np.save(temporary_path, np.array([tuple(value[0].numpy() for value in tensors.values())], dtype))
        try:
            return np.asarray(np.load(path, mmap_mode="r"))
        except (OSError, ValueError, EOFError) as error:
            raise Error(f"{path} is damaged; delete it, and training will write it again") from error

    def _replay_record(self, spec: ClipSpec, rng: np.random.Generator) -> Batch:
        record, size = self._load_record(int(rng.integers(self.record_count)), spec.augmentation), spec.crop_size
        # Even offsets and transposition both keep the BGGR pattern.
        top, left = rng.integers((self.record_size - size) // 2 + 1, size=2) * 2
        transpose = rng.integers(2)

        def read_field(name: str) -> Tensor:
            if name not in IMAGE_FIELD_TYPES:
                return torch.from_numpy(record[name].copy())
            crop = torch.from_numpy(record[name][..., top : top + size, left : left + size].copy()).float()
            return crop.mT.contiguous() if transpose else crop

        return Batch(*map(read_field, Batch._fields))
