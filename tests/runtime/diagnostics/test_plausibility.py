import numpy as np
import pytest
import skimage.data

from edgedenoise import Error, Sensor
from edgedenoise_runtime.diagnostics.validator import FrameValidator
from raw_formats import encode_frame
from support import SHARED, create_test_image, decode_srgb8, needs_shared, simulate_clean_mosaic, simulate_raw_frame

SCENE = create_test_image(192, 288)
GRAY = np.full_like(SCENE, 128)
PHOTOS = [SCENE, skimage.data.coffee()[50:306, 100:484], skimage.data.chelsea()[:256, :384]]
RAW12 = simulate_raw_frame(SCENE, bits=12, black=256, exposure=0.5)
RAW16 = simulate_raw_frame(SCENE)


def validate(raw, fields):
    """`fields` is None for the default sensor with an unstated depth."""
    return FrameValidator().validate(raw, Sensor.load("os04a10", **fields or {}), fields is not None).pixels


def simulate_os04a10(signal, gain_db, bits=16, black_level=0):
    gain, rng = 10 ** (gain_db / 20) / 4.1433, np.random.default_rng(0)
    analog_gain = min(gain, 15.5)
    read_sigma = gain / analog_gain * np.hypot(analog_gain * 2.6e-4, 6.7e-4)
    noisy = rng.poisson(signal.clip(0) * 3350 / gain) * gain / 3350 + rng.normal(0, read_sigma, signal.shape)
    return np.rint(black_level + noisy * (2**bits - 1 - black_level)).clip(0, 2**bits - 1).astype(np.uint16)


CONTRADICTIONS = {
    "beyond the depth": (simulate_raw_frame(SCENE, bits=14), {"bits": 12}, "beyond the 4095"),
    "10 bits as 12": (simulate_raw_frame(SCENE, bits=10, black=64, exposure=3), {"bits": 12}, "clip at 1023"),
    "12 bits as 16": (simulate_raw_frame(SCENE, bits=12, black=256, exposure=3), {}, "clip at 4095"),
    "dim 10 bits as 12": (RAW12 >> 2, {"bits": 12}, "below the black level 256.*bits if the frame has 10"),
    "no pedestal": (RAW16 >> 4, {"bits": 12}, "below the black level 256.*--black-level"),
    "flat below black": (np.full((64, 64), 70, np.uint16), {"bits": 12}, "below the black level 256"),
    "green diagonal": (simulate_raw_frame(SCENE, "GRBG"), {}, "GRBG or GBRG, not BGGR"),
    "other green diagonal": (simulate_raw_frame(SCENE, "RGGB"), {"bayer": "GBRG"}, "BGGR or RGGB, not GBRG"),
    "unstated 12 bits": (RAW12, None, "looks like 12 bits"),
    "unstated 10 bits": (RAW12 >> 2, None, "looks like 10 bits"),
    "unstated flat": (simulate_raw_frame(GRAY, electrons=3000, bits=12, black=256), None, "looks like 12 bits"),
    "unstated, no pedestal": (simulate_raw_frame(SCENE, bits=12, exposure=0.8), None, "looks like 12 bits"),
    "alignment": (RAW12, {"bits": 12, "alignment": "high", "black_level": 0}, "alignment is high"),
    "swapped size": (RAW16.reshape(288, 192), {}, "width and height are swapped.*288x192"),
    "wrong size": (RAW16.reshape(-1, 256), {}, "256x216, so the size is wrong"),
    "swapped bytes": (RAW16.byteswap(), {}, "byte_order big"),
    "swapped 12-bit words": (RAW12.byteswap(), {"bits": 12}, "byte_order big"),
    "swapped MSB-aligned words": ((RAW12 << 4).byteswap(), {"bits": 12, "alignment": "high"}, "byte_order big"),
    "PiSP as 8 bits": (encode_frame(RAW12 << 4, 16, "pisp"), {"bits": 8}, "packing pisp"),
    "RAW10 as 8 bits": (encode_frame(RAW12 >> 2, 10, "raw10"), {"bits": 8}, "look like raw10"),
    "words as 8 bits": (encode_frame(RAW12, 12), {"bits": 8}, "look like 16-bit words"),
}


