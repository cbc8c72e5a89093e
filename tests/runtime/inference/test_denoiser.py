"""Models whose contracts differ from those of the bundled models."""

import numpy as np
import pytest

from edgedenoise import Error, Runtime, Sensor
from edgedenoise_runtime.contract import TensorSpec
from runtime_support import RAW, SCENE, RecordingBackend, create_runtime
from support import GAINS, ORDERS, compute_max_abs_error, compute_psnr, simulate_raw_frame


class RawOutputBackend(RecordingBackend):
    def __init__(self):
        super().__init__("edge", output_format="raw")

    def run(self, inputs):
        cells = super().run(inputs)["clean"]
        channels = [3 * (4 * row + column) + 2 - row % 2 - column % 2 for row in range(4) for column in range(4)]
        return {"clean": np.ascontiguousarray(cells[..., channels])}


@pytest.mark.parametrize("order", ORDERS)
def test_raw_output_model_supports_every_output(order):
    raw = simulate_raw_frame(SCENE[:-1, :-3], order, 80)
    rgb_stream = create_runtime(bayer=order).open_stream(white_balance=GAINS)
    raw_stream = Runtime(RawOutputBackend(), Sensor.load("os04a10", bayer=order)).open_stream(white_balance=GAINS)
    assert (raw_stream.process(raw, output="raw") == rgb_stream.process(raw, output="raw")).all()
    for strength in (0.5, 1):
        assert compute_psnr(raw_stream.process(raw, strength=strength), rgb_stream.process(raw, strength=strength)) > 32
    assert np.abs(raw_stream.statistics.zone_means - rgb_stream.statistics.zone_means).mean() < 0.01


@pytest.mark.parametrize("output", ["srgb8", "raw"])
def test_white_balanced_model_gets_the_gains_once(output):
    backend, raw = RecordingBackend("edge", white_balanced=True), simulate_raw_frame(np.full((64, 64, 3), 150))
    actual, expected = Runtime(backend).process(raw, output=output), create_runtime().process(raw, output=output)
    assert np.ptp(backend.calls[0]["cells"].mean(axis=(0, 1, 2))) < 3
    phase_means = [image.reshape(32, 2, 32, -1).mean(axis=(0, 2)) for image in (actual, expected)]
    np.testing.assert_allclose(*phase_means, rtol=0.03)


def test_output_that_contradicts_the_contract_is_rejected():
    with pytest.raises(Error, match=r"output 'clean' is uint8 \(1, 32, 40, 48\), but its contract"):
        Runtime(RecordingBackend("edge", output_format="raw")).process(RAW)


class IdentitySrgbBackend(RecordingBackend):
    def __init__(self):
        spec = TensorSpec(1)
        super().__init__("edge", domain="srgb", curve="srgb", input_curve="srgb", input=spec, output=spec)

    def run(self, inputs):
        return {"clean": inputs["cells"].copy()}


@pytest.mark.parametrize("options", [{}, {"tone_curve": "lift-shadows", "digital_gain": 0.5}, {"monochrome": True}])
def test_srgb_model_gets_each_isp_stage_once(options):
    actual = Runtime(IdentitySrgbBackend()).process(RAW, GAINS, **options)
    assert compute_max_abs_error(actual, create_runtime().process(RAW, GAINS, strength=0, **options)) <= 2


def test_srgb_model_takes_images_and_bursts_of_them():
    stream = Runtime(IdentitySrgbBackend()).open_stream()
    assert (stream.process(SCENE) == SCENE).all()
    assert (stream.process_burst([SCENE // 2, SCENE // 2 + 2], strength=0.5) == SCENE // 2 + 1).all()
    with pytest.raises(Error, match="no raw output"):
        stream.process(RAW, output="raw")
