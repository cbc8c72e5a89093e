import colorsys
import importlib

import cv2
import numpy as np
import pytest

from edgedenoise import Sensor, read_raw
from edgedenoise_runtime.isp import illuminant
from edgedenoise_runtime.isp.linear_image import LinearImage
from edgedenoise_runtime.isp.white_balance import AutoWhiteBalance, interpolate_ccm
from support import SHARED, create_test_image, decode_srgb8, needs_shared, simulate_raw_frame

SENSOR = Sensor.load("os04a10")
SHAPE = (96, 128)
DAYLIGHT, TUNGSTEN = SENSOR.white_balance["thesis"], SENSOR.white_balance["a"]
PHOTO = create_test_image(512, 512)[::4, ::4]
VIVID_COLOURS = [
    np.rint(255 * np.array(colorsys.hsv_to_rgb(hue / 24, saturation, value)))
    for hue in range(24)
    for saturation, value in ((1, 1), (0.85, 0.7))
]


def create_scene(background=128, object_colour=None, object_fraction=0.45):
    srgb8 = np.full((*SHAPE, 3), background, float)
    if object_colour is not None:
        srgb8[:, : round(SHAPE[1] * object_fraction)] = object_colour
    return srgb8


def to_camera_rgb(srgb8, gains=DAYLIGHT):
    return 0.9 * decode_srgb8(srgb8) @ np.linalg.inv(SENSOR.ccm).T / gains


def create_image(camera_rgb, seed=0):
    """Return `camera_rgb` with the 0.5% of noise that a denoiser leaves."""
    noisy = camera_rgb * np.random.default_rng(seed).normal(1, 0.005, camera_rgb.shape)
    return LinearImage(np.rint(noisy.clip(0, 1) * 65535).astype(np.uint16), *camera_rgb.shape[:2])


def estimate_gains(camera_rgb, sensor=SENSOR):
    return AutoWhiteBalance().update(create_image(camera_rgb), sensor, "auto")


def track_gains(frames, method="auto"):
    white_balance = AutoWhiteBalance()
    images = (create_image(frame, seed) for seed, frame in enumerate(frames))
    return np.array([white_balance.update(image, SENSOR, method) for image in images])


def compute_angle(gains, expected_gains):
    """Return the angle in degrees between the illuminants that two sets of gains neutralize."""
    first, second = (vector / np.linalg.norm(vector) for vector in 1 / np.array([gains, expected_gains]))
    return np.degrees(np.arccos(min(first @ second, 1)))


@pytest.mark.parametrize("preset", SENSOR.white_balance)
@pytest.mark.parametrize("background", [100, 190])
def test_vivid_object_does_not_tint_gray(preset, background):
    gains = SENSOR.white_balance[preset]
    for colour in VIVID_COLOURS:
        estimate = estimate_gains(to_camera_rgb(create_scene(background, colour), gains))
        linear_gray = SENSOR.ccm @ (np.divide(estimate, gains) * decode_srgb8(background))
        assert np.ptp(255 * 1.055 * linear_gray ** (1 / 2.4)) <= 4, colour


@pytest.mark.parametrize("colour", [(30, 200, 40), (220, 30, 30), (240, 210, 20), (30, 60, 220)])
def test_default_image_of_gray_stays_neutral_beside_a_vivid_object(runtime, colour):
    image = runtime.process(simulate_raw_frame(create_scene(128, colour), electrons=2000))
    assert np.ptp(image[:, 70:].mean(axis=(0, 1))) <= 6


def test_colour_that_fills_the_frame_is_kept():
    for colour in [*VIVID_COLOURS, (135, 206, 235), (150, 100, 50), (90, 130, 50)]:
        shaded = to_camera_rgb(create_scene(colour)) * np.linspace(0.4, 1, SHAPE[1])[:, None]
        # This magenta has nearly equal channels, which is what infrared light gives.
        if np.ptp(np.log(shaded[0, 0])) > 0.4:
            assert compute_angle(estimate_gains(shaded), DAYLIGHT) < 1, colour