@pytest.mark.parametrize(("raw", "fields", "message"), CONTRADICTIONS.values(), ids=CONTRADICTIONS)
def test_contradiction_is_rejected_unless_overridden(raw, fields, message):
    with pytest.raises(Error, match=message):
        validate(raw, fields)
    sensor = Sensor.load("os04a10", plausibility_checks=False, **fields or {})
    assert FrameValidator().validate(raw, sensor, fields is not None).pixels.shape == raw.shape


@pytest.mark.parametrize("gain_db", [0, 32, 45, 54])
@pytest.mark.parametrize("photo_index", range(3))
def test_errors_are_found_at_every_gain(photo_index, gain_db):
    signal = simulate_clean_mosaic(decode_srgb8(PHOTOS[photo_index])) / 4
    dim_raw12 = simulate_os04a10(signal, gain_db, 12, 256)
    with pytest.raises(Error, match="no bit depth was stated"):
        validate(dim_raw12, None)
    with pytest.raises(Error, match="pisp"):
        validate(encode_frame(dim_raw12 << 4, 16, "pisp"), {"bits": 8})


@pytest.mark.parametrize(("bits", "black_level"), [(16, 0), (12, 256), (10, 64), (8, 0)])
@pytest.mark.parametrize("electrons", [14, 400, 13000])
def test_correct_frames_are_accepted_at_any_exposure(bits, black_level, electrons):
    for scene in (SCENE[:128, :160], GRAY[:128, :160]):
        for exposure in (0, 0.002, 0.03, 1, 8, 1000):
            raw = simulate_raw_frame(scene, electrons=electrons, bits=bits, black=black_level, exposure=exposure)
            raw = raw.astype(np.uint8) if bits == 8 else raw
            np.testing.assert_array_equal(validate(raw, {"bits": bits} if bits < 16 else None), raw)


def create_unusual_frames():
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:192, :288]
    luminance = decode_srgb8(SCENE[..., 1])
    green_lit = luminance * np.tile([[0.05, 0.8], [0.8 * 1.03, 0.05]], (96, 144))
    return {
        "dim infrared": simulate_os04a10(0.005 + 0.04 * luminance, 6),
        "green light and green imbalance": simulate_os04a10(green_lit, 12),
        "uniform noise": rng.integers(0, 65536, x.shape),
        "constant": np.full(x.shape, 1023),
        "gradient": x * 200 + y,
        "dim gradient": x * 3 + y * 2,
        "horizontal stripes": y // 3 % 2 * 60000,
        "slanted stripes": 30000 + 20000 * np.sin((y + x / 20) / 1.5),
        "slanted edge": (y + x / 11 > 100) * 50000 + 5000,
        "checkerboard": (x // 8 + y // 8) % 2 * 65535,
        "zone plate": 30000 + 25000 * np.cos(((x - 144) ** 2 + (y - 96) ** 2) / 300),
        "row noise": 3000 + rng.normal(0, 500, (192, 1)) + rng.normal(0, 100, x.shape),
        "8 bits in the high byte": RAW16 & 0xFF00,
        "letterbox": RAW16 * (abs(y - 96) < 60),
        "tiny": RAW16[:2, :3],
        "narrow": RAW16[:, :41],
    }


@pytest.mark.parametrize("name", create_unusual_frames())
def test_unusual_frames_are_accepted(name):
    raw = create_unusual_frames()[name].astype(np.uint16)
    np.testing.assert_array_equal(validate(raw, None), raw)
    np.testing.assert_array_equal(validate((raw >> 8).astype(np.uint8), {"bits": 8}), raw >> 8)


def test_zero_padding_is_not_below_the_black_level():
    raw = np.pad(RAW12, ((0, 21), (0, 50)))
    np.testing.assert_array_equal(validate(raw, {"bits": 12}), raw)


def test_monochrome_sensor_has_no_green_diagonal():
    raw = simulate_raw_frame(SCENE, "GRBG")
    np.testing.assert_array_equal(validate(raw, {"monochrome": True}), raw)


@needs_shared
def test_real_frame_without_pedestal_names_the_implied_black_level():
    raw = np.fromfile(SHARED / "data/raw/chart_1920x1080_12bit_bggr.raw", "<u2").reshape(1080, 1920)
    with pytest.raises(Error, match="black level 256"):
        validate(raw, {"bits": 12})
    with pytest.raises(Error, match="swapped"):
        validate(raw.reshape(1920, 1080), {"bits": 12, "black_level": 0})
    np.testing.assert_array_equal(validate(raw, {"bits": 12, "black_level": 0}), raw)
