"""The result of `bench`, which is also the stored format of a baseline. Field names are its JSON keys."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edgedenoise_runtime import serialization
from edgedenoise_runtime.files import read_text

from .latency import Latency

VERSION = 1


@dataclass(frozen=True)
class Setup:
    """The settings that must be equal in two runs that are compared."""

    backend: str
    device: str
    size: tuple[int, int]
    threads: int
    output: str


@dataclass(frozen=True)
class Cost:
    """The work for one frame, including padding and tile overlap. One MAC is two FLOPs.

    `share_of_peak` is the network's MAC rate over that of the reference workload.
    """

    parameters: int
    macs: int
    flops: int
    peak_gmacs_per_second: float | None = None
    share_of_peak: float | None = None


@dataclass(frozen=True)
class MethodResult:
    """One compared method's time for a frame, and its PSNR on stills. An untrained model has no PSNR."""

    name: str
    milliseconds: float
    noisy_mean_db: float | None = None


@dataclass(frozen=True, kw_only=True)
class BenchmarkResult:
    version: int = VERSION
    model: str
    precision: str
    setup: Setup
    latency: Latency
    cost: Cost
    estimates: tuple[dict[str, Any], ...] = ()
    contenders: tuple[MethodResult, ...] = ()
    not_installed: tuple[str, ...] = ()
    environment: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> "BenchmarkResult":
        source_name = f"baseline {path}"
        mapping = serialization.parse_json(read_text(path, "baseline"), VERSION, source_name)
        if isinstance(mapping, dict):
            mapping.pop("comparison", None)  # `bench --json --compare` adds this key.
        return serialization.deserialize(cls, mapping, source_name)
