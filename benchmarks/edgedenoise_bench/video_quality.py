"""Scores of video denoisers on clean clips with simulated noise."""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.physics import colour
from edgedenoise_runtime.runtime import Runtime
from edgedenoise_runtime.sensor import Sensor

from . import capture, temporal_filter
from .clips import Clip
from .methods import Method, ProgressCallback, create_still_method, ignore_progress
from .protocol import HIGH_GAIN_CONDITIONS, format_condition
from .video_metrics import VideoScore, VideoScorer, average_scores, compute_motion_masks

WARM_UP_FRAME_COUNT = 12
# Each factory starts a stream with one setting of a method. The setting with the best PSNR is reported.
MethodFactories = Sequence[Callable[[], Method]]


@dataclass(frozen=True)
class ClipScore(VideoScore):
    clip: str
    scene: str
    gain_db: int


@dataclass(frozen=True)
class VideoQuality:
    """One method's scores. `means` averages them over the test conditions and over the clips of each group."""

    name: str
    means: dict[str, VideoScore]
    scores: list[ClipScore]


def get_group_name(clip_name: str) -> str:
    """Group clips by camera motion: "fixed" or "moving" if that is the first word of `clip_name`, or else "other"."""
    match = re.match(r"(fixed|moving)(?![a-z])", clip_name.lower())
    return match[1] if match else "other"


def create_video_baselines(still_runtime: Runtime) -> dict[str, MethodFactories]:
    """Return `still_runtime` on each frame alone, and behind the classical temporal filter."""
    denoise_still = create_still_method(still_runtime)

    def create_filtered_method(threshold: float) -> Method:
        filter_frame = temporal_filter.TemporalFilter(threshold).filter_frame
        return lambda frame, gain_db: denoise_still(filter_frame(frame, gain_db), gain_db)

    name = still_runtime.info.model
    return {
        f"{name}, per frame": [lambda: denoise_still],
        f"temporal filter, then {name}": [
            functools.partial(create_filtered_method, threshold) for threshold in temporal_filter.THRESHOLDS
        ],
    }


def _score_condition(
    methods: Mapping[str, MethodFactories],
    clip_name: str,
    images: Sequence[Array],
    motion_masks: Sequence[Array],
    sensor: Sensor,
    scene: str,
    gain_db: int,
) -> dict[str, ClipScore]:
    """Give every method the same noisy frames of `images`. Only the last frames have `motion_masks`, and are scored."""
    candidates = {name: [(create(), VideoScorer()) for create in factories] for name, factories in methods.items()}
    rng = capture.create_rng(clip_name, scene, gain_db)
    for mask_index, image in enumerate(images, len(motion_masks) - len(images)):
        linear_srgb = capture.create_scene(image, scene)
        frame = capture.capture_frame(linear_srgb, sensor, gain_db, rng)
        target = 255 * colour.encode_srgb(linear_srgb) if mask_index >= 0 else None
        for method, scorer in itertools.chain(*candidates.values()):
            output = method(frame, gain_db)
            if target is not None:
                scorer.add_frame(output, target, motion_masks[mask_index])
    best_scores = {
        name: max((scorer.get_score() for _, scorer in pairs), key=lambda score: score.psnr_db)
        for name, pairs in candidates.items()
    }
    return {
        name: ClipScore(**vars(score), clip=clip_name, scene=scene, gain_db=gain_db)
        for name, score in best_scores.items()
    }


def _summarize_scores(name: str, scores: list[ClipScore]) -> VideoQuality:
    scores_by_group = defaultdict(list)
    for score in scores:
        scores_by_group[get_group_name(score.clip)].append(score)
    return VideoQuality(name, {group: average_scores(members) for group, members in scores_by_group.items()}, scores)


def score_clips(
    methods: Mapping[str, MethodFactories],
    clips: Sequence[Clip],
    sensor: Sensor,
    max_frame_count: int,
    progress_callback: ProgressCallback = ignore_progress,
) -> list[VideoQuality]:
    """Score each of `methods` on the first `max_frame_count` frames of each clip, under every high-gain condition."""
    sensor, scores = capture.restore_pedestal(sensor), defaultdict(list)
    for clip_index, clip in enumerate(clips):
        images = clip.read_crops(max_frame_count)
        motion_masks = compute_motion_masks(images, min(WARM_UP_FRAME_COUNT, len(images) // 2))
        for condition_index, condition in enumerate(HIGH_GAIN_CONDITIONS):
            progress = (clip_index + condition_index / len(HIGH_GAIN_CONDITIONS)) / len(clips)
            progress_callback(progress, f"{clip.name}, {format_condition(*condition)}")
            for name, score in _score_condition(methods, clip.name, images, motion_masks, sensor, *condition).items():
                scores[name].append(score)
    return [_summarize_scores(name, method_scores) for name, method_scores in scores.items()]
