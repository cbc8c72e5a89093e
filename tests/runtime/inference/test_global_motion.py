import cv2
import numpy as np
import pytest

from edgedenoise_runtime.inference import cell_layout, global_motion
from runtime_support import create_runtime
from support import GAINS, compute_psnr, create_test_image, simulate_raw_frame

IMAGE = cv2.GaussianBlur(create_test_image(400, 400), (0, 0), 1)


def crop_scene(down, right):
    """Return a crop of IMAGE in which the content has moved by these numbers of pixels."""
    matrix = np.array([[1, 0, right - 48], [0, 1, down - 48]], float)
    return cv2.warpAffine(IMAGE, matrix, (320, 288), flags=cv2.INTER_CUBIC)


def encode_cells(scene, electrons, seed=0, dtype=np.uint8):
    codes = np.rint(255 * np.sqrt(simulate_raw_frame(scene, electrons=electrons, seed=seed) / 65535))
    return cell_layout.convert_to_cells((codes - 128 * (dtype == np.int8)).astype(dtype), 4)


@pytest.mark.parametrize("motion", [(0, 0.8), (-3, 1), (14.5, -19)])
def test_shift_is_estimated_within_half_a_pixel(motion):
    shift = global_motion.estimate_shift(encode_cells(crop_scene(*motion), 80), encode_cells(crop_scene(0, 0), 800, 1))
    assert np.multiply(shift, 2) == pytest.approx(motion, abs=0.5)


def test_static_camera_has_no_shift_with_a_large_moving_object_or_a_flat_scene():
    scene, flat = crop_scene(0, 0), np.full((288, 320, 3), 90)
    with_object = scene.copy()
    with_object[:, :150] = crop_scene(2, 6)[:, :150]
    for previous, current in ((scene, scene), (scene, with_object), (flat, flat)):
        assert global_motion.estimate_shift(encode_cells(current, 80), encode_cells(previous, 800, 1)) is None


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.float32])
@pytest.mark.parametrize(("motion", "tolerance"), [((4, -6), 0.1), ((-3, 1.4), 1)])
def test_shifted_average_matches_the_moved_scene(dtype, motion, tolerance):
    average, expected = (encode_cells(crop_scene(*offset), 1e12, dtype=dtype) for offset in ((0, 0), motion))
    actual = global_motion.shift_average(average, (motion[0] / 2, motion[1] / 2))
    assert actual.dtype == dtype
    assert np.abs(actual.astype(float) - expected)[:, 3:-3, 3:-3].mean() < tolerance


def test_alignment_lowers_the_error_of_a_pan():
    scenes = [crop_scene(1.3 * index, -3.1 * index) for index in range(7)]
    frames = [simulate_raw_frame(scene, electrons=40, black=4096, seed=seed) for seed, scene in enumerate(scenes)]
    runtime = create_runtime("edge-video", black_level=4096)
    aligned, unaligned = (list(runtime.stream(frames, GAINS, align=align))[-1] for align in (True, False))
    assert compute_psnr(aligned, scenes[-1]) > compute_psnr(unaligned, scenes[-1]) + 0.7
