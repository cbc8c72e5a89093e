"""Crops from a directory of images or a built dataset. Files are read on demand, so the data may exceed memory."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np

from edgedenoise_bench.clips import MIN_FRAME_COUNT
from edgedenoise_runtime import image_io
from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.errors import Error
from edgedenoise_runtime.physics import bayer, colour

from . import clips, manifest
from .clips import ClipSegment
from .manifest import Item, Manifest

log = logging.getLogger("edgedenoise")
CACHE_BYTES = 1 << 30
MAX_VALIDATION_SCENES = 16
DOWNSCALE_PROBABILITY = 0.2


class SceneDataset:
    """`segments` maps the origin of each item that is part of a clip to its frames."""

    def __init__(
        self, directory: Path, items: Sequence[Item], segments: Mapping[str, ClipSegment] | None = None
    ) -> None:
        self.directory, self.items, self.segments = directory, list(items), segments or {}
        self._decoded_images: dict[str, Array] = {}
        self._free_cache_bytes = CACHE_BYTES
        self._unreadable_origins: set[str] = set()

    @classmethod
    def open(cls, directory: Path, with_clips: bool = False) -> "SceneDataset":
        """Open a built dataset's training split, or every image below `directory`.

        With `with_clips`, video files and numbered frames of one scene are read as clips.
        """
        segments: dict[str, ClipSegment] = {}
        if (directory / manifest.MANIFEST_NAME).exists():
            items = [item for item in Manifest.load(directory).items if item.split == "train"]
        else:
            # Training states store a hash of the names in this order.
            image_paths = sorted(image_io.find_files(directory))
            training_clips = clips.find_training_clips(directory, image_paths) if with_clips else []
            frame_paths = {path for clip in training_clips for path in clip.frame_paths}
            for clip in training_clips:
                clip_segments = clips.split_into_segments(clip)
                segments |= {f"{clip.name}#{segment.first_frame}": segment for segment in clip_segments}
                if not clip_segments:
                    log.warning("skipped %s: it is damaged, or has under %d frames", clip.path, MIN_FRAME_COUNT)
            names = [path.relative_to(directory).as_posix() for path in image_paths if path not in frame_paths]
            if segments:
                log.info("found %d clip segments and %d still images in %s", len(segments), len(names), directory)
            items = [Item(origin=name, source=directory.name, kind="photo", clean=name) for name in (*names, *segments)]
        if len(items) < 2:
            raise Error(
                f"{directory} has {len(items)} usable photos{' or clip segments' * with_clips}, "
                "and training needs 2 or more; convert raw files with edgedenoise dataset build first"
            )
        return cls(directory, items, segments)

    def split_validation(self) -> tuple["SceneDataset", "SceneDataset"]:
        """Return the training scenes and the readable validation scenes. The split depends only on their names."""
        ordered = manifest.shuffle_by_name(self.items)
        count = min(max(len(ordered) // 10, 1), MAX_VALIDATION_SCENES)
        validation_items: list[Item] = []
        while ordered and len(validation_items) < count:
            item = ordered.pop(0)
            if self.read_frames_or_skip(item):
                validation_items.append(item)
        if not ordered:
            raise Error(f"{self.directory} has too few readable scenes to both train and validate")
        return SceneDataset(self.directory, ordered, self.segments), SceneDataset(
            self.directory, validation_items, self.segments
        )

    def get_file_signatures(self) -> list[tuple[str, int, int]]:
        """Return each file's name, size and modification time."""
        names = [name for item in self.items for name in (item.clean, item.noisy) if name]
        stats = {name: path.stat() for name in names if (path := self.directory / name).exists()}
        return [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()]

    def read(self, name: str) -> Array:
        path = self.directory / name
        if path.suffix == ".npy":
            try:
                return np.asarray(np.load(path, mmap_mode="r"))
            except (OSError, ValueError, EOFError) as error:
                raise Error(f"dataset file {path} is missing or damaged; build the dataset again") from error
        image = self._decoded_images.get(name)
        if image is None:
            image = image_io.read_image(path)
            if image.nbytes <= self._free_cache_bytes:
                self._decoded_images[name] = image
                self._free_cache_bytes -= image.nbytes
        return image

    def read_frames(self, item: Item) -> list[Array]:
        """Return a clip segment's frames; or the clean image, followed by the noisy one of a real pair."""
        if item.origin in self.segments:
            return self.segments[item.origin].read_frames()
        return [self.read(name) for name in (item.clean, item.noisy) if name]

    def read_frames_or_skip(self, item: Item) -> list[Array]:
        """`read_frames`, but an unreadable scene has no frames, and is reported once."""
        if item.origin not in self._unreadable_origins:
            try:
                return self.read_frames(item)
            except Error as error:
                log.warning("skipped a scene: %s", error)
                self._unreadable_origins.add(item.origin)
        return []

    def crop(self, item: Item, size: int, rng: np.random.Generator | None) -> list[Array]:
        return crop_frames(item, self.read_frames(item), size, rng)

    def render_thumbnail(self, item: Item, size: int) -> Array:
        """Return the clean scene's central square as uint8 sRGB."""
        (crop, *_) = self.crop(item, min(self.read(item.clean).shape[:2]) // 2 * 2, None)
        rgb = bayer.demosaic(crop) if item.kind == "mosaic" else crop
        thumbnail = normalize_codes(cv2.resize(rgb, (size, size), interpolation=cv2.INTER_AREA))
        if item.kind != "photo":
            planes = colour.render_srgb(thumbnail.transpose(2, 0, 1), np.array(item.gains), np.array(item.ccm))
            thumbnail = planes.transpose(1, 2, 0)
        return image_io.to_uint8(thumbnail)


def normalize_codes(codes: Array) -> Array:
    """Convert uint8 or uint16 `codes` to float32 in 0..1."""
    return np.asarray(codes.astype(np.float32) / np.iinfo(codes.dtype).max)


def crop_frames(item: Item, frames: Sequence[Array], size: int, rng: np.random.Generator | None) -> list[Array]:
    """Take the same randomly flipped crop of each of `frames`. Without `rng`, take the centre, unflipped."""
    is_mosaic = item.kind == "mosaic"
    # An extra row and column let a flipped mosaic be trimmed back to BGGR.
    source_size = size + 2 if is_mosaic else size
    if rng and item.kind == "photo" and rng.random() < DOWNSCALE_PROBABILITY:
        source_size = max(size, min(int(size * rng.uniform(1, 2)), *frames[0].shape[:2]))
    max_offset = np.maximum(np.array(frames[0].shape[:2]) - source_size, 0)
    top, left = (rng.integers(max_offset + 1) if rng else max_offset // 2) // 2 * 2
    flip_rows, flip_columns, transpose = rng.integers(2, size=3) if rng else (0, 0, 0)
    crops = []
    for frame in frames:
        crop = frame[top : top + source_size, left : left + source_size]
        if min(crop.shape[:2]) < source_size:
            padding = [(0, source_size - length) for length in crop.shape[:2]] + [(0, 0)] * (crop.ndim - 2)
            crop = np.pad(crop, padding, "reflect")
        crop = crop[:: 1 - 2 * flip_rows, :: 1 - 2 * flip_columns]
        if is_mosaic:
            crop = crop[flip_rows : flip_rows + size, flip_columns : flip_columns + size]
        elif source_size > size:
            crop = cv2.resize(crop, (size, size), interpolation=cv2.INTER_AREA)
        crops.append(np.ascontiguousarray(crop.swapaxes(0, 1) if transpose else crop))
    return crops
