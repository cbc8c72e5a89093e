"""The C API, called as firmware calls it, with settings and frames that the golden sequence lacks."""

import ctypes
import dataclasses
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgedenoise import RawFrame
from edgedenoise_export.firmware.golden import ReplayBackend
from edgedenoise_runtime.isp import reference
from edgedenoise_runtime.isp.parameters import IspParameters
from edgedenoise_runtime.physics import bayer
from edgedenoise_runtime.runtime import Runtime
from firmware_support import (
    FORMATS,
    Frame,
    KitLibrary,
    StubBackend,
    create_sensor,
    list_library_sources,
    needs_compiler,
    needs_programs,
)
from support import compute_max_abs_error

pytestmark = needs_compiler
WIDTH, HEIGHT, TILE_WIDTH, TILE_HEIGHT = 78, 68, 80, 72
ROW_BYTES = {"raw": 2 * WIDTH, "nv12": WIDTH, "srgb8": 3 * WIDTH}


@pytest.fixture(scope="module")
def shared_library(tmp_path_factory):
    return KitLibrary(tmp_path_factory.mktemp("kit"), StubBackend(create_sensor(bayer="RGGB")))


@pytest.fixture(scope="module", params=["sqrt", "signed_sqrt"])
def library_for_each_curve(request, tmp_path_factory):
    backend = StubBackend(create_sensor(bayer="RGGB"), input_curve=request.param)
    return KitLibrary(tmp_path_factory.mktemp("kit"), backend)


@pytest.fixture
def library(shared_library):
    assert shared_library.configure() == 0
    return shared_library


def get_status_message(library, status):
    library.functions.edn_get_status_message.restype = ctypes.c_char_p
    return library.call("edn_get_status_message", status).decode()


def create_mosaic(low=0, high=4096):
    return np.random.default_rng(0).integers(low, high, (HEIGHT, WIDTH), np.uint16)


