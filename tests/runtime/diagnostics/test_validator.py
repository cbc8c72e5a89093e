import numpy as np
import pytest

from edgedenoise import Error, Sensor
from edgedenoise_runtime.diagnostics.validator import MAX_FEATURELESS_FRAMES, FrameValidator
from support import create_test_image, simulate_raw_frame

SENSOR = Sensor.load("os04a10", bits=12)
FRAME, WRONG_ORDER, DARK = (
    simulate_raw_frame(create_test_image(), order, bits=12, black=256, exposure=exposure)
    for order, exposure in (("BGGR", 1), ("GRBG", 1), ("BGGR", 0))
)
BLANK = np.zeros_like(FRAME)


def validate_stream(frames):
    validator = FrameValidator()
    return [validator.validate(frame, SENSOR) for frame in frames][-1]


def set_samples(index, value=60000):
    frame = FRAME.copy()
    frame[index] = value
    return frame


@pytest.mark.parametrize("index", [(0, 0), (50, 50)])
@pytest.mark.parametrize("first_frame", [FRAME, BLANK, DARK], ids=["scene", "blank", "dark"])
def test_out_of_range_sample_is_clamped_after_the_first_frame(first_frame, index):
    corrupt = set_samples(index)
    with pytest.raises(Error, match="values up to 60000"):
        validate_stream([corrupt])
    result = validate_stream([first_frame, corrupt])
    np.testing.assert_array_equal(result.pixels, set_samples(index, 4095))
    assert (result.out_of_range_count, corrupt[index]) == (1, 60000)


@pytest.mark.parametrize(("row", "source_row"), [(0, 2), (1, 3), (-1, -3)])
def test_embedded_data_in_an_outer_row_is_replaced(row, source_row):
    result = validate_stream([set_samples(np.s_[row, :16])])
    np.testing.assert_array_equal(result.pixels, set_samples(row, FRAME[source_row]))


@pytest.mark.parametrize("leading_frames", [[BLANK], [BLANK, BLANK, DARK, DARK]], ids=["blank", "dark"])
def test_checks_continue_until_a_frame_shows_a_scene(leading_frames):
    with pytest.raises(Error, match="other diagonal"):
        validate_stream([*leading_frames, WRONG_ORDER])


def test_wrong_depth_is_rejected_after_a_blank_frame():
    with pytest.raises(Error, match="beyond the 4095"):
        validate_stream([BLANK, FRAME << 2])


@pytest.mark.parametrize("leading_frames", [[FRAME], [DARK] * MAX_FEATURELESS_FRAMES], ids=["scene", "long darkness"])
def test_running_stream_is_not_stopped_by_a_heuristic(leading_frames):
    np.testing.assert_array_equal(validate_stream([*leading_frames, WRONG_ORDER]).pixels, WRONG_ORDER)


def test_new_frame_size_restarts_the_checks():
    with pytest.raises(Error, match="other diagonal"):
        validate_stream([FRAME[:64], WRONG_ORDER])


def test_rejected_frame_does_not_end_the_checks():
    validator = FrameValidator()
    for _ in range(2):
        with pytest.raises(Error, match="other diagonal"):
            validator.validate(WRONG_ORDER, SENSOR)
