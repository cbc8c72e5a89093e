"""The `bench` command."""

import dataclasses
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from edgedenoise_runtime.errors import Error, check_choice, is_module_installed

from . import console, options

if TYPE_CHECKING:
    from edgedenoise import Runtime
    from edgedenoise_bench.result import BenchmarkResult, Setup
    from edgedenoise_runtime.backends import Backend
    from edgedenoise_runtime.contract import Contract


def _create_untrained_thesis_student(backend_name: str, threads: int) -> "Runtime":
    """Export the thesis's 1-block SCUNet at its own width, with random weights, for timing only."""
    from edgedenoise import Runtime
    from edgedenoise.checkpoint import Checkpoint
    from edgedenoise_export.onnx_graph import builder
    from edgedenoise_export.verification import input_frames

    exportable = Checkpoint.untrained("scunet-1").to_exportable(int8=False)
    ranges = input_frames.calibrate_on_sequences(exportable, [])
    onnx_model = builder.build_onnx_model(dataclasses.replace(exportable, ranges=ranges))
    with tempfile.TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory, "scunet-1.onnx")
        path.write_bytes(onnx_model.model.SerializeToString())
        return Runtime(path, backend=backend_name, threads=threads)


def _add_method_comparison(
    result: "BenchmarkResult",
    backend: "Backend",
    image_paths: Sequence[Path],
    progress_callback: console.ProgressCallback,
) -> "BenchmarkResult":
    from edgedenoise import Runtime
    from edgedenoise_bench import suite
    from edgedenoise_bench.baselines import BASELINES

    backend_name, threads = "auto" if backend.name == "tflite" else backend.name, result.setup.threads
    runtimes, untrained_runtimes = {result.model: Runtime(backend, threads=threads)}, {}
    runtimes.setdefault("scunet-student", Runtime("scunet-student", backend=backend_name, threads=threads))
    if is_module_installed("torch") and is_module_installed("onnxsim"):
        student = _create_untrained_thesis_student(backend_name, threads)
        untrained_runtimes["scunet-1, the thesis's width, untrained"] = student
    return dataclasses.replace(
        result,
        contenders=suite.benchmark_methods(runtimes, untrained_runtimes, result.setup, image_paths, progress_callback),
        not_installed=tuple(name for name, baseline in BASELINES.items() if not baseline.is_installed),
    )


def _estimate_on_chips(
    contract: "Contract", checkpoint: str | None, chips: Sequence[str], setup: "Setup", rknn_python: Path | None
) -> tuple[dict[str, Any], ...]:
    """Compile the checkpoint of the model with `contract` for each of `chips`, and return the compilers' estimates.

    If `setup.output` is raw, they are for the smaller network that `export --format raw` writes.
    """
    exportable = options.load_source_checkpoint(contract, checkpoint).to_exportable(int8=True)
    from edgedenoise_export import export

    output_format = "raw" if setup.output == "raw" else contract.output_format
    requests = [
        export.ExportRequest(chip.lower(), setup.size, rknn_python=rknn_python, output_format=output_format)
        for chip in chips
    ]
    return tuple(dataclasses.asdict(export.compile_for_chip(exportable, request)[1]) for request in requests)


def bench(
    positional_model: Annotated[str | None, Argument(metavar="MODEL", help="The same as --model.")] = None,
    model: options.Model = None,
    backend: options.Backend = "auto",
    device: options.Device = None,
    threads: options.Threads = None,
    size: Annotated[str, Option(metavar="WxH", help="The frame size.")] = "1920x1080",
    output_format: Annotated[str, Option("--format", help="srgb8, srgb16, linear, nv12 or raw.")] = "srgb8",
    frames: Annotated[int | None, Option(min=1, help="Frames to time. [default: 150, or fewer if slow]")] = None,
    target: Annotated[list[str] | None, Option(help="Add an NPU compiler's estimate; repeatable.")] = None,
    checkpoint: Annotated[str | None, Option(help="For --target: the model's checkpoint, unless bundled.")] = None,
    rknn_python: options.RknnPython = None,
    baselines: Annotated[bool, Option("--baselines", help="Also time and score other methods.")] = False,
    photos: Annotated[Path | None, Option(help="Clean images to score on. [default: one bundled image]")] = None,
    save: Annotated[Path | None, Option(help="Write the result as JSON, as a baseline for --compare.")] = None,
    compare: Annotated[Path | None, Option(help="Exit with status 1 on a regression from this baseline.")] = None,
    max_regression: Annotated[str, Option(metavar="PERCENT", help="The tolerance of --compare.")] = "10%",
    markdown: Annotated[Path | None, Option(help="Write the tables as Markdown, for a CI summary.")] = None,
    plot: Annotated[Path | None, Option(help="Plot quality against latency; implies --baselines.")] = None,
    json: options.Json = False,
) -> None:
    """Measure latency and cost, and detect regressions."""
    from edgedenoise_bench import quality, regression, report, suite
    from edgedenoise_bench.result import BenchmarkResult
    from edgedenoise_runtime import backends, bundled
    from edgedenoise_runtime.isp.output_formats import OUTPUT_FORMATS
    from edgedenoise_runtime.outputs import OutputPolicy

    if model and positional_model and model != positional_model:
        raise Error(f"two models were given, {positional_model} and --model {model}; give one")
    check_choice("format", output_format, OUTPUT_FORMATS)
    model_path = bundled.resolve_model_path(model or positional_model)
    limit_percent = regression.parse_percent(max_regression)
    baseline = BenchmarkResult.load(compare) if compare else None
    image_paths = quality.find_images(photos) if baselines or plot or photos else []
    checkpoint_path = Path(checkpoint) if checkpoint else None
    policy = OutputPolicy([*options.get_model_files(model_path), compare, checkpoint_path, *image_paths])
    for output_path in filter(None, (save, markdown, plot)):
        policy.reserve(output_path, explicit=True)
    if plot:
        report.check_plot_format(plot)
    loaded_backend = backends.load_backend(model_path, backend, device, threads)
    setup = suite.create_setup(loaded_backend, options.parse_size(size), threads, output_format)
    if baseline:
        regression.check_comparable(baseline.setup, setup)

    with console.show_progress() as progress_callback:
        result = suite.benchmark_model(model_path, loaded_backend, setup, frames, progress_callback)
        if target:
            estimates = _estimate_on_chips(loaded_backend.contract, checkpoint, target, setup, rknn_python)
            result = dataclasses.replace(result, estimates=estimates)
        if image_paths:
            result = _add_method_comparison(result, loaded_backend, image_paths, progress_callback)

    if save:
        policy.write_bytes(save, console.to_json(result).encode())
    changes = regression.compare_results(baseline, result, limit_percent) if baseline else []
    tables = report.create_benchmark_tables(result, changes)
    if markdown:
        policy.write_bytes(markdown, report.format_markdown(tables).encode())
    if plot:
        with policy.write_atomically(plot) as temporary_path:
            report.write_plot(result, temporary_path)
    if json:
        print(console.to_json(vars(result) | ({"comparison": changes} if baseline else {})))
    else:
        console.print_tables(*tables)
    if regressions := [f"{change.measure} rose {change.percent:.1f}%" for change in changes if change.regressed]:
        raise Error(f"regression beyond {limit_percent:g}%: {'; '.join(regressions)}")
