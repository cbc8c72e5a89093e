import cv2
import numpy as np
import pytest
import rawpy

from edgedenoise import Error, Sensor, read_raw
from raw_formats import create_opcode_tag, create_rational_tag, encode_gain_map, write_tagged_dng
from support import GAINS, ORDERS, SHARED, compute_psnr, create_test_image, needs_shared, simulate_raw_frame, write_dng

ORIENTATION, BLACK_REPEAT, BLACK_LEVEL, BLACK_DELTA_H, BLACK_DELTA_V = 274, 50713, 50714, 50715, 50716
CROP_ORIGIN, CROP_SIZE, AS_SHOT_NEUTRAL, ACTIVE_AREA, OPCODES_2, OPCODES_3 = 50719, 50720, 50728, 50829, 51009, 51022
SCENE = create_test_image(64, 96)
RAW = simulate_raw_frame(SCENE, "RGGB", 5000, 12, 256)
SIGNAL_BY_COLOUR = {"R": 300, "G": 600, "B": 900}


def create_uniform_frame(order, height, width):
    pattern = np.reshape([SIGNAL_BY_COLOUR[colour] for colour in order], (2, 2))
    return np.tile(pattern, (height, width))[:height, :width]


def subtract_black_levels(frame):
    height, width = frame.pixels.shape
    return frame.pixels - np.tile(np.reshape(frame.sensor.black_levels, (2, 2)), (height, width))[:height, :width]


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, -1), (8, 1)])
@pytest.mark.parametrize("order", ORDERS)
def test_dng_describes_itself(runtime, order, orientation, turns):
    write_dng("f.dng", simulate_raw_frame(SCENE, order, 5000, 14, 512), order, 512, 16383, orientation)
    assert compute_psnr(runtime.process(read_raw("f.dng"), GAINS), np.rot90(SCENE, turns)) > 30


@needs_shared
def test_real_dng_matches_libraw(runtime):
    path = SHARED / "data/raw/chart_canon.dng"
    with rawpy.imread(str(path)) as raw:
        expected = raw.postprocess(use_camera_wb=True, no_auto_bright=True, gamma=(2.4, 12.92), adjust_maximum_thr=0)
    assert compute_psnr(cv2.blur(runtime.process(read_raw(path)), (9, 9)), cv2.blur(expected, (9, 9))) > 38


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("top", "left", "crop_x", "crop_y"), [(0, 0, 0, 0), (1, 2, 4, 4), (3, 3, 1, 0), (2, 1, 3, 5)])
@pytest.mark.parametrize("repeat", [(2, 2), (4, 4), (1, 2)])
def test_black_pattern_and_cfa_follow_active_area_and_crop(repeat, top, left, crop_x, crop_y, orientation):
    pattern = 100 + 7 * np.arange(np.prod(repeat)).reshape(repeat)
    active = create_uniform_frame("GRBG", 48, 60) + np.tile(pattern, (48, 60))[:48, :60]
    tags = [
        (ORIENTATION, "H", 1, orientation),
        (ACTIVE_AREA, "I", 4, (top, left, top + 48, left + 60)),
        (BLACK_REPEAT, "H", 2, repeat),
        create_rational_tag(BLACK_LEVEL, pattern),
        create_rational_tag(CROP_ORIGIN, (crop_x, crop_y)),
        (CROP_SIZE, "H", 2, (50, 41)),
    ]
    write_tagged_dng("f.dng", np.pad(active, ((top, 4), (left, 4))).astype(np.uint16), "GRBG", tags=tags)
    frame = read_raw("f.dng")
    assert frame.pixels.shape == ((41, 50) if orientation < 5 else (50, 41))
    expected = create_uniform_frame(frame.sensor.bayer, *frame.pixels.shape)
    np.testing.assert_allclose(subtract_black_levels(frame), expected, atol=0.51)


def test_default_crop_selects_its_pixels():
    tags = [(ACTIVE_AREA, "I", 4, (3, 5, 63, 95)), (CROP_ORIGIN, "H", 2, (6, 2)), (CROP_SIZE, "H", 2, (80, 50))]
    write_tagged_dng("f.dng", RAW, tags=tags)
    np.testing.assert_array_equal(read_raw("f.dng").pixels, RAW[5:55, 11:91])


def test_black_level_deltas_are_subtracted():
    row_deltas, column_deltas = np.arange(32) % 5 - 2, np.arange(1200) % 7 * 3
    signal = create_uniform_frame("BGGR", 32, 1200)
    tags = [
        (BLACK_LEVEL, "H", 1, 200),
        create_rational_tag(BLACK_DELTA_V, row_deltas, "2i"),
        create_rational_tag(BLACK_DELTA_H, column_deltas, "2i"),
    ]
    write_tagged_dng("f.dng", (signal + 200 + row_deltas[:, None] + column_deltas).astype(np.uint16), tags=tags)
    np.testing.assert_allclose(subtract_black_levels(read_raw("f.dng")), signal, atol=0.51)


