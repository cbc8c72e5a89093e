import os
import shlex
import threading
from pathlib import Path

import cv2
import numpy as np
import pytest

from raw_formats import encode_frame
from support import SHARED, create_test_image, needs_shared, simulate_raw_frame

RAW = simulate_raw_frame(create_test_image(), "BGGR", 3000, 10, 64, 1.5)


def test_printed_command_gives_the_image_of_the_plain_frame(cli):
    rows = np.pad(encode_frame(RAW, 10, "raw10", padding=24), ((0, 16), (0, 0)))
    Path("my dump.bin").write_bytes(bytes(5000) + rows.tobytes())
    command = cli("inspect", Path("my dump.bin")).out.splitlines()[-1]
    assert cli(*map(Path, shlex.split(command)[1:])).code == 0
    np.save("plain.npy", RAW)
    assert cli("process plain.npy -o plain.png --bits 10").code == 0
    np.testing.assert_array_equal(cv2.imread("my dump-clean.png"), cv2.imread("plain.png"))
    assert cv2.imread("my dump-preview.png").shape == (768, 1920, 3)


def test_fifo_is_inspected(cli):
    os.mkfifo("camera")
    threading.Thread(target=Path("camera").write_bytes, args=[RAW.tobytes()], daemon=True).start()
    report = cli("inspect camera --json").json
    assert (report["width"], report["height"], report["bits"]) == (160, 128, 10)


@needs_shared
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("dng-no-colour-matrix/no_matrix.dng", {"as_shot_gains": pytest.approx([1.9, 1, 1.7], abs=0.01)}),
        ("header-and-trailer/header32768.raw", {"width": 768, "height": 512, "offset": 32768}),
        ("header-and-trailer/trailer768.raw", {"width": 820, "height": 616, "frame_stride": 651264}),
        ("inspect-black-level-zero/black16_640x480_gbrg.raw10", {"black_level": 16}),
        ("inspect-black-level-zero/outdoor_1024x768_8bit_grbg.raw", {"black_level": 12.5}),
        ("inspect-jetson-dim/replicated_768x512_rggb.raw", {"bits": 10, "alignment": "high", "black_level": 64}),
        ("inspect-monochrome-half-width/mono_768x512_10bit.raw", {"width": 768, "height": 512, "bayer": ["mono"]}),
        ("inspect-padding-black-level/padded_columns.npy", {"width": 1012, "height": 380, "black_level": 256}),
        ("inspect-padding-black-level/padded_rows.raw", {"width": 648, "height": 486, "black_level": 64}),
        ("inspect-unsupported-layouts/mipi14_768x512.raw", {"width": 768, "packing": "raw14"}),
        ("inspect-unsupported-layouts/quad_768x512.raw", {"width": 768, "command": None}),
        ("inspect-unsupported-layouts/rgbir_768x512.raw", {"width": 768, "command": None}),
        ("inspect-unsupported-layouts/stale_padding_768x512.raw", {"width": 768, "stride": 1024}),
        ("metadata-row/metadata_768x512_10bit_rggb.raw", {"height": 512, "bits": 10, "black_level": 64}),
        ("picamera2-byte-array/packed_raw10.npy", {"width": 768, "packing": "raw10"}),
        ("picamera2-byte-array/unpacked_12bit.npy", {"width": 1012, "height": 380, "bits": 12}),
        ("white-level-below-maximum/clipped.dng", {"clipping_level": 3600}),
        ("white-level-below-maximum/clipped_768x512_12bit_rggb.raw", {"white_level": 3600}),
    ],
    ids=lambda value: Path(value).name if isinstance(value, str) else "",
)
def test_reported_cases_are_detected_and_processed(cli, name, expected):
    Path(Path(name).name).symlink_to(SHARED / "cases" / name)
    report = cli("inspect --json", Path(name).name).json
    assert {key: report[key] for key in expected} == expected
    if report["command"]:
        assert cli(report["command"].removeprefix("edgedenoise"), "--strength 0").code == 0
        assert cv2.imread(f"{Path(name).stem}-clean.png").shape == (report["height"], report["width"], 3)
