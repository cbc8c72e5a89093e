import contextlib
import dataclasses
import json
import tomllib
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from edgedenoise import Error, Sensor
from edgedenoise_runtime.sensor import IDENTITY, PROFILE_DIRECTORY
from support import ROOT

PROFILE = (PROFILE_DIRECTORY / "os04a10.toml").read_text()


def load_profile(text):
    Path("p.toml").write_bytes(text.encode())
    return Sensor.load("p.toml")


@pytest.mark.parametrize(
    ("changes", "black_level"),
    [
        ({}, 0),
        ({"bits": 10}, 64),
        ({"bits": 12}, 256),
        ({"packing": "raw12"}, 256),
        ({"packing": "RAW14"}, 1024),
        ({"packing": "pisp"}, 4096),
        ({"bits": 12, "black_level": 0}, 0),
    ],
)
def test_depth_implies_black_level(changes, black_level):
    assert Sensor.load("os04a10", **changes).black_level == black_level


def test_new_depth_scales_levels():
    sensor = load_profile('bayer = "RGGB"\nbits = 12\nblack_level = [240, 244, 244, 248]\nwhite_level = 4000').replace(
        bits=10
    )
    assert (sensor.black_level, sensor.effective_white_level) == ((60, 61, 61, 62), 1000)


@pytest.mark.parametrize(
    "text",
    [
        PROFILE.replace("\n", "\r\n"),
        "\ufeff" + PROFILE,
        PROFILE.replace('"BGGR"', '" bggr"'),
        PROFILE.replace("= 16", "= 16.0"),
    ],
)
def test_profile_variants_load_identically(text):
    assert load_profile(text) == Sensor.load("os04a10")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("black_level = 0", "blak_level = 0", "did you mean 'black_level'"),
        ("nsat", "n_sat", "noise.n_sat"),
        ("version = 1", "version = 2", "format version 2"),
        ("bits = 16", 'bits = "16"', "bits must be an integer"),
        ("bits = 16", "", "bits is missing"),
        ("bits = 16", "bits = 17", "from 8 to 16"),
        ("black_level = 0", "black_level = nan", "finite"),
        ("black_level = 0", "black_level = 70000", "below the white level"),
        ("1.5874", "2.5874", "sum to 1"),
        ('"BGGR"', "BGGR", "not valid TOML"),
    ],
)
def test_invalid_profile_reports_error(old, new, message):
    with pytest.raises(Error, match=message):
        load_profile(PROFILE.replace(old, new))


def test_unknown_names_report_error():
    with pytest.raises(Error, match="neither a file nor one of os04a10"):
        Sensor.load("imx999")
    with pytest.raises(Error, match="did you mean 'bayer'"):
        Sensor.load("os04a10", bayr="RGGB")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"packing": "pisp", "bits": 12}, "holds 16 bits"),
        ({"alignment": "high14"}, "9 to 14 bits"),
        ({"offset": -1}, "offset must be from 0"),
        ({"frame_stride": 0}, "frame_stride must be from 1"),
        ({"metadata_rows": [2, 5000]}, "metadata_rows must be from 0 to 1024"),
        ({"as_shot_gains": [0, 1, 1]}, "as_shot_gains"),
        ({"ccm_by_preset": {"d55": IDENTITY}}, "ccm_by_preset.d55 needs a white_balance preset"),
        ({"ccm_by_preset": {"d65": [[1, 1, 1]] * 3}}, "each row of ccm_by_preset.d65"),
        ({"lens_shading": []}, "rows of lens_shading"),
        ({"lens_shading": [[[1, 1, 1]] * 2, [[1, 1, 1]] * 3]}, "row 1 of lens_shading has 3 entries"),
        ({"lens_shading": [[[1, 1, 1]] * 2, [[1024, 1, 1]] * 2]}, "lens_shading row 1 gains"),
        ({"defects": [[1080, 1919]], "size": [1920, 1080]}, r"\[1080, 1919\].*1920x1080"),
        ({"defects": [[-1, 0]]}, "defects"),
        ({"tone_curve": [0.5]}, "entries of tone_curve"),
        ({"tone_curve": [0, 128, 255]}, "full scale"),
        ({"tone_curve": [0, 0.6, 0.5, 1]}, "entry 2 is below entry 1"),
        ({"tone_curve": "lift"}, "lift-shadows"),
    ],
)
def test_invalid_fields_report_error(changes, message):
    with pytest.raises(Error, match=message):
        Sensor.load("os04a10", **changes)


@pytest.mark.parametrize("line", ["monochrome = true", 'bayer = "Mono"'])
def test_monochrome_profile_needs_no_bayer_order(line):
    assert load_profile(f"bits = 10\n{line}").monochrome


def test_profile_calibrated_by_release_0_3_loads_completely():
    path = ROOT / "tests/released/profile-1.toml"
    actual = json.loads(json.dumps(dataclasses.asdict(Sensor.load(path))))
    expected = tomllib.loads(path.read_text())
    assert {key: actual[key] for key in expected} == expected


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.integers(0, 20) | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)


@settings(suppress_health_check=list(HealthCheck), max_examples=400)
@given(st.dictionaries(st.sampled_from(list(Sensor.__dataclass_fields__)), VALUES, max_size=2))
def test_any_values_give_a_sensor_or_an_error(changes):
    with contextlib.suppress(Error):
        sensor = Sensor.load("os04a10", **changes)
        assert 0 <= min(sensor.black_levels) < sensor.effective_white_level <= 65535


@settings(suppress_health_check=list(HealthCheck))
@given(st.integers(0, len(PROFILE)), st.integers(0, 9), st.text(max_size=6))
def test_any_edit_gives_a_sensor_or_an_error(offset, deleted_count, inserted):
    with contextlib.suppress(Error):
        assert 8 <= load_profile(PROFILE[:offset] + inserted + PROFILE[offset + deleted_count :]).bits <= 16
