import numpy as np
import pytest

from edgedenoise import Runtime, Sensor
from edgedenoise_runtime.isp import reference
from edgedenoise_runtime.isp.parameters import IspParameters
from runtime_support import RAW, RecordingBackend, create_raw_frame
from support import ORDERS


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("input_curve", ["sqrt", "signed_sqrt"])
def test_network_input_matches_the_formula(order, input_curve):
    black_levels = (200, 260, 300, 380)
    sensor = Sensor(bayer=order, bits=12, black_level=black_levels, white_level=4000, plausibility_checks=False)
    raw = (4095 * np.random.default_rng(0).random((30, 30)) ** 2).astype(np.uint16)
    black = np.tile(np.reshape(black_levels, (2, 2)), (15, 15))
    signal = ((raw - black) / (4000 - black) * 2).clip(-1 / 16, 1)
    signed_root = np.sign(signal) * np.sqrt(np.abs(signal))
    expected = 51 + 204 * signed_root if input_curve == "signed_sqrt" else 255 * signed_root.clip(0)

    backend = RecordingBackend("edge", input_curve=input_curve, split_digital_gain=False)
    Runtime(backend, sensor).process(raw, digital_gain=2, input_gain=2)
    codes = backend.calls[0]["cells"].reshape(8, 8, 4, 4).swapaxes(1, 2).reshape(32, 32)
    top, left = divmod(order.index("B"), 2)
    assert np.abs(codes[top : top + 30, left : left + 30] - expected).max() <= 0.501
    parameters = IspParameters(sensor, input_gains=(2, 2, 2))
    np.testing.assert_allclose(255 * reference.preprocess_mosaic(raw, parameters, input_curve), expected, atol=1e-6)


def test_values_above_the_white_level_are_white(runtime):
    actual, expected = (runtime.process(create_raw_frame(raw, white_level=30000)) for raw in (RAW, RAW.clip(0, 30000)))
    assert (actual == expected).all()
