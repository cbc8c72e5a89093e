import shutil
import subprocess

import numpy as np
import pytest

from edgedenoise import RawFrame, Sensor
from runtime_support import RAW, SCENE, create_raw_frame
from support import ORDERS, decode_srgb8, simulate_raw_frame


def test_rgb_outputs_agree(runtime):
    srgb8, srgb16, linear = (runtime.process(RAW, output=output) for output in ("srgb8", "srgb16", "linear"))
    assert (srgb16.dtype, linear.dtype) == (np.uint16, np.float32)
    assert np.abs(srgb16 / 257 - srgb8).max() < 0.7
    assert np.abs(decode_srgb8(srgb16 / 257) - linear).max() < 1e-4


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")
def test_nv12_matches_ffmpeg(runtime):
    conversion = "-vf scale=out_color_matrix=bt709:out_range=tv:flags=area+accurate_rnd -pix_fmt nv12"
    command = f"ffmpeg -v error -f rawvideo -pix_fmt rgb24 -s 160x128 -i - {conversion} -f rawvideo -".split()
    expected = subprocess.run(command, input=runtime.process(RAW).tobytes(), capture_output=True, check=True).stdout
    error = np.abs(runtime.process(RAW, output="nv12") - np.frombuffer(expected, np.uint8).reshape(192, -1).astype(int))
    assert error[:128].max() <= 1
    assert error[128:].mean() < 0.5


@pytest.mark.parametrize("order", ORDERS)
def test_raw_output_is_the_denoised_mosaic_at_the_input_levels(runtime, order):
    noisy, clean = (simulate_raw_frame(SCENE, order, electrons, 12, 256).astype(int) for electrons in (200, 1e9))
    frame = create_raw_frame(noisy.astype(np.uint16), bayer=order, bits=12)
    assert np.abs(runtime.process(frame, output="raw") - clean).mean() < 0.6 * np.abs(noisy - clean).mean()
    assert (runtime.process(frame, output="raw", strength=0) == noisy.clip(256)).all()


def test_raw_bits_keeps_precision_below_the_sensor_lsb(runtime):
    raw = simulate_raw_frame(SCENE, electrons=4000, bits=8, black=16, exposure=0.05)
    frame = create_raw_frame(raw.astype(np.uint8), bits=8, black_level=16)
    narrow, wide = runtime.process(frame, output="raw"), runtime.process(frame, output="raw", raw_bits=12)
    assert (narrow.dtype, wide.dtype) == (np.uint8, np.uint16)
    assert np.abs(wide / 16 - narrow).max() <= 0.5
    assert len(np.unique(wide)) > 3 * len(np.unique(narrow))


@pytest.mark.parametrize(("alignment", "input_shift"), [("high", 6), ("high14", 4)])
@pytest.mark.parametrize("raw_bits", [10, 12])
def test_raw_output_keeps_the_alignment(runtime, alignment, input_shift, raw_bits):
    raw, options = simulate_raw_frame(SCENE, bits=10, black=64), {"output": "raw", "raw_bits": raw_bits}
    expected = runtime.process(create_raw_frame(raw, bits=10), **options) << input_shift + 10 - raw_bits
    actual = runtime.process(create_raw_frame(raw << input_shift, bits=10, alignment=alignment), **options)
    assert (actual == expected).all()


@pytest.mark.parametrize("is_monochrome_sensor", [False, True])
def test_monochrome_output_is_the_signal_without_chroma(runtime, is_monochrome_sensor):
    gray = SCENE[..., 1]
    raw = (np.random.default_rng(0).poisson(decode_srgb8(gray) * 200) / 200 * 65535).clip(0, 65535).astype(np.uint16)
    frame = RawFrame(raw, Sensor.load("os04a10", monochrome=is_monochrome_sensor))
    options = {} if is_monochrome_sensor else {"monochrome": True}
    image = runtime.process(frame, **options)
    assert not np.ptp(image, axis=2).any()
    assert np.abs(image[..., 0] - gray.astype(int)).mean() < 4
    assert (runtime.process(frame, output="nv12", **options)[128:] == 128).all()