@pytest.mark.parametrize(("neutral", "expected"), [((0.5, 1, 0.8), (2, 1, 1.25)), ((1, 1, 1), None), (None, None)])
def test_as_shot_gains_are_read_unless_placeholder(neutral, expected):
    write_tagged_dng("f.dng", RAW, tags=[create_rational_tag(AS_SHOT_NEUTRAL, neutral)] if neutral else [])
    assert read_raw("f.dng").sensor.as_shot_gains == (expected and pytest.approx(expected))


@pytest.mark.parametrize("is_demosaiced", [False, True])
@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (6, -1)])
def test_gain_map_becomes_lens_shading(orientation, turns, is_demosaiced):
    def compute_gains(y, x):
        return 1 + y[:, None, None] * np.array([0.2, 0.5, 0.9]) + x[:, None] * np.array([1.0, 0.6, 0.3])

    gains = compute_gains(np.linspace(0, 1, 4), np.linspace(0, 1, 5))
    if is_demosaiced:
        opcodes = [encode_gain_map(gains, (0, 0, 64, 96), pitch=(1, 1), planes=(0, 3))]
    else:
        phases = {(0, 0): 1, (0, 1): 2, (1, 0): 0, (1, 1): 1}
        opcodes = [encode_gain_map(gains[..., [channel]], (*phase, 64, 96)) for phase, channel in phases.items()]
    tags = [(ORIENTATION, "H", 1, orientation), (CROP_ORIGIN, "H", 2, (9, 4)), (CROP_SIZE, "H", 2, (80, 50))]
    write_tagged_dng(
        "f.dng", RAW, "GBRG", tags=[*tags, create_opcode_tag(OPCODES_3 if is_demosaiced else OPCODES_2, opcodes)]
    )
    expected = compute_gains(np.linspace(4.5, 53.5, 7) / 64, np.linspace(9.5, 88.5, 9) / 96)
    np.testing.assert_allclose(read_raw("f.dng").sensor.lens_shading, np.rot90(expected, turns), atol=1e-3)


def test_monochrome_dng_gives_a_gray_image(runtime):
    gray = np.tile(np.linspace(256, 1800, 96), (64, 1)).astype(np.uint16)
    write_tagged_dng("f.dng", gray, None, tags=[(BLACK_LEVEL, "H", 1, 256)])
    frame = read_raw("f.dng")
    assert frame.sensor.monochrome
    linear = runtime.process(frame, output="linear")
    np.testing.assert_allclose(linear, np.dstack([(gray - 256) / 3839] * 3), atol=0.03)


def test_levels_override_the_tags_but_dump_layout_does_not():
    write_tagged_dng("f.dng", RAW, "RGGB")
    sensor = read_raw("f.dng", black_level=250, white_level=3600, bayer="BGGR").sensor
    assert (sensor.black_level, sensor.white_level, sensor.bayer) == (250, 3600, "BGGR")
    assert read_raw("f.dng", size=(8, 8), packing="raw10", bayer="BGGR").sensor == read_raw("f.dng").sensor


@pytest.mark.parametrize(("bits", "black_levels"), [(12, (243, 241, 241, 240)), (10, (16,) * 4)])
def test_profile_gives_colour_and_levels_of_the_same_depth(bits, black_levels):
    write_tagged_dng(
        "f.dng", RAW, "RGGB", tags=[(BLACK_LEVEL, "H", 1, 16), create_rational_tag(AS_SHOT_NEUTRAL, (0.5, 1, 1))]
    )
    profile = Sensor.load("os04a10", bits=bits, black_level=(240, 241, 241, 243), tone_curve="lift-shadows")
    sensor = read_raw("f.dng", profile).sensor
    assert (sensor.bayer, sensor.bits, sensor.black_levels, sensor.as_shot_gains) == (
        "RGGB",
        12,
        black_levels,
        (2, 1, 1),
    )
    assert (sensor.ccm, sensor.tone_curve, sensor.noise) == (profile.ccm, profile.tone_curve, profile.noise)
    assert {"d65", "as-shot"} <= sensor.white_balance.keys()


def test_dng_without_matrix_needs_a_profile_or_ccm():
    write_tagged_dng("f.dng", RAW, has_matrix=False)
    with pytest.raises(Error, match=r"no colour matrix.*--sensor"):
        read_raw("f.dng")
    ccm = Sensor.load("os04a10").ccm
    assert read_raw("f.dng", "os04a10").sensor.ccm == read_raw("f.dng", ccm=ccm).sensor.ccm == ccm
