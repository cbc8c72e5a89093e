"""Finding and reading clean clips. A clip is a directory of frames, or a video file."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from edgedenoise_runtime import image_io
from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.errors import Error

from . import capture

VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv", ".avi", ".webm", ".y4m")
MIN_FRAME_COUNT = 4
SAMPLED_PAIR_COUNT = 5
THUMBNAIL_SIZE = (16, 16)
# Consecutive frames' thumbnails correlate far more than this, even as the exposure changes, and unrelated images' less.
MIN_CONSECUTIVE_CORRELATION = 0.8

log = logging.getLogger("edgedenoise")


@dataclass(frozen=True)
class Clip:
    """`frame_paths` lists the clip's frames in the directory `path`, and is empty if `path` is a video file."""

    name: str
    path: Path
    frame_paths: tuple[Path, ...] = ()

    def _open_video(self) -> cv2.VideoCapture:
        return cv2.VideoCapture(str(self.path.absolute()), cv2.CAP_FFMPEG)

    def count_frames(self) -> int:
        """Return the frame count that a video's header states, which is at most 0 if the file is damaged."""
        return len(self.frame_paths) or int(self._open_video().get(cv2.CAP_PROP_FRAME_COUNT))

    def decode_frames(self, first_frame: int = 0) -> Iterator[Array]:
        """Yield each frame from index `first_frame` as (height, width, 3) integer sRGB."""
        if self.frame_paths:
            yield from map(image_io.read_image, self.frame_paths[first_frame:])
            return
        video = self._open_video()
        if not video.isOpened():
            raise Error(f"cannot decode the video {self.path}; it is damaged, or its codec is not supported")
        if first_frame:
            video.set(cv2.CAP_PROP_POS_FRAMES, first_frame)
        while (frame := video.read()[1]) is not None:
            yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)

    def read_crops(self, max_frame_count: int) -> list[Array]:
        """Return the central crops of the first `max_frame_count` frames."""
        crops, shapes = list[Array](), set()
        for frame in itertools.islice(self.decode_frames(), max_frame_count):
            shapes.add(frame.shape)
            if len(shapes) > 1:
                raise Error(f"frame {len(crops) + 1} of the clip {self.path} differs in size from the frames before it")
            crops.append(capture.crop_centre(frame, self.path))
        if len(crops) < MIN_FRAME_COUNT:
            raise Error(f"the clip {self.path} has {len(crops)} frames; the minimum is {MIN_FRAME_COUNT}")
        return crops


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def _list_candidates(root: Path) -> list[Clip]:
    """List each video file and each directory with images, at or below `root`, whatever their length and content."""
    if _is_video(root) and root.is_file():
        return [Clip(root.name, root)]
    paths_by_source = defaultdict(list)
    for path in image_io.find_files(root, (*image_io.SUFFIXES, *VIDEO_SUFFIXES)):
        paths_by_source[path if _is_video(path) else path.parent].append(path)
    return [
        Clip(
            root.resolve().name if source == root else source.relative_to(root).as_posix(),
            source,
            () if paths == [source] else tuple(paths),
        )
        for source, paths in paths_by_source.items()
    ]


def _are_consecutive(first_path: Path, second_path: Path) -> bool:
    """Return whether two images have the same size, and similar thumbnails."""
    images = image_io.read_image(first_path), image_io.read_image(second_path)
    first, second = (cv2.resize(image, THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA).astype("f4") for image in images)
    correlation = cv2.matchTemplate(first, second, cv2.TM_CCOEFF_NORMED).item()
    return images[0].shape == images[1].shape and correlation >= MIN_CONSECUTIVE_CORRELATION


def is_sequence(clip: Clip) -> bool:
    """Return whether `clip` is a video file, or has consecutive frames at most of some evenly spaced positions."""
    if len(clip.frame_paths) < MIN_FRAME_COUNT:
        return not clip.frame_paths
    indices = np.unique(np.linspace(0, len(clip.frame_paths) - 2, SAMPLED_PAIR_COUNT, dtype=int))
    return 2 * sum(_are_consecutive(*clip.frame_paths[index : index + 2]) for index in indices) > len(indices)


def contains_clips(root: Path) -> bool:
    """Return whether most of the image and video files at or below `root` belong to clips."""
    file_counts = {True: 0, False: 0}
    for clip in _list_candidates(root):
        file_counts[is_sequence(clip)] += len(clip.frame_paths) or 1
    return file_counts[True] > file_counts[False]


def find_clips(root: Path) -> list[Clip]:
    """Return the clips at or below `root`. A directory with too few images is skipped, with a warning."""
    clips = []
    for clip in _list_candidates(root):
        if 0 < len(clip.frame_paths) < MIN_FRAME_COUNT:
            log.warning("skipped the images in %s: a clip needs at least %d frames", clip.path, MIN_FRAME_COUNT)
        else:
            clips.append(clip)
    if not clips:
        raise Error(f"{root} contains no video file, and no directory of at least {MIN_FRAME_COUNT} frames")
    return clips
