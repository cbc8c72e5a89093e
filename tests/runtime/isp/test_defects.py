import numpy as np
import pytest

from edgedenoise_runtime.isp.defects import correct_defects
from runtime_support import create_raw_frame
from support import GAINS, simulate_raw_frame

FLAT_RAW = simulate_raw_frame(np.full((128, 160, 3), 100), electrons=5000)


def test_blank_and_garbled_border_rows_are_replaced(runtime):
    raw = FLAT_RAW.copy()
    raw[0], raw[1] = 0, np.roll(raw[1], 1)
    assert np.abs(runtime.process(raw, GAINS)[:2].mean((0, 1)) - 100).max() < 4


@pytest.mark.parametrize("region", [np.s_[40:43, 50:53], np.s_[:3, :3], np.s_[:, 77], np.s_[30:60, 130:]], ids=str)
def test_defect_map_removes_clusters(runtime, region):
    raw = FLAT_RAW.copy()
    raw[region] = 65535
    frame = create_raw_frame(raw, defects=np.argwhere(raw == 65535)[:, ::-1])
    assert np.abs(runtime.process(frame, GAINS).astype(int) - 100).max() < 10
    assert runtime.process(frame, GAINS, defects=False).max() > 150
    assert (raw[region] == 65535).all()


def test_replacement_is_exact_on_a_gradient():
    expected = (np.add.outer(30 * np.arange(16), 7 * np.arange(16)) + np.tile([[0, 900], [900, 300]], (8, 8))).astype(
        "u2"
    )
    raw = expected.copy()
    raw[6:8, 8:10] = 0
    assert (correct_defects(raw, ((8, 6), (9, 6), (8, 7), (9, 7)), 4095) == expected).all()
