"""`make check` compares the C library with `Stream`, for every input layout, tensor layout and ISP stage."""

import numpy as np
import pytest

from edgedenoise import read_frames
from edgedenoise_runtime.runtime import Runtime
from firmware_support import (
    STRICT_FLAGS,
    StubBackend,
    assert_make_succeeds,
    create_sensor,
    needs_compiler,
    needs_programs,
    run_make,
    write_stub_kit,
)

pytestmark = needs_compiler
SANITIZER_FLAGS = f"CFLAGS={STRICT_FLAGS} -fsanitize=address,undefined -fno-sanitize-recover=all"

SHADING = np.random.default_rng(0).uniform(0.8, 3, (4, 7, 3)).tolist()
# Corners, a cluster, a duplicate, and a pixel that the padding mirrors.
DEFECTS = [[0, 0], [77, 67], [10, 10], [12, 10], [10, 12], [11, 11], [10, 10], [1, 30], [76, 66]]
TILED = {"tile_size": (48, 32)}
ROCKCHIP = {"dtype": "int8", "layout": "NC1HWC2"}
# Name: (sensor fields, model fields).
KITS = {
    "wide-raw10": ({"packing": "raw10", "bits": 10, "bayer": "RGGB", "size": (802, 20), "stride": 1011}, {}),
    "tiled-raw12-rockchip": ({"packing": "raw12", "bayer": "RGGB", "defects": DEFECTS}, TILED | ROCKCHIP),
    "odd-size-raw14": ({"packing": "raw14", "bits": 14, "bayer": "GBRG", "size": (71, 65)}, {"dtype": "int8"}),
    "compact10-raw-output": ({"packing": "compact10", "bits": 10, "bayer": "GRBG"}, TILED | {"output_format": "raw"}),
    "compact12-shading": ({"packing": "compact12", "bayer": "RGGB", "lens_shading": SHADING}, TILED),
    "8-bit-small-cells": ({"bits": 8, "bayer": "GRBG", "black_level": 12.5}, {"cells": (2, 1), "states": ()}),
    "16-bit-big-endian": (
        {"bits": 16, "byte_order": "big", "black_level": [4000, 4100, 4050.25, 4000], "white_level": 60000},
        {"cells": (8, 8)} | ROCKCHIP,
    ),
    "msb-aligned-tone-curve": ({"alignment": "high", "tone_curve": "lift-shadows"}, {"input_curve": "sqrt"}),
    "high14-monochrome-file": (
        {
            "bits": 10,
            "alignment": "high14",
            "bayer": "mono",
            "offset": 9,
            "metadata_rows": [2, 1],
            "frame_stride": 12000,
        },
        {},
    ),
    "smaller-than-padding": ({"size": (2, 2), "bayer": "RGGB", "tone_curve": [0, 0.6, 0.8, 1]}, {}),
}


def create_backend(name):
    sensor_fields, model_fields = KITS[name]
    return StubBackend(create_sensor(**sensor_fields), **model_fields)


@pytest.mark.parametrize("name", KITS)
def test_check_passes_under_sanitizers(tmp_path, name):
    output = assert_make_succeeds(write_stub_kit(tmp_path, create_backend(name)), "check", SANITIZER_FLAGS)
    assert "input  ok" in output and "bayer  ok" in output
    assert ("rgb24  ok" in output) == ("raw-output" not in name)


@pytest.mark.parametrize("name", KITS)
def test_golden_raw_file_has_the_layout_that_the_runtime_reads(tmp_path, name):
    backend = create_backend(name)
    write_stub_kit(tmp_path, backend)
    frames = list(read_frames("golden_raw.bin", backend.contract.sensor.replace(plausibility_checks=False)))
    image = Runtime(backend).process(frames[0], output="raw")
    assert len(frames) == 3
    assert (tmp_path / "golden_bayer.bin").read_bytes().startswith(image.tobytes())


@pytest.mark.parametrize(
    ("compiler", "flags", "emulator"),
    [
        pytest.param(compiler, flags, emulator, marks=needs_programs(compiler, emulator), id=emulator)
        for compiler, flags, emulator in [
            ("aarch64-linux-gnu-gcc", "", "qemu-aarch64"),
            ("arm-linux-gnueabihf-gcc", "-mfpu=neon", "qemu-arm"),
        ]
    ],
)
def test_check_passes_on_arm(tmp_path, compiler, flags, emulator):
    write_stub_kit(tmp_path, create_backend("tiled-raw12-rockchip"))
    variables = f"CC={compiler}", f"CPPFLAGS=-Werror {flags}", "LDFLAGS=-static", f"RUN={emulator}"
    assert assert_make_succeeds(tmp_path, "check", *variables).count(" ok") == 6


def test_check_names_each_modified_golden_file(tmp_path):
    write_stub_kit(tmp_path, create_backend("wide-raw10"))
    for name in ("input", "bayer", "nv12", "rgb24", "zones", "state"):
        path = tmp_path / f"golden_{name}.bin"
        original = path.read_bytes()
        path.write_bytes(original[:10] + bytes([original[10] ^ 0x40]) + original[11:])
        result = run_make(tmp_path, "check", "CFLAGS=-std=c99")
        failures = [line.split()[0] for line in result.stdout.splitlines() if "FAILED" in line]
        assert result.returncode != 0 and failures == [name]
        path.write_bytes(original)


def test_rockchip_output_has_planes_of_16_channels(tmp_path):
    """Rockchip's sample code reads channel c of pixel p at (c / C2 * H * W + p) * C2 + c % C2."""
    outputs = {}
    for layout in ("NHWC", "NC1HWC2"):
        write_stub_kit(tmp_path / layout, StubBackend(create_sensor((16, 8)), "int8", layout))
        outputs[layout] = np.fromfile(tmp_path / layout / "golden_output.bin", np.int8)
    cell_count = 4 * 2
    cells, channels = np.indices((cell_count, 48))
    offsets = (channels // 16 * cell_count + cells) * 16 + channels % 16
    np.testing.assert_array_equal(outputs["NC1HWC2"][offsets.ravel()], outputs["NHWC"][: offsets.size])
