"""Clean video clips among the training files, divided into short segments."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgedenoise_bench.clips import MIN_FRAME_COUNT, VIDEO_SUFFIXES, Clip, is_sequence
from edgedenoise_runtime import image_io
from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.errors import Error
from edgedenoise_runtime.files import get_natural_sort_key

SEGMENT_FRAME_COUNT = 12


@dataclass(frozen=True)
class ClipSegment:
    clip: Clip
    first_frame: int
    frame_count: int

    def read_frames(self) -> list[Array]:
        frames = list(itertools.islice(self.clip.decode_frames(self.first_frame), self.frame_count))
        if len({frame.shape for frame in frames}) != 1:
            raise Error(f"the frames from {self.first_frame} of {self.clip.name} are damaged, or differ in size")
        return frames


def _is_readable_sequence(clip: Clip) -> bool:
    try:
        return is_sequence(clip)
    except Error:
        return False


def find_training_clips(directory: Path, image_paths: Sequence[Path]) -> list[Clip]:
    """Return the video files below `directory`, and the images of one scene whose paths differ only in a last number.

    Each clip is named after its first file.
    """
    paths_by_pattern = defaultdict(list)
    for path in sorted(image_paths, key=get_natural_sort_key):
        paths_by_pattern[path.parent, re.sub(r"\d+(?=\D*$)", "#", path.stem), path.suffix].append(path)
    candidates = [
        Clip(paths[0].relative_to(directory).as_posix(), paths[0].parent, tuple(paths))
        for paths in paths_by_pattern.values()
    ]
    videos = [
        Clip(path.relative_to(directory).as_posix(), path) for path in image_io.find_files(directory, VIDEO_SUFFIXES)
    ]
    return [*filter(_is_readable_sequence, candidates), *videos]


def split_into_segments(clip: Clip) -> list[ClipSegment]:
    """Return segments of MIN_FRAME_COUNT to SEGMENT_FRAME_COUNT frames."""
    frame_count = clip.count_frames()
    starts = range(0, frame_count - MIN_FRAME_COUNT + 1, SEGMENT_FRAME_COUNT)
    return [ClipSegment(clip, start, min(SEGMENT_FRAME_COUNT, frame_count - start)) for start in starts]