@pytest.mark.parametrize("sodium_rgb", [(1, 0.75, 0.01), (1, 0.7, 0.06), (1, 0.8, 0.12)])
def test_sodium_light_stays_orange(sodium_rgb):
    # Sodium light is nearly monochromatic, so surfaces differ mostly in brightness.
    reflectances = decode_srgb8(PHOTO).mean(axis=2, keepdims=True) * 0.7 + decode_srgb8(PHOTO) * 0.3
    gains = estimate_gains(0.6 * reflectances * sodium_rgb)
    red, green, blue = SENSOR.ccm @ np.multiply(gains, sodium_rgb)
    assert red > 1.3 * green > 2 * blue


@pytest.mark.parametrize("response", [(1, 1, 1), (1.08, 1, 0.93)])
def test_infrared_frame_is_gray(response):
    frame = 0.8 * decode_srgb8(PHOTO).mean(axis=2, keepdims=True) * response
    assert compute_angle(estimate_gains(frame), 1 / np.array(response)) < 0.3


def test_black_regions_do_not_make_a_frame_infrared():
    frame = to_camera_rgb(create_scene(180))
    frame[10:] = 0.002
    assert compute_angle(estimate_gains(frame), DAYLIGHT) < 0.5


@pytest.mark.parametrize("gains", [(1.5, 1, 1.5), (2.6, 1, 1.5), (1.1, 1, 2.7), (1.3, 1, 1.25)])
@pytest.mark.parametrize("presets", [SENSOR.white_balance, {}, {"chart": (1.9, 1, 1.7)}], ids=["stock", "none", "one"])
def test_gray_scene_is_balanced_outside_the_presets(gains, presets):
    scene = cv2.cvtColor(PHOTO, cv2.COLOR_RGB2GRAY)[..., None].repeat(3, 2)
    scene[:40] = PHOTO[:40]
    assert compute_angle(estimate_gains(to_camera_rgb(scene, gains), SENSOR.replace(white_balance=presets)), gains) < 3


def test_order_of_presets_does_not_change_a_varied_scene():
    frame = to_camera_rgb(PHOTO)
    warm_first = SENSOR.replace(white_balance={"a": TUNGSTEN} | SENSOR.white_balance)
    assert estimate_gains(frame, warm_first) == pytest.approx(estimate_gains(frame), rel=1e-4)


@needs_shared
def test_light_booth_of_another_sensor_is_gray(runtime):
    path = SHARED / "data/raw/chart_1920x1080_12bit_bggr.raw"
    image = runtime.process(read_raw(path, size=(1920, 1080), bits=12, black_level=0), strength=0)
    assert np.ptp(image[300:700, 250:400].mean(axis=(0, 1))) < 10


@pytest.mark.parametrize("clipped_rgb", [(1, 1, 1), (0.75, 1, 0.3)])
def test_clipped_pixels_are_ignored(clipped_rgb):
    frame = to_camera_rgb(create_scene(), SENSOR.white_balance["d65"])
    frame[10:] = clipped_rgb
    assert compute_angle(estimate_gains(frame), SENSOR.white_balance["d65"]) < 0.5


@pytest.mark.parametrize("method", ["auto", "gray-world"])
@pytest.mark.parametrize("level", [0.0, 1.0])
def test_unmeasurable_frames_hold_the_gains(method, level):
    blank, lit = np.full((*SHAPE, 3), level), to_camera_rgb(create_scene(), TUNGSTEN)
    gains = track_gains([blank, lit, *[blank] * 20], method)
    assert tuple(gains[0]) == SENSOR.default_wb_gains
    assert gains[1:] == pytest.approx(np.tile(TUNGSTEN, (21, 1)), rel=0.01)


def test_stream_follows_a_new_illuminant_smoothly():
    before, after = (to_camera_rgb(PHOTO, gains) for gains in (DAYLIGHT, TUNGSTEN))
    gains = track_gains([before] * 3 + [after] * 60)
    assert np.abs(np.diff(np.log(gains), axis=0)).max() < 0.1
    assert (np.diff(gains[:, 2]) > -0.005).all()
    assert compute_angle(gains[-1], estimate_gains(after)) < 0.5


