"""Detection of regressions against a saved baseline."""

import re
from dataclasses import dataclass

from edgedenoise_runtime.errors import Error

from .result import BenchmarkResult, Setup


@dataclass(frozen=True)
class MetricChange:
    """The field names are the JSON keys of an entry of `comparison`."""

    measure: str
    before: float
    after: float
    percent: float
    regressed: bool


def parse_percent(text: str) -> float:
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(%?)\s*", text)
    if not match:
        raise Error(f"--max-regression takes a percentage such as 10%, not {text!r}")
    if not match[2] and 0 < float(match[1]) < 1:
        raise Error(f"--max-regression {text} could be a fraction or a percentage; write it with %")
    return float(match[1])


def check_comparable(baseline_setup: Setup, setup: Setup) -> None:
    for name, value in vars(setup).items():
        if (baseline_value := getattr(baseline_setup, name)) != value:
            raise Error(f"the baseline's {name} is {baseline_value}, and this run's is {value}; save a new baseline")


def _get_metrics(result: BenchmarkResult) -> dict[str, float]:
    """Other processes share a CPU, so its latency is relative to the reference workload. An NPU's is absolute."""
    ratio = result.latency.reference_ratio if result.setup.device == "CPU" else None
    latency = {"latency relative to the reference workload": ratio} if ratio else {"p50 ms": result.latency.p50_ms}
    estimates = {f"estimated ms on {entry.get('chip')}": entry.get("estimated_ms", 0) for entry in result.estimates}
    return {**latency, "MACs": result.cost.macs, **estimates}


def compare_results(baseline: BenchmarkResult, result: BenchmarkResult, limit_percent: float) -> list[MetricChange]:
    """Return the change of each metric of `baseline`. A rise of more than `limit_percent` is a regression."""
    check_comparable(baseline.setup, result.setup)
    metrics, changes = _get_metrics(result), []
    for name, baseline_value in _get_metrics(baseline).items():
        if name not in metrics:
            raise Error(f"the baseline has the metric {name!r}, and this run does not; give the same --target options")
        if not isinstance(baseline_value, int | float) or baseline_value <= 0:
            raise Error(f"the baseline's metric {name!r} is {baseline_value!r}; save a new baseline")
        percent = (metrics[name] / baseline_value - 1) * 100
        changes.append(MetricChange(name, baseline_value, metrics[name], percent, percent > limit_percent))
    return changes
