import io
import os
import threading
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from edgedenoise import Error, Sensor, read_frames, read_raw
from edgedenoise_runtime.frames.dumps import read_stream
from raw_formats import ALL_LAYOUTS, encode_frame

FRAMES = np.random.default_rng(0).integers(1, 1024, (3, 20, 32), np.uint16)
RAW10 = {"bits": 10, "packing": "raw10"}


def read_pixels(path, **fields):
    return [frame.pixels for frame in read_frames(path, size=(32, 20), **fields)]


@settings(suppress_health_check=list(HealthCheck), max_examples=120)
@given(
    layout=st.sampled_from(ALL_LAYOUTS),
    size=st.tuples(st.integers(1, 5).map(lambda group_count: 4 * group_count), st.integers(2, 6)),
    frame_count=st.integers(1, 3),
    paddings=st.tuples(st.integers(0, 9), st.integers(0, 70), st.integers(0, 70)),
    metadata_rows=st.tuples(st.integers(0, 3), st.integers(0, 3)),
    omits_last_padding=st.booleans(),
)
def test_any_layout_round_trips(layout, size, frame_count, paddings, metadata_rows, omits_last_padding):
    rng, (row_padding, frame_padding, offset) = np.random.default_rng(0), paddings
    frames = rng.integers(0, 2 ** layout["bits"], (frame_count, *size[::-1]), np.uint16)
    data = rng.bytes(offset)
    for frame in frames:
        rows = encode_frame(frame, **layout, replicate=True)
        rows = np.pad(rows, (metadata_rows, (0, row_padding)), constant_values=0xFF)
        data += rows.tobytes() + rng.bytes(frame_padding)
    Path("dump").write_bytes(data[: len(data) - frame_padding * omits_last_padding])
    fields = {"stride": rows.shape[1], "offset": offset, "frame_stride": rows.size + frame_padding}
    actual = list(read_frames("dump", size=size, metadata_rows=metadata_rows, **fields, **layout))
    np.testing.assert_array_equal([frame.pixels >> frame.sensor.alignment_shift for frame in actual], frames)


@pytest.mark.parametrize("frame_count", [1, 3])
def test_zero_padding_after_each_frame_needs_no_option(frame_count):
    Path("f.raw").write_bytes(
        b"".join(encode_frame(f, **RAW10).tobytes().ljust(896, b"\0") for f in FRAMES[:frame_count])
    )
    np.testing.assert_array_equal(read_pixels("f.raw", **RAW10), FRAMES[:frame_count])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (encode_frame(FRAMES[0], **RAW10, padding=8).tobytes(), "--stride 48"),
        (bytes(100) + encode_frame(FRAMES[0], **RAW10).tobytes(), "--offset 100"),
        (encode_frame(FRAMES[0], **RAW10).tobytes() + b"checksum", "--frame-stride 808"),
        (encode_frame(FRAMES[0], **RAW10).tobytes()[:-1], "has 799 bytes, but a frame .* has 800"),
    ],
    ids=["row padding", "header", "trailer", "truncated"],
)
def test_size_mismatch_names_the_remedy(data, message):
    Path("f.raw").write_bytes(data)
    with pytest.raises(Error, match=message):
        read_pixels("f.raw", **RAW10)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"stride": 32}, "less than the 40 bytes"),
        ({"frame_stride": 96}, "less than the 800 bytes"),
        ({"offset": 5000}, "offset 5000"),
        ({}, "several frames"),
    ],
)
def test_invalid_layout_is_reported(fields, message):
    Path("f.raw").write_bytes(encode_frame(np.vstack(FRAMES), **RAW10).tobytes())
    with pytest.raises(Error, match=message):
        read_raw("f.raw", size=(32, 20), **RAW10, **fields)


def test_fifo_is_read_with_header_and_padding():
    os.mkfifo("camera")
    data = b"head" + b"".join(frame.tobytes() + b"trailer!" for frame in FRAMES)
    threading.Thread(target=Path("camera").write_bytes, args=[data], daemon=True).start()
    np.testing.assert_array_equal(read_pixels("camera", bits=10, offset=4, frame_stride=1288), FRAMES)


def test_frame_is_yielded_before_its_padding_arrives():
    source = io.BytesIO(FRAMES.tobytes())
    next(read_stream(source, Sensor.load("os04a10", size=(32, 20), frame_stride=2000), "pipe"))
    assert source.tell() == FRAMES[0].nbytes


def test_truncated_stream_yields_its_complete_frames():
    frames = read_stream(io.BytesIO(FRAMES.tobytes()[:-9]), Sensor.load("os04a10", size=(32, 20)), "pipe")
    np.testing.assert_array_equal([next(frames), next(frames)], FRAMES[:2])
    with pytest.raises(Error, match="frame 3 of pipe"):
        next(frames)
