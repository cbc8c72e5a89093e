import contextlib
import io
import os
import threading
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from edgedenoise import Error, read_frames, read_raw
from edgedenoise_runtime.diagnostics import inspection
from edgedenoise_runtime.frames.frame import validate_frame
from raw_formats import create_opcode_tag, encode_frame, encode_gain_map, write_tagged_dng
from support import create_test_image, simulate_raw_frame

RAW = simulate_raw_frame(create_test_image(48, 72), electrons=3000, bits=10, black=64)


def encode_file(suffix):
    file = io.BytesIO()
    if suffix == ".npy":
        np.save(file, RAW)
    elif suffix == ".dng":
        opcodes = create_opcode_tag(51009, [encode_gain_map(np.ones((2, 2, 1)), (0, 0, 48, 72))])
        write_tagged_dng(file, RAW, tags=[opcodes, (50719, "H", 2, (2, 2)), (50720, "H", 2, (64, 40))])
    else:
        file.write(RAW.tobytes() if suffix == ".raw" else cv2.imencode(suffix, RAW)[1].tobytes())
    return file.getvalue()


@pytest.mark.parametrize("name", ["f.npy", "f.png", "f.TIFF", "f.pgm"])
def test_mosaic_file_needs_its_depth(name):
    Path(name).write_bytes(encode_file(Path(name).suffix))
    np.testing.assert_array_equal(read_raw(name, bits=10).pixels, RAW)
    with pytest.raises(Error, match="bit depth"):
        read_raw(name)


@pytest.mark.parametrize("suffix", [".npy", ".png", ".dng"])
def test_fifo_is_read_by_its_suffix(suffix):
    path = Path(f"fifo{suffix}")
    os.mkfifo(path)
    threading.Thread(target=path.write_bytes, args=[encode_file(suffix)], daemon=True).start()
    expected = RAW[2:42, 2:66] if suffix == ".dng" else RAW
    np.testing.assert_array_equal(read_raw(path, bits=10).pixels, expected)


@pytest.mark.parametrize(
    ("max_value", "arguments", "expected"),
    [
        (1023, {}, (10, 64, 1023)),
        (1023, {"sensor": "os04a10"}, (10, 64, 1023)),
        (1000, {"black_level": 60}, (10, 60, 1000)),
        (4095, {"white_level": 3600}, (12, 256, 3600)),
        (4095, {"bits": 10}, (10, 64, 1023)),
        (100, {}, (8, 0, 100)),
    ],
)
@pytest.mark.parametrize("is_ascii", [False, True])
def test_pgm_maxval_gives_depth_and_white_level(max_value, arguments, expected, is_ascii):
    samples = np.array([[0, 25], [50, 100]], ">u2" if max_value > 255 else "u1")
    body = " ".join(map(str, samples.ravel())).encode() + b"\n" if is_ascii else samples.tobytes()
    Path("f.pgm").write_bytes(b"P%d\n# comment\n2 2\n%d\n" % (2 if is_ascii else 5, max_value) + body)
    frame, (bits, black_level, white_level) = read_raw("f.pgm", **arguments), expected
    assert (frame.sensor.bits, frame.sensor.black_level) == (bits, black_level)
    np.testing.assert_allclose(frame.pixels / frame.sensor.effective_white_level, samples / white_level, atol=0.004)


@pytest.mark.parametrize("size", [None, (72, 48)])
@pytest.mark.parametrize("layout", [{"packing": "raw10"}, {"packing": "compact10"}, {}], ids=str)
def test_picamera2_byte_arrays_are_unpacked(layout, size):
    np.save("f.npy", [encode_frame(RAW, 10, **layout, padding=38)] * 2)
    frames = read_frames("f.npy", bits=10, size=size, **layout)
    np.testing.assert_array_equal([frame.pixels for frame in frames], [RAW] * 2)


@pytest.mark.parametrize("arguments", [{"sensor": "os04a10"}, {"bits": 12, "size": (72, 48)}])
def test_8_bit_mosaic_is_not_read_as_words(arguments):
    np.save("f.npy", (RAW >> 2).astype(np.uint8))
    frame = read_raw("f.npy", **arguments)
    with pytest.raises(Error, match="state bits=8"):
        validate_frame(frame, frame.sensor)


@pytest.mark.parametrize(
    ("margins", "fill_value", "fields"),
    [
        (((0, 0), (0, 8)), 999, {"size": (72, 48), "stride": 160}),
        (((0, 4), (0, 8)), 0, {"size": (72, 48)}),
        (((2, 1), (0, 0)), 65535, {"metadata_rows": (2, 1)}),
        (((2, 0), (0, 0)), 65535, {"size": (72, 48), "metadata_rows": 2}),
        (((0, 0), (0, 0)), 0, {"size": (32, 48)}),
    ],
)
def test_padding_and_metadata_rows_are_removed_but_pixels_are_not(margins, fill_value, fields):
    np.save("f.npy", np.pad(RAW, margins, constant_values=fill_value))
    np.testing.assert_array_equal(read_raw("f.npy", bits=10, **fields).pixels, RAW)


def test_pickled_array_is_rejected():
    np.save("pickled.npy", np.array([{}]))
    with pytest.raises(Error, match=r"not a plain \.npy"):
        read_raw("pickled.npy", bits=12)


@pytest.mark.parametrize("suffix", [".npy", ".png", ".tif", ".pgm", ".dng", ".raw"])
@settings(suppress_health_check=list(HealthCheck), max_examples=40)
@given(st.dictionaries(st.integers(0, 500), st.integers(0, 255), max_size=4), st.none() | st.integers(0, 7000))
def test_damaged_file_gives_a_frame_or_an_error(suffix, edits, length):
    data, path = bytearray(encode_file(suffix)), Path(f"damaged{suffix}")
    for offset, value in edits.items():
        data[offset] = value
    path.write_bytes(data[:length])
    with contextlib.suppress(Error):
        frame = read_raw(path, bits=10, size=(72, 48))
        assert validate_frame(frame, frame.sensor)[0].max() < 2**frame.sensor.bits
    with contextlib.suppress(Error):
        assert inspection.render_previews(inspection.inspect_file(path)).dtype == np.uint8
