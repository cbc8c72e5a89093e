"""Tables, and the result of `bench` as tables, as Markdown and as a plot."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgedenoise_runtime.errors import check_choice, escape_control_characters, import_optional

from .regression import MetricChange
from .result import BenchmarkResult


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]

    def format_rows(self) -> list[list[str]]:
        """Return `rows` as strings, with two decimals for a float and "-" for None."""

        def format_value(value: object) -> str:
            return "-" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)

        return [[format_value(value) for value in row] for row in self.rows]


def _create_latency_table(result: BenchmarkResult) -> Table:
    latency, cost, setup = result.latency, result.cost, result.setup
    metrics = {
        "host CPU": result.environment.get("cpu"),
        "instruction set": result.environment.get("instruction_set"),
        "first frame, ms": latency.first_ms,
        "p50, ms": latency.p50_ms,
        "p99, ms": latency.p99_ms,
        "preprocessing, ms": latency.before_ms,
        "network, ms": latency.network_ms,
        "postprocessing, ms": latency.after_ms,
        "fps": latency.fps,
        "peak memory, MB": latency.peak_memory_mb,
        "parameters": f"{cost.parameters:,}",
        "GMAC per frame": cost.macs / 1e9,
        "GFLOP per frame (2 per MAC)": cost.flops / 1e9,
        "INT8 peak, GMAC/s": cost.peak_gmacs_per_second,
        "peak utilization, %": cost.share_of_peak and cost.share_of_peak * 100,
    }
    settings = f"{setup.backend} ({setup.device}), {setup.size[0]}x{setup.size[1]}, {setup.threads} threads"
    title = f"{result.model}, {result.precision}, {setup.output} stream, measured on {settings}"
    return Table(title, ("metric", "value"), list(metrics.items()))


def create_benchmark_tables(result: BenchmarkResult, changes: Sequence[MetricChange]) -> list[Table]:
    estimate_keys = ("chip", "estimated_ms", "estimated_fps", "tiles", "memory_mb", "assumes")
    tables = [
        _create_latency_table(result),
        Table(
            "Compilers' estimates, not measurements",
            ("chip", "estimated ms", "estimated fps", "tiles", "MB", "assumptions"),
            [[estimate[key] for key in estimate_keys] for estimate in result.estimates],
        ),
        Table(
            "Comparison with other methods, on stills with simulated noise",
            ("method", "ms", "noisy mean, dB"),
            [(method.name, method.milliseconds, method.noisy_mean_db) for method in result.contenders]
            + [(name, "not installed", None) for name in result.not_installed],
        ),
        Table(
            "Comparison with the baseline",
            ("metric", "baseline", "current", "change", "status"),
            [
                (
                    change.measure,
                    change.before,
                    change.after,
                    f"{change.percent:+.1f}%",
                    "REGRESSED" if change.regressed else "ok",
                )
                for change in changes
            ],
        ),
    ]
    return [table for table in tables if table.rows]


def _escape_markdown(text: str) -> str:
    line = escape_control_characters(" ".join(text.split()))
    return re.sub(r"([\\`*_|\[\]#!~$])", r"\\\1", html.escape(line, quote=False))


def _format_markdown_row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(map(_escape_markdown, cells)) + " |\n"


def format_markdown(tables: Sequence[Table]) -> str:
    return "\n".join(
        f"### {_escape_markdown(table.title)}\n\n{_format_markdown_row(table.columns)}{'|---' * len(table.columns)}|\n"
        + "".join(map(_format_markdown_row, table.format_rows()))
        for table in tables
    )


def check_plot_format(path: Path) -> None:
    """Raise `Error` unless `write_plot` can write `path`."""
    formats = import_optional("matplotlib.backend_bases", "bench").FigureCanvasBase.get_supported_filetypes()
    check_choice("--plot format", path.suffix.lower().removeprefix("."), formats)


def write_plot(result: BenchmarkResult, path: Path) -> None:
    """Plot the PSNR of each compared method against its latency."""
    figure = import_optional("matplotlib.figure", "bench").Figure((8, 5), layout="constrained")
    axes = figure.subplots()
    for method in result.contenders:
        if method.noisy_mean_db is not None:
            point, label = (method.milliseconds, method.noisy_mean_db), escape_control_characters(method.name)
            axes.semilogx(*point, "o")
            axes.annotate(label, point, (6, 4), textcoords="offset points", parse_math=False)
    width, height = result.setup.size
    axes.set(xlabel=f"milliseconds per {width}x{height} frame", ylabel="noisy mean PSNR, dB (simulated noise)")
    axes.margins(0.2, 0.1)
    axes.grid(alpha=0.3)
    figure.savefig(path)
