import itertools
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence

from edgedenoise_bench import demo


@pytest.fixture(autouse=True)
def small_demo(monkeypatch):
    monkeypatch.setattr(demo, "STILL_SIZE", (192, 128))
    monkeypatch.setattr(demo, "ANIMATION_SIZE", (160, 128))


def read_animation(path):
    with Image.open(path) as animation:
        assert animation.info["loop"] == 0
        return np.array([np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(animation)], float)


def test_demo_writes_animation_and_still(cli):
    result = cli("demo --json").json
    assert result["runtime"]["model"] == "edge-video"
    assert result["psnr_after_db"] > result["psnr_before_db"] + 6
    assert Image.open(result["picture"]).size == demo.STILL_SIZE
    frames = read_animation(result["animation"])
    assert frames.shape == (demo.LOOP_FRAME_COUNT, 128, 320, 3)
    flicker_before, flicker_after = (half.std(axis=0)[30:80].mean() for half in np.split(frames, 2, axis=2))
    assert flicker_after < flicker_before / 3


def test_output_suffix_selects_one_file(cli):
    assert cli("demo -o a.GIF --model edge").code == 0
    assert len(read_animation("a.GIF")) == demo.LOOP_FRAME_COUNT
    assert not list(Path().glob("demo.*"))
    assert cli("demo -o a.mp4").fails_with("choose from .webp, .gif")


def test_foreign_animation_is_not_replaced(cli):
    Path("demo.webp").write_bytes(b"unrelated")
    assert cli("demo").fails_with("--overwrite")
    assert Path("demo.webp").read_bytes() == b"unrelated"


def test_clip_moves_and_loops():
    frames = list(itertools.islice(demo.generate_clip(160, 128), demo.LOOP_FRAME_COUNT + 1))
    assert np.abs(frames[0] - frames[demo.LOOP_FRAME_COUNT // 2]).max() > 0.3
    np.testing.assert_array_equal(frames[0], frames[-1])
