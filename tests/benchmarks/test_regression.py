import dataclasses
import json
from pathlib import Path

import pytest

from edgedenoise import Error
from edgedenoise_bench import regression
from edgedenoise_bench.result import BenchmarkResult
from support import ROOT

# Written by release 0.3.0, with `bench --target imx93 --save` and RELEASED_OPTIONS.
RELEASED_PATH = ROOT / "tests/released/baseline-0.3.0.json"
RELEASED_OPTIONS = "--size 128x96 --frames 5 --threads 1 --backend onnxruntime"


def create_result(device="CPU", reference_ratio=2.0, p50_ms=20.0, macs=100, estimated_ms=10.0):
    result = BenchmarkResult.load(RELEASED_PATH)
    return dataclasses.replace(
        result,
        setup=dataclasses.replace(result.setup, device=device),
        latency=dataclasses.replace(result.latency, reference_ratio=reference_ratio, p50_ms=p50_ms),
        cost=dataclasses.replace(result.cost, macs=macs),
        estimates=({"chip": "imx93", "estimated_ms": estimated_ms},),
    )


@pytest.mark.parametrize(
    ("device", "overrides", "expected"),
    [
        ("CPU", {"p50_ms": 60}, []),
        ("CPU", {"reference_ratio": 2.19}, []),
        ("CPU", {"reference_ratio": 2.4}, ["latency relative to the reference workload"]),
        ("NPU", {"reference_ratio": 9}, []),
        ("NPU", {"p50_ms": 24}, ["p50 ms"]),
        ("CPU", {"macs": 120, "estimated_ms": 12}, ["MACs", "estimated ms on imx93"]),
    ],
)
def test_compare_detects_regression(device, overrides, expected):
    changes = regression.compare_results(create_result(device), create_result(device, **overrides), 10)
    assert [change.measure for change in changes if change.regressed] == expected


def test_compare_rejects_missing_estimate():
    with pytest.raises(Error, match="--target"):
        regression.compare_results(create_result(), dataclasses.replace(create_result(), estimates=()), 10)


@pytest.mark.parametrize(("text", "expected"), [("10%", 10), (" 2.5 % ", 2.5), ("15", 15), ("0.5%", 0.5)])
def test_parse_percent(text, expected):
    assert regression.parse_percent(text) == expected


@pytest.mark.parametrize(("text", "message"), [("0.1", "fraction or a percentage"), ("-5%", "such as 10%")])
def test_parse_percent_rejects_invalid_text(text, message):
    with pytest.raises(Error, match=message):
        regression.parse_percent(text)


def test_released_baseline_loads_without_loss():
    loaded = json.loads(json.dumps(dataclasses.asdict(BenchmarkResult.load(RELEASED_PATH))))
    assert loaded == json.loads(RELEASED_PATH.read_text())


def test_released_baseline_is_compared(cli):
    result = cli("bench --model edge-hq --target imx93 --json", RELEASED_OPTIONS, "--compare", RELEASED_PATH)
    assert result.fails_with("MACs rose") and result.fails_with("estimated ms on imx93 rose")
    stored = json.loads(RELEASED_PATH.read_text())
    expected = [stored["latency"]["reference_ratio"], stored["cost"]["macs"], stored["estimates"][0]["estimated_ms"]]
    assert [change["before"] for change in json.loads(result.out)["comparison"]] == expected


def test_baseline_of_newer_version_is_rejected(cli):
    Path("new.json").write_text(json.dumps(json.loads(RELEASED_PATH.read_text()) | {"version": 99}))
    assert cli("bench --compare new.json").fails_with("upgrade edgedenoise")
