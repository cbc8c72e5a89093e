import numpy as np
import pytest

from edgedenoise import Sensor
from edgedenoise_runtime.physics import bayer, simulation
from support import ORDERS, simulate_clean_mosaic


@pytest.mark.parametrize("order", ORDERS)
def test_unprocessing_inverts_the_thesis_matrix(order):
    scene = np.random.default_rng(0).random((6, 8, 3))
    actual = simulation.simulate_clean_mosaic(scene, Sensor.load("os04a10", bayer=order))
    np.testing.assert_allclose(actual, simulate_clean_mosaic(scene, order), atol=2e-4)


def test_cell_channels_are_ordered_by_row_column_colour():
    image = np.arange(4 * 4 * 3).reshape(1, 4, 4, 3)
    cells = bayer.space_to_depth(image, 2)
    assert cells[0, 0, 1].tolist() == [6, 7, 8, 9, 10, 11, 18, 19, 20, 21, 22, 23]
    assert (bayer.depth_to_space(cells, 2) == image).all()
