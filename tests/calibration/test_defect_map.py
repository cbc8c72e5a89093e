import numpy as np

from calibration.simulated_sensor import simulate_frame
from edgedenoise import Runtime, Sensor

CLUSTER = np.s_[50:54, 101:105]


def test_defects_are_found_and_transients_are_not(cli):
    low, high = (np.array([simulate_frame(0, gain, seed=seed) for seed in range(3)]) for gain in (1, 16))
    low[:, 7, 200], low[:, 0, 0], low[:, 90, 31], high[:, 191, 255] = 4095, 300, 0, 600
    low[1, 20, 20] = 4095
    np.save("low.npy", low)
    np.save("high.npy", high)
    assert cli("calibrate --bits 12 --dark 1=low.npy --dark 16=high.npy").code == 0
    assert Sensor.load("sensor.toml").defects == ((0, 0), (200, 7), (31, 90), (255, 191))


def test_calibrated_map_removes_a_cluster(cli):
    dark, scene = simulate_frame(0), simulate_frame(0.1)
    dark[CLUSTER] = scene[CLUSTER] = 3500
    np.save("dark.npy", dark)
    assert cli("calibrate --bits 12 --dark 1=dark.npy").code == 0
    runtime = Runtime(sensor="sensor.toml")
    corrected, uncorrected = (runtime.open_stream(defects=defects).process(scene) for defects in (None, False))
    background = np.median(corrected, axis=(0, 1))
    assert np.abs(uncorrected[CLUSTER] - background).max() > 100
    assert np.abs(corrected[CLUSTER] - background).max() < 10


def test_light_spot_is_not_a_defect(cli):
    dark = simulate_frame(0)
    dark[40:60, 40:60] = 2000
    np.save("dark.npy", dark)
    assert cli("calibrate --bits 12 --dark 1=dark.npy").fails_with("is not dark")


def test_defect_map_can_be_disabled(cli):
    dark = simulate_frame(0)
    dark[CLUSTER] = 3500
    np.save("dark.npy", dark)
    assert cli("calibrate --bits 12 --dark 1=dark.npy --no-defect-map").code == 0
    assert Sensor.load("sensor.toml").defects == ()
