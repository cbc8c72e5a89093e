"""Reported inputs from ../shared/cases, through the command line. Each case's note gives the expected result."""

import cv2
import numpy as np
import pytest

from support import SHARED, needs_shared

pytestmark = needs_shared
CASES = SHARED / "cases"


def process_case(cli, name, arguments):
    result = cli("process", CASES / name, "-o out.png --backend onnxruntime", arguments)
    assert result.code == 0, result.err
    return cv2.imread("out.png")[..., ::-1]


@pytest.mark.parametrize(
    ("name", "arguments", "size"),
    [
        ("header-and-trailer/header32768.raw", "--size 768x512 --packing raw10 --offset 32768", (768, 512)),
        (
            "header-and-trailer/trailer768.raw",
            "--size 820x616 --stride 1056 --packing raw10 --frame-stride 651264",
            (820, 616),
        ),
        (
            "inspect-padding-black-level/padded_rows.raw",
            "--size 648x486 --stride 832 --packing raw10 --metadata-rows 0,10",
            (648, 486),
        ),
        ("inspect-padding-black-level/padded_columns.npy", "--size 1012x380 --bits 12 --stride 2048", (1012, 380)),
        ("inspect-unsupported-layouts/mipi14_768x512.raw", "--size 768x512 --packing raw14", (768, 512)),
        ("inspect-jetson-dim/replicated_768x512_rggb.raw", "--size 768x512 --bits 10 --alignment high", (768, 512)),
        ("metadata-row/metadata_768x512_10bit_rggb.raw", "--size 768x512 --bits 10", (768, 512)),
        ("picamera2-byte-array/packed_raw10.npy", "--size 768x512 --packing raw10", (768, 512)),
        ("picamera2-byte-array/unpacked_12bit.npy", "--size 1012x380 --bits 12", (1012, 380)),
    ],
)
def test_layout_gives_an_image_without_stripes(cli, name, arguments, size):
    image = process_case(cli, name, f"{arguments} --bayer RGGB").astype(float)
    assert image.shape[1::-1] == size
    for axis in (0, 1):
        assert np.abs(np.diff(image, axis=axis)).mean() < image.std() / 4


def test_dng_without_a_matrix_uses_the_profile(cli):
    assert cli("process -o out.png", CASES / "dng-no-colour-matrix/no_matrix.dng").fails_with("--sensor")
    assert process_case(cli, "dng-no-colour-matrix/no_matrix.dng", "--sensor os04a10").std() > 20


def test_dng_uses_its_as_shot_gains(cli):
    image = process_case(cli, "dng-as-shot-unused/red_door.dng", "")
    np.testing.assert_allclose(image.mean((0, 1)), (122, 46, 25), atol=4)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("clipped_768x512_12bit_rggb.raw", "--size 768x512 --bits 12 --bayer RGGB"), ("clipped.dng", "")],
)
def test_highlights_below_the_white_level_are_white(cli, name, arguments):
    image = process_case(cli, f"white-level-below-maximum/{name}", arguments)
    is_sky = cv2.imread(str(CASES / "white-level-below-maximum/expected.png")).min(axis=2) == 255
    assert np.median(image[is_sky], axis=0).min() >= 253
