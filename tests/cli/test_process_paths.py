"""How `process` maps directories, FIFOs and equal names to outputs."""

import os
from pathlib import Path

import cv2
import numpy as np
import pytest

from support import create_test_image, simulate_raw_frame

FRAME = simulate_raw_frame(create_test_image(64, 64), bits=12, black=256)
LAYOUT = "--size 64x64 --bits 12 --backend onnxruntime"


def write_frames(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        FRAME.tofile(name)


def list_images(directory):
    return sorted(path.relative_to(directory).as_posix() for path in Path(directory).rglob("*.png"))


def test_directory_continues_after_a_bad_file(cli):
    write_frames("in/deep/same.raw", "in/good.RAW", "in/._good.RAW")
    Path("in/bad.raw").write_bytes(b"short")
    np.save("in/deep/same.npy", FRAME)
    for _ in range(2):
        result = cli("process in -o in/out", LAYOUT)
        assert result.fails_with("1 of 4 files failed")
        assert "bad.raw" in result.err
        assert list_images("in/out") == ["deep/same.npy.png", "deep/same.raw.png", "good.png"]


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ("x/raw y/raw", ["x/raw/a.png", "y/raw/a.png"]),
        ("x/raw/a.raw y/raw/a.raw", ["x/raw/a.png", "y/raw/a.png"]),
        ("x y", ["x/raw/a.png", "y/raw/a.png"]),
        ("x/raw/.. y/../y/raw/a.raw", ["a.png", "x/raw/a.png"]),
    ],
)
def test_equal_input_names_get_distinct_outputs(cli, inputs, expected):
    write_frames("x/raw/a.raw", "y/raw/a.raw")
    assert cli("process", inputs, "-o out_v1.2/", LAYOUT).code == 0
    assert list_images("out_v1.2") == expected


def test_rendering_beside_a_raw_file_is_not_an_input(cli):
    write_frames("in/a.raw")
    cv2.imwrite("in/a.png", create_test_image())
    assert cli("process in -o out", LAYOUT).code == 0
    assert cli("process in -o in", LAYOUT).fails_with("--overwrite")


def test_input_is_never_overwritten(cli):
    cv2.imwrite("a.png", FRAME)
    Path("link.png").symlink_to("a.png")
    for arguments in ("a.png -o a.png", "a.png -o link.png", "a.png -o ."):
        assert cli("process --bits 12 --overwrite", arguments).fails_with("is an input")
    np.testing.assert_array_equal(cv2.imread("a.png", cv2.IMREAD_UNCHANGED), FRAME)


def test_fifos_give_the_same_result_as_files(cli):
    Path("clip.raw").write_bytes(FRAME.tobytes() * 2)
    assert cli("process clip.raw -o expected.nv12", LAYOUT).code == 0
    os.mkfifo("output")
    read_descriptor, write_descriptor = os.pipe()
    with open(write_descriptor, "wb") as pipe:
        pipe.write(Path("clip.raw").read_bytes())
    with open(read_descriptor), open(os.open("output", os.O_RDONLY | os.O_NONBLOCK), "rb") as output:
        assert cli(f"process /dev/fd/{read_descriptor} -o output", LAYOUT).code == 0
        assert output.read() == Path("expected.nv12").read_bytes()
