import contextlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from edgedenoise import Error, read_frames
from edgedenoise_runtime.diagnostics.inspection import inspect_file
from raw_formats import ALL_LAYOUTS, encode_frame
from support import SHARED, create_test_image, decode_srgb8, needs_shared, simulate_raw_frame

SCENE = create_test_image(240, 320)
RAW10 = simulate_raw_frame(SCENE, "GRBG", 3000, 10, 64, 1.5)


def inspect_bytes(data):
    Path("dump").write_bytes(bytes(data))
    return inspect_file(Path("dump"))


def simulate_cfa_frame(pattern):
    """Return a 10-bit frame of a gray scene behind a CFA of the transmittances `pattern`."""
    signal = decode_srgb8(SCENE[..., 1]) * np.tile(pattern, SCENE.shape[:2])[:240, :320]
    return (64 + np.random.default_rng(0).poisson(signal * 2700) // 3).astype(np.uint16)


@pytest.mark.parametrize(("padding", "frame_count", "electrons"), [(0, 1, 3000), (32, 2, 100)])
@pytest.mark.parametrize("layout", [*ALL_LAYOUTS, {"bits": 16, "packing": "pisp"}], ids=str)
def test_every_layout_is_detected(layout, padding, frame_count, electrons):
    black_level = 2 ** (layout["bits"] - 4)
    frames = [
        simulate_raw_frame(SCENE, "GRBG", electrons, layout["bits"], black_level, 1.5, seed)
        for seed in range(frame_count)
    ]
    result = inspect_bytes(encode_frame(np.vstack(frames), **layout, padding=padding))
    assert (result.frame_count, result.sensor.size, result.orders) == (frame_count, (320, 240), ("GRBG", "GBRG"))
    assert {key: getattr(result.sensor, key) for key in layout} == layout
    assert result.sensor.black_level == black_level


@pytest.mark.parametrize("alignment", ["high", "high14"])
@pytest.mark.parametrize("bits", [10, 12])
def test_dim_jetson_frame_is_detected_by_its_replicated_bits(bits, alignment):
    frame = simulate_raw_frame(SCENE, "RGGB", 3000, bits, 2 ** (bits - 4), 0.3)
    sensor = inspect_bytes(encode_frame(frame, bits, alignment=alignment, replicate=True)).sensor
    assert (sensor.bits, sensor.alignment, sensor.black_level) == (bits, alignment, 2 ** (bits - 4))


def add_stale_padding(rows):
    return np.hstack([rows, np.random.default_rng(0).integers(0, 256, (len(rows), -rows.shape[1] % 256), np.uint8)])


CONTAINERS = {
    "header": lambda rows, count: b"BRCM".ljust(32768, b"\0") + rows.tobytes() * count,
    "header of each frame": lambda rows, count: (bytes(range(101, 229)) + rows.tobytes()) * count,
    "page-aligned frames": lambda rows, count: (rows.tobytes() + bytes(-rows.size % 4096)) * count,
    "padding rows": lambda rows, count: np.pad(rows, ((0, 16), (0, 48))).tobytes() * count,
    "metadata rows": lambda rows, count: np.pad(rows, ((2, 0), (0, 0)), constant_values=7).tobytes() * count,
    "stale padding": lambda rows, count: add_stale_padding(rows).tobytes() * count,
}


@pytest.mark.parametrize("frame_count", [1, 3])
@pytest.mark.parametrize("packing", [None, "raw10"])
@pytest.mark.parametrize("container", CONTAINERS)
def test_proposed_layout_reads_the_original_frames(container, packing, frame_count):
    sensor = inspect_bytes(CONTAINERS[container](encode_frame(RAW10, 10, packing), frame_count)).sensor
    np.testing.assert_array_equal([frame.pixels for frame in read_frames("dump", sensor)], [RAW10] * frame_count)
    assert (sensor.bits, sensor.black_level) == (10, 64)


@pytest.mark.parametrize(("pattern", "is_monochrome"), [([[1]], True), ([[1.04, 1], [1, 0.97]], False)])
def test_frame_without_colour_has_its_full_width(pattern, is_monochrome):
    result = inspect_bytes(encode_frame(simulate_cfa_frame(pattern), 10))
    assert (result.sensor.size, result.sensor.monochrome, result.unsupported) == ((320, 240), is_monochrome, None)


@pytest.mark.parametrize(
    "pattern",
    [np.kron([[0.5, 1], [1, 0.6]], np.ones((2, 2))), [[0.6, 1, 0.4, 1], [1, 0.2] * 2, [0.4, 1, 0.6, 1], [1, 0.2] * 2]],
    ids=["quad-Bayer", "RGB-IR"],
)
def test_4x4_cfa_is_reported_as_unsupported(pattern):
    result = inspect_bytes(encode_frame(simulate_cfa_frame(pattern), 10))
    assert result.sensor.size == (320, 240)
    assert "4x4" in result.unsupported


def pack_big_endian_stream(frame, bits):
    return np.packbits((frame[..., None] >> np.arange(bits)[::-1] & 1).astype(np.uint8))


UNKNOWN_PACKINGS = {
    "MSB-first 10": pack_big_endian_stream(RAW10, 10),
    "MSB-first 12": pack_big_endian_stream(simulate_raw_frame(SCENE, "GRBG", 3000, 12, 256), 12),
    "3 in 32 bits": (RAW10[:, :318].reshape(240, -1, 3).astype("<u4") << np.array([0, 10, 20], "<u4")).sum(2, "<u4"),
    "LSB byte first": np.roll(encode_frame(RAW10, 10, "raw10").reshape(-1, 5), 1, axis=1),
}


@pytest.mark.parametrize("name", UNKNOWN_PACKINGS)
def test_unknown_packing_is_reported_as_unsupported(name):
    assert "packing" in inspect_bytes(UNKNOWN_PACKINGS[name].tobytes()).unsupported


@pytest.mark.parametrize(("bits", "black_level", "exposure"), [(10, 16, 1), (10, 0, 1), (12, 240, 1), (12, 256, 0.15)])
def test_black_level_is_estimated(bits, black_level, exposure):
    sensor = inspect_bytes(
        encode_frame(simulate_raw_frame(SCENE, "RGGB", 3000, bits, black_level, exposure), bits)
    ).sensor
    assert (sensor.bits, sensor.black_level) == (bits, black_level)


@pytest.mark.parametrize(("exposure", "clipping_level", "white_level"), [(0.7, None, 4095), (3, 3600, 3600)])
def test_clipping_level_becomes_the_white_level(exposure, clipping_level, white_level):
    result = inspect_bytes(encode_frame(simulate_raw_frame(SCENE, "RGGB", 3000, 12, 256, exposure).clip(0, 3600), 12))
    assert (result.clipping_level, result.sensor.effective_white_level) == (clipping_level, white_level)


def test_frame_without_structure_has_an_undetermined_size():
    result = inspect_bytes(encode_frame(simulate_raw_frame(SCENE, bits=12, black=256, exposure=0), 12))
    assert any(note.startswith("size") for note in result.undetermined)


@settings(suppress_health_check=list(HealthCheck), max_examples=150)
@given(st.binary(min_size=1, max_size=200), st.integers(1, 30_000), st.sampled_from([1, 4, 256]))
def test_any_file_gives_a_readable_layout_or_an_error(pattern, length, noise_amplitude):
    noise = np.random.default_rng(0).integers(0, noise_amplitude, length).astype(np.uint8)
    with contextlib.suppress(Error):
        result = inspect_bytes(np.resize(np.frombuffer(pattern, np.uint8), length) + noise)
        assert next(read_frames("dump", result.sensor)).pixels.shape == result.pixels.shape


@needs_shared
@pytest.mark.parametrize(
    ("name", "black_level"),
    [("chart_1920x1080_12bit_bggr", 0), ("indoor_2592x1536_8bit_grbg", 12.5), ("rose_768x512_14bit_rggb", 600)],
)
def test_real_frames_are_detected(name, black_level):
    result, (_, size, depth, order) = inspect_bytes((SHARED / f"data/raw/{name}.raw").read_bytes()), name.split("_")
    assert ("{}x{}".format(*result.sensor.size), f"{result.sensor.bits}bit") == (size, depth)
    assert order.upper() in result.orders
    assert result.sensor.black_level == pytest.approx(black_level, abs=2**result.sensor.bits / 100)