def create_output_tensor():
    return np.random.default_rng(1).integers(0, 256, (1, TILE_HEIGHT // 4, TILE_WIDTH // 4, 48), np.uint8)


def preprocess_mosaic(library, mosaic):
    tensor = np.empty((1, TILE_HEIGHT // 4, TILE_WIDTH // 4, 16), np.uint8)
    assert library.call("edn_preprocess_tile", library.context, library.init_frame(mosaic), 0, tensor) == 0
    return tensor


def record_stream_input(library, mosaic, sensor=None, **options):
    recorder = ReplayBackend(library.backend, 1)
    sensor = dataclasses.replace(sensor or library.backend.contract.sensor, plausibility_checks=False)
    Runtime(recorder).process(RawFrame(mosaic, sensor), **options)
    return recorder.calls[0][0]["cells"]


def postprocess_tensor(library, tensor, output, row_range=(0, TILE_HEIGHT), fill=0):
    """Return the image's rows as bytes, each with 7 bytes of padding."""
    rows = np.full((HEIGHT * 3 // 2 if output == "nv12" else HEIGHT, ROW_BYTES[output] + 7), fill, np.uint8)
    image = library.describe_image(output, rows)
    assert library.call("edn_postprocess_rows", library.context, tensor, 0, *row_range, image) == 0
    return rows


def generate_q16(minimum, maximum):
    return st.integers(round(minimum * 65536), round(maximum * 65536)).map(lambda value: value / 65536)


@given(
    black_levels=st.tuples(*[generate_q16(0, 1000)] * 4),
    white_level=generate_q16(1001, 4095),
    digital_gain=generate_q16(1 / 256, 4) | generate_q16(4, 4096),
    max_input_gain=generate_q16(1, 4096),
)
def test_input_tensor_equals_that_of_stream(
    library_for_each_curve, black_levels, white_level, digital_gain, max_input_gain
):
    library, mosaic = library_for_each_curve, create_mosaic()
    mosaic[10:14, 10:12] = np.tile(np.reshape(black_levels, (2, 2)), (2, 1)) + np.array([[0], [0], [1], [1]])
    settings = {"white_level": white_level, "digital_gain": digital_gain}
    assert library.configure(black_levels=black_levels, max_input_gain=max_input_gain, **settings) == 0
    sensor = library.backend.contract.sensor.replace(black_level=black_levels, white_level=white_level)
    expected = record_stream_input(library, mosaic, sensor, digital_gain=digital_gain, input_gain=max_input_gain)
    np.testing.assert_array_equal(preprocess_mosaic(library, mosaic), expected)


@given(
    digital_gain=generate_q16(1 / 256, 4) | generate_q16(4, 4096),
    max_input_gain=generate_q16(1, 64),
    gains=st.tuples(*[generate_q16(1, 4) | generate_q16(1 / 64, 64)] * 3),
    ccm=st.tuples(*[generate_q16(-1, 1)] * 9) | st.tuples(*[generate_q16(-16, 16)] * 9),
    raw_bits=st.integers(12, 16),
    monochrome=st.booleans(),
)
def test_images_match_the_float_reference(
    shared_library, digital_gain, max_input_gain, gains, ccm, raw_bits, monochrome
):
    library, tensor, ccm = shared_library, create_output_tensor(), np.reshape(ccm, (3, 3))
    settings = {"digital_gain": digital_gain, "white_balance_gains": gains, "ccm": ccm, "monochrome": monochrome}
    assert library.configure(max_input_gain=max_input_gain, bayer_bits=raw_bits, **settings) == 0
    input_gains = (max(min(digital_gain, max_input_gain), 1),) * 3
    parameters = IspParameters(library.backend.contract.sensor, input_gains=input_gains, raw_bits=raw_bits, **settings)
    camera_rgb = (bayer.depth_to_space(tensor, 4)[0, 1 : HEIGHT + 1, 1 : WIDTH + 1] / 255) ** 2

    rgb = postprocess_tensor(library, tensor, "srgb8")[:, :-7].reshape(HEIGHT, WIDTH, 3)
    assert compute_max_abs_error(rgb, np.rint(255 * reference.render_srgb(camera_rgb, parameters))) <= 1
    mosaic = postprocess_tensor(library, tensor, "raw")[:, :-7].copy().view(np.uint16)
    assert compute_max_abs_error(mosaic, reference.render_raw(camera_rgb, parameters)) <= 0.55


def test_monochrome_nv12_has_neutral_chroma(library):
    assert library.configure(monochrome=True) == 0
    rows = postprocess_tensor(library, create_output_tensor(), "nv12")[:, :-7]
    assert np.unique(rows[HEIGHT:]).tolist() == [128] and np.ptp(rows[:HEIGHT]) > 150


def test_samples_beyond_the_bit_depth_are_clamped(library):
    mosaic = create_mosaic(high=8192)
    mosaic[30, 30] = 65535
    expected = record_stream_input(library, np.minimum(mosaic, 4095))
    np.testing.assert_array_equal(preprocess_mosaic(library, mosaic), expected)


@pytest.mark.parametrize(
    ("lines", "expected_mask"),
    [([np.s_[0]], 0b1), ([np.s_[-2], np.s_[:, 1]], 0b10_10_00), ([np.s_[1], np.s_[-1], np.s_[:, -2:]], 0b11_00_01_10)],
)
def test_blank_border_lines_are_replaced_as_in_stream(library, lines, expected_mask):
    mosaic = create_mosaic(2000, 2100)
    for line in lines:
        mosaic[line] = 0
    assert library.init_frame(mosaic).defective_lines == expected_mask
    np.testing.assert_array_equal(preprocess_mosaic(library, mosaic), record_stream_input(library, mosaic))


def test_input_stride_is_set_at_run_time(library):
    padded = np.pad(create_mosaic(), ((0, 0), (0, 11)), constant_values=4095)
    np.testing.assert_array_equal(preprocess_mosaic(library, padded), preprocess_mosaic(library, create_mosaic()))


@pytest.mark.parametrize("output", FORMATS)
def test_row_ranges_write_each_byte_once_and_no_padding(library, output):
    tensor = create_output_tensor()
    write_counts = sum(
        postprocess_tensor(library, tensor, output, row_range, 0)
        == postprocess_tensor(library, tensor, output, row_range, 255)
        for row_range in ((0, 1), (1, 6), (7, 1), (8, 0), (8, 33), (41, 31))
    )
    assert (write_counts[:, :-7] == 1).all() and not write_counts[:, -7:].any()


@pytest.mark.parametrize(("previous_gain", "gain"), [(1, 2), (4, 1), (4, 9), (16, 1), (1, 4096), (1000, 1), (10, 13)])
def test_state_rescaling_equals_that_of_stream(library, previous_gain, gain):
    codes = np.resize(np.arange(256, dtype=np.uint8), (1, TILE_HEIGHT // 4, TILE_WIDTH // 4, 16))
    first_inputs = {"cells": codes, "mean": codes, "state": np.zeros((1, TILE_HEIGHT // 8, TILE_WIDTH // 8, 20))}
    recorder = ReplayBackend(library.backend, 2)
    recorder.calls.append((first_inputs, library.backend.run(first_inputs) | {"next_mean": codes.copy()}))
    stream = Runtime(recorder).open_stream(input_gain=4096, align=False)
    for digital_gain in (previous_gain, gain):
        stream.process(create_mosaic(2000, 2100), digital_gain=digital_gain)
    expected = recorder.calls[1][0]["mean"]
    assert library.call("edn_rescale_state", 0, previous_gain, gain, codes) == 0
    np.testing.assert_array_equal(codes, expected)


@pytest.mark.parametrize(
    "changes",
    [
        {"white_level": 4096},
        {"black_levels": (0, 0, 4095, 0)},
        {"digital_gain": 0},
        {"digital_gain": 4097},
        {"max_input_gain": 0.5},
        {"white_balance_gains": (1, 0, 1)},
        {"ccm": np.eye(3) * -17},
        {"bayer_bits": 10},
        {"bayer_bits": 17},
    ],
    ids=str,
)
def test_invalid_setting_is_named_and_leaves_the_context_unchanged(library, changes):
    original = library.context.copy()
    assert next(iter(changes)) in get_status_message(library, library.configure(**changes))
    np.testing.assert_array_equal(library.context, original)


def test_invalid_arguments_return_errors(library):
    context, tensor, mosaic = library.context, create_output_tensor(), create_mosaic()
    frame, narrow_rows = library.init_frame(mosaic), np.zeros((2 * HEIGHT, WIDTH - 1), np.uint8)
    image = library.describe_image("raw", mosaic)
    calls = [
        ("bounds", "edn_preprocess_tile", context, frame, 1, tensor),
        ("bounds", "edn_preprocess_rows", context, frame, 0, -1, 2, tensor),
        ("bounds", "edn_postprocess_tile", context, tensor, -1, image),
        ("bounds", "edn_postprocess_rows", context, tensor, 0, 1, 2**31 - 1, image),
        ("bounds", "edn_accumulate_zones", context, tensor, 1, mosaic),
        ("bounds", "edn_reset_state", 2, tensor),
        ("bounds", "edn_read_state_tile", 0, tensor, 1, tensor),
        ("gain", "edn_rescale_state", 0, 0, 1, tensor),
        ("stride", "edn_init_frame", Frame(), mosaic, ctypes.c_size_t(WIDTH)),
        ("stride", "edn_preprocess_tile", context, Frame(), 0, tensor),
        *(
            ("stride", "edn_postprocess_tile", context, tensor, 0, library.describe_image(name, narrow_rows))
            for name in FORMATS
        ),
    ]
    for expected, *call in calls:
        assert expected in get_status_message(library, library.call(*call)), call[0]


@needs_programs("c++")
def test_library_links_from_cpp(library):
    source = (
        '#include "edgedenoise_isp.h"\nedn_context_t c;\n'
        "int main() { return edn_configure(&c, &edn_default_settings); }"
    )
    command = ["c++", "-Wall", "-Wextra", "-pedantic", "-Werror", "-I", library.directory, "-x", "c++", "-"]
    subprocess.run([*command, "-x", "none", library.directory / "libkit.so"], input=source, text=True, check=True)
    subprocess.run(["./a.out"], check=True)


@needs_programs("aarch64-linux-gnu-gcc", "aarch64-linux-gnu-nm")
def test_library_uses_no_floating_point_allocation_or_mutable_globals(library):
    flags = ["-std=c99", "-mgeneral-regs-only", "-fno-pic", "-fno-stack-protector", "-nostdlib", "-r", "-o", "kit.o"]
    subprocess.run(["aarch64-linux-gnu-gcc", *flags, *list_library_sources(library.directory)], check=True)
    listing = subprocess.run(["aarch64-linux-gnu-nm", "kit.o"], capture_output=True, text=True, check=True).stdout
    symbols = [line.split()[-2:] for line in listing.splitlines()]
    assert {name for section, name in symbols if section.upper() not in "TR"} == {"memcpy", "memset"}
