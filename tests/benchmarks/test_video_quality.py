import importlib
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from edgedenoise_bench import clips, video_quality
from edgedenoise_bench.video_metrics import VideoScorer, compute_motion_masks
from support import SHARED, create_test_image, load_reference_scorer, needs_shared


def create_frames(frame_count=8, step=3):
    """A square that moves `step` pixels a frame over a static image."""
    frames = [create_test_image(96, 128).copy() for _ in range(frame_count)]
    for index, frame in enumerate(frames):
        frame[30:50, 10 + step * index : 30 + step * index] = (40, 90, 200)
    return frames


def write_clip(directory, frames, digit_count=3):
    Path(directory).mkdir(parents=True)
    for index, frame in enumerate(frames):
        cv2.imwrite(f"{directory}/frame{index:0{digit_count}}.png", frame[..., ::-1])


def score_frames(images, targets, first_index=4):
    scorer, masks = VideoScorer(), compute_motion_masks(targets, first_index)
    for image, target, mask in zip(images[first_index:], targets[first_index:], masks, strict=True):
        scorer.add_frame(image.astype(np.float32), target.astype(np.float32), mask)
    return scorer.get_score()


def test_constant_error_has_no_flicker():
    targets = create_frames()
    score = score_frames([target + 2.55 for target in targets], targets)
    assert (score.psnr_db, score.motion_psnr_db, score.flicker) == pytest.approx((40, 40, 0), abs=1e-3)


def test_alternating_error_is_flicker():
    targets = create_frames()
    images = [target + 3.0 * (-1) ** index for index, target in enumerate(targets)]
    assert score_frames(images, targets).flicker == pytest.approx(6)


def test_ghost_lowers_only_psnr_of_moving_regions():
    targets = create_frames()
    score = score_frames([targets[0], *targets[:-1]], targets)
    assert score.motion_psnr_db < score.psnr_db - 8 and score.flicker < 0.2


def test_static_clip_has_no_motion_psnr():
    targets = create_frames(step=0)
    assert score_frames([target + 1.0 for target in targets], targets).motion_psnr_db is None


def test_motion_mask_is_independent_of_bit_depth():
    frames = create_frames()
    actual = compute_motion_masks([frame.astype(np.uint16) * 257 for frame in frames], 4)
    assert np.mean(np.array(actual) != compute_motion_masks(frames, 4)) < 0.002


@pytest.mark.parametrize(
    ("name", "expected"), [("fixed-dog", "fixed"), ("Moving/car.mp4", "moving"), ("fixedwing", "other")]
)
def test_clips_are_grouped_by_first_word(name, expected):
    assert video_quality.get_group_name(name) == expected


def test_clips_are_distinguished_from_stills(photos):
    write_clip("clips/a", create_frames())
    cv2.imwrite("clips/preview.png", create_test_image())
    shutil.copytree(photos, "stills/nested")
    assert clips.contains_clips(Path("clips")) and clips.contains_clips(Path("clips/a"))
    assert not clips.contains_clips(Path("stills"))
    assert [clip.name for clip in clips.find_clips(Path("clips"))] == ["a"]


def test_stills_that_start_with_burst_are_not_a_clip():
    write_clip("stills", [*create_frames(4), *(create_test_image(96, 128, seed) for seed in range(1, 9))])
    Path("stills/video.mp4").touch()
    assert not clips.contains_clips(Path("stills"))


@needs_shared
def test_real_clips_and_stills_are_detected():
    assert all(map(clips.contains_clips, (SHARED / "data/clips").iterdir()))
    assert not any(clips.contains_clips(SHARED / "data" / name) for name in ("kodak24", "train"))


def test_frames_are_read_in_natural_order():
    frames = create_frames(12)
    write_clip("clip", frames, digit_count=1)
    np.testing.assert_array_equal(clips.find_clips(Path("clip"))[0].read_crops(11), frames[:11])


def test_video_file_is_a_clip():
    frames, writer = create_frames(), cv2.VideoWriter("a.avi", cv2.VideoWriter.fourcc(*"FFV1"), 30, (128, 96))
    for frame in frames:
        writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
    writer.release()
    for source in (Path(), Path("a.avi")):
        assert clips.contains_clips(source)
        np.testing.assert_array_equal(clips.find_clips(source)[0].read_crops(60), frames)


def test_eval_compares_video_model_with_baselines(cli):
    write_clip("clips/fixed-square", create_frames(12))
    result = cli("eval clips --json").json
    video, per_frame, filtered = (method["means"]["fixed"] for method in result["methods"])
    assert [method["name"] for method in result["methods"]] == [
        "edge-video",
        "edge, per frame",
        "temporal filter, then edge",
    ]
    for temporal in (video, filtered):
        assert temporal["psnr_db"] > per_frame["psnr_db"] + 0.5 and temporal["flicker"] < 0.7 * per_frame["flicker"]


def test_eval_prints_float_model_beside_int8(cli):
    write_clip("clips/street", create_frames(4))
    result = cli("eval clips --model edge-video-lite --against-float --no-baselines")
    assert result.code == 0 and "edge-video-lite, in float" in result.out and "per frame" not in result.out


def test_invalid_clips_report_error(cli):
    write_clip("short", create_frames(3))
    write_clip("resized", [*create_frames(4), create_test_image()])
    Path("damaged.mp4").write_bytes(b"not a video")
    assert cli("eval short --clips").fails_with("at least 4 frames")
    assert cli("eval resized").fails_with("frame 5 of the clip resized differs in size")
    assert cli("eval damaged.mp4").fails_with("cannot decode the video")
    assert cli("eval --clips").fails_with("needs a DIRECTORY")


@needs_shared
def test_eval_agrees_with_reference_video_scorer(cli, monkeypatch):
    stills_scorer = load_reference_scorer()
    scorer = importlib.import_module("video")
    monkeypatch.setattr(stills_scorer, "CROP", 160)
    frames = [cv2.imread(str(path))[144:304, 144:304, ::-1] for path in sorted(SHARED.glob("data/clips/fixed-dog/*"))]
    write_clip("fixed-dog", frames)
    expected = scorer.compute_mean(scorer.score_clip(scorer.load_product("edge-video"), Path("fixed-dog")))
    actual = cli("eval fixed-dog --no-baselines --json").json["methods"][0]["means"]["fixed"]
    assert tuple(actual.values()) == pytest.approx(tuple(expected), abs=0.15)
