import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest

from edgedenoise import Sensor
from edgedenoise_bench import artefacts, point_sources, quality, sensor_variations
from edgedenoise_bench.methods import create_still_method
from support import SHARED, load_reference_scorer, needs_shared

SENSOR = Sensor.load("os04a10")


@needs_shared
def test_eval_agrees_with_reference_scorer(cli):
    Path("images").mkdir()
    for path in sorted((SHARED / "data/train").glob("cid22*"))[:3]:
        shutil.copy(path, "images")
    scorer, result = load_reference_scorer(), cli("eval images --no-artefacts --json").json
    expected = scorer.score(scorer.product(), scorer.photos_in(Path("images")))
    actual = {(score["scene"], score["gain_db"]): score["psnr_db"] for score in result["cells"]}
    assert actual == pytest.approx(expected, abs=0.25)
    assert result["noisy_mean_db"] == pytest.approx(scorer.noisy_mean(expected), abs=0.06)
    assert result["noise"] == "simulated"


def test_eval_measures_int8_cost(cli, photos):
    result = cli("eval --against-float --no-artefacts --json", photos).json
    assert result["photos"] == 6 and abs(result["int8_cost_db"]["noisy_mean"]) < 0.3
    assert all(0.5 < score["ssim"] <= 1 for score in result["cells"])


def test_raw_output_model_is_compared_with_raw_output_in_float(cli, photos):
    assert cli("export edge-lite --int8 --format raw -o raw.onnx").code == 0
    result = cli("eval --model raw.onnx --against-float --no-artefacts --json", photos).json
    assert abs(result["int8_cost_db"]["noisy_mean"]) < 0.15


def test_eval_reports_artefacts_by_default(cli, photos, monkeypatch):
    monkeypatch.setattr(artefacts, "GAINS_DB", (45,))
    monkeypatch.setattr(point_sources, "GAINS_DB", (32,))
    monkeypatch.setattr(sensor_variations, "GAINS_DB", ())
    monkeypatch.setattr(sensor_variations, "DIGITAL_GAINS", (32,))
    result = cli("eval --json", photos).json
    released_keys = {"gain_db", "shift", "pattern", "border_ratio", "stuck_pixels", "row_noise_left", "maze"}
    assert released_keys <= result["artefacts"][0].keys()
    assert result["sensor_variations"][0]["variation"]["digital_gain"] == 32
    assert result["point_sources"][0]["flux_kept"]["1.2"] > 0.8


def test_test_pairs_are_repeatable(photos):
    first, second = (
        next(quality.generate_test_pairs(quality.find_images(photos), SENSOR, "dim", 45))[0] for _ in range(2)
    )
    np.testing.assert_array_equal(first.pixels, second.pixels)


def test_isp_stages_of_profile_do_not_change_scores(runtime, photos):
    profile = dataclasses.replace(
        SENSOR, lens_shading=(((2.0, 2.0, 2.0),) * 2,) * 2, tone_curve="lift-shadows", size=(1920, 1080)
    )
    method, paths = create_still_method(runtime), quality.find_images(photos)[:1]
    actual, expected = (quality.score_stills(lambda *_: method, paths, sensor, False) for sensor in (profile, SENSOR))
    assert actual == expected