@pytest.mark.parametrize("colour", [(30, 200, 40), (250, 215, 170), (190, 215, 250)])
def test_entering_object_does_not_move_the_gains(colour):
    """The pale colours are gray under other presets, so only the stream's history can tell them from gray."""
    fractions = [0, *np.linspace(0, 0.6, 20), *[0.6] * 10, *np.linspace(0.6, 0, 20)]
    gains = track_gains(to_camera_rgb(create_scene(110, colour, fraction)) for fraction in fractions)
    assert np.abs(np.log(gains / gains[0])).max() < 0.04


def test_stream_keeps_its_illuminant_when_a_colour_fills_the_frame():
    gray, green = (to_camera_rgb(create_scene(colour), TUNGSTEN) for colour in (128, (30, 200, 40)))
    assert compute_angle(track_gains([gray] + [green] * 40)[-1], TUNGSTEN) < 0.5


def test_gray_world_is_the_ratio_of_the_channel_means():
    frame = to_camera_rgb(create_scene(128, (30, 200, 40)))
    means = frame.mean(axis=(0, 1))
    assert track_gains([frame], "gray-world")[0] == pytest.approx(means.max() / means, rel=0.01)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"as_shot_gains": (2.4, 1, 1.3)}, (2.4, 1, 1.3)),
        ({"as_shot_gains": (1, 1, 1), "white_balance": {"as-shot": (1, 1, 1), "daylight": (2, 1, 1.5)}}, TUNGSTEN),
        ({"monochrome": True}, (1, 1, 1)),
    ],
)
def test_profile_can_determine_the_gains(changes, expected):
    scene = to_camera_rgb(create_scene(150, (200, 30, 30)), TUNGSTEN)
    assert estimate_gains(scene, SENSOR.replace(**changes)) == pytest.approx(expected, rel=0.02)


def test_neighbour_offsets_match_the_sample_order():
    rows, columns = np.indices((500, 500)) * 100
    samples = LinearImage(np.dstack([rows, columns, rows]).astype(np.uint16), 500, 500, white=50_000).sample()
    for offset in illuminant.NEIGHBOUR_OFFSETS:
        assert np.median(np.abs(samples[offset:] - samples[:-offset]).max(axis=1)) < 0.03


def test_ccm_is_interpolated_between_presets_and_not_extrapolated():
    cool, warm = np.array(SENSOR.ccm), np.eye(3)
    presets = {"warm": (1, 1, 4), "cool": (2, 1, 1), "no-ccm": (1.5, 1, 1.5)}
    sensor = SENSOR.replace(white_balance=presets, ccm_by_preset={"warm": warm, "cool": cool})
    for gains, warm_weight in [((2, 1, 1), 0), ((4, 1, 1), 0), ((1, 1, 4), 1), ((1, 1, 9), 1), ((3, 2, 3), 1 / 3)]:
        np.testing.assert_allclose(interpolate_ccm(sensor, gains), cool + warm_weight * (warm - cool), atol=1e-6)
    assert interpolate_ccm(SENSOR, TUNGSTEN) == SENSOR.ccm


@needs_shared
@pytest.mark.parametrize(("is_calibrated", "max_error"), [(True, 2.5), (False, 3.0)])
def test_mean_angular_error_on_measured_illuminants(monkeypatch, is_calibrated, max_error):
    monkeypatch.syspath_prepend(SHARED / "yardstick")
    select_presets, errors = importlib.import_module("white_balance").select_presets, []
    for path in sorted((SHARED / "data/illuminants").glob("*.npz")):
        data = np.load(path)
        sensor = SENSOR.replace(white_balance=select_presets(data["illuminants"])) if is_calibrated else SENSOR
        for image, measured in zip(data["images"], data["illuminants"], strict=True):
            errors.append(compute_angle(estimate_gains(image * (0.9 / image.max()), sensor), 1 / measured))
    assert np.mean(errors) <= max_error
