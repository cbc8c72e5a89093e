import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgedenoise import Error, Sensor
from edgedenoise_runtime.frames.frame import validate_frame
from raw_formats import ALL_LAYOUTS, compress_pisp, encode_frame


def unpack(data, **fields):
    return validate_frame(data, Sensor.load("os04a10", **fields))[0]


@pytest.mark.parametrize(
    ("layout", "row", "expected"),
    [
        ({"packing": "raw10"}, "FF 00 80 55 E4", [0x3FC, 0x001, 0x202, 0x157]),
        ({"packing": "raw10"}, "FF 00 80 00 24", [0x3FC, 0x001, 0x202]),
        ({"packing": "raw12"}, "AB 12 3C", [0xABC, 0x123]),
        ({"packing": "raw14"}, "FF 00 80 55 7C 20 FC", [0x3FFC, 0x0001, 0x2002, 0x157F]),
        ({"packing": "compact10"}, "FC 07 20 E0 55", [0x3FC, 0x001, 0x202, 0x157]),
        ({"packing": "compact10"}, "FC 07 20 20", [0x3FC, 0x001, 0x202]),
        ({"packing": "compact12"}, "BC 3A 12", [0xABC, 0x123]),
        ({"bits": 8}, "AB 12", [0xAB, 0x12]),
        ({"bits": 12}, "BC 0A 23 01", [0xABC, 0x123]),
        ({"bits": 12, "byte_order": "big"}, "0A BC 01 23", [0xABC, 0x123]),
        ({"bits": 12, "alignment": "high"}, "CA AB 31 12", [0xABC, 0x123]),
        ({"bits": 12, "alignment": "high14"}, "F2 2A 8C 04", [0xABC, 0x123]),
        # The samples are those that picamera2 0.3.38 decodes. The rows cover all four quantization modes.
        ({"packing": "pisp"}, "00a4b1c35d12f07e", [7040, 15424, 6336, 15680, 6144, 11712, 6672, 11648]),
        ({"packing": "pisp"}, "0247e8991f6cd3a5", [65535, 47104, 59392, 14336, 52224, 39936, 53760, 26112]),
        ({"packing": "pisp"}, "06fe3b2aca9107e4", [44928, 8576, 51328, 16640, 65535, 23040]),
    ],
)
def test_literal_bytes_unpack_to_samples(layout, row, expected):
    assert unpack(bytes.fromhex(row) * 2, size=(len(expected), 2), **layout).tolist() == [expected] * 2


def test_pisp_decodes_every_quantization_mode():
    rng = np.random.default_rng(0)
    amplitudes = np.geomspace(10, 40_000, 256)[:, None]
    frame = np.linspace(0, 65535, 640) + amplitudes * rng.uniform(-1, 1, (256, 640))
    rows, expected = compress_pisp(frame.clip(0, 65535).astype(np.uint16))
    assert set(np.unique(rows[:, ::4] & 3)) == {0, 1, 2, 3}
    np.testing.assert_array_equal(unpack(rows.tobytes(), size=(640, 256), packing="pisp"), expected)


@pytest.mark.parametrize("convert", [bytes, bytearray, memoryview, np.ravel, np.asarray])
@pytest.mark.parametrize("layout", [{"bits": 10, "packing": "raw10"}, {"bits": 12}, {"bits": 8}], ids=str)
def test_every_buffer_type_gives_the_same_samples(layout, convert):
    frame = np.random.default_rng(0).integers(0, 2 ** layout["bits"], (6, 8), np.uint16)
    rows = encode_frame(frame, **layout, padding=6)
    np.testing.assert_array_equal(unpack(convert(rows), size=(8, 6), stride=rows.shape[1], **layout), frame)


def test_buffer_may_include_header_and_trailer():
    frame = np.arange(48, dtype="<u2").reshape(6, 8)
    fields = {"bits": 12, "size": (8, 6), "offset": 5, "frame_stride": 128}
    for data in (frame.tobytes(), b"12345" + frame.tobytes(), b"12345" + frame.tobytes().ljust(128, b"x")):
        np.testing.assert_array_equal(unpack(data, **fields), frame)


@settings(max_examples=200)
@given(
    st.sampled_from([*ALL_LAYOUTS, {"packing": "pisp"}]),
    st.tuples(st.integers(2, 17), st.integers(2, 5)),
    st.integers(1, 36),
    st.integers(0, 2),
    st.randoms(),
)
def test_any_buffer_gives_samples_in_range_or_an_error(layout, size, stride, metadata_rows, random):
    data = random.randbytes(stride * (size[1] + metadata_rows))
    with contextlib.suppress(Error):
        samples = unpack(data, size=size, stride=stride, metadata_rows=metadata_rows, **layout)
        assert samples.shape == size[::-1]
        assert samples.max() < 2 ** layout.get("bits", 16)
