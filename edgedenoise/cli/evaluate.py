"""The `eval` command, for stills and for clips."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Argument, Option

from edgedenoise_runtime.errors import Error

from . import console, options

if TYPE_CHECKING:
    from edgedenoise import Runtime
    from edgedenoise_bench.clips import Clip
    from edgedenoise_bench.report import Table

T = TypeVar("T")
# The JSON object and the tables of one part of the evaluation.
Evaluation = tuple[dict[str, Any], list["Table"]]


def _load_runtime(model: str, sensor: str | None, backend: str, device: str | None) -> "Runtime":
    """Load a model file on `backend`, or a checkpoint in torch, in float."""
    from edgedenoise import Runtime
    from edgedenoise_runtime import bundled

    checkpoint_only_names = set(bundled.list_names(".safetensors")) - set(bundled.list_names(".onnx"))
    if model not in checkpoint_only_names and not model.lower().endswith(".safetensors"):
        return Runtime(model, sensor, backend, device)
    options.require_extra("export")
    from edgedenoise.checkpoint import Checkpoint
    from edgedenoise_export.verification.reference import TorchBackend

    return Runtime(TorchBackend(Checkpoint.load(model).to_exportable(int8=False)), sensor)


def _load_float_runtime(runtime: "Runtime", checkpoint: str | None) -> "Runtime":
    """Load the checkpoint that `runtime`'s model was exported from, in float with 8-bit inputs and outputs."""
    from edgedenoise import Runtime

    exportable = options.load_source_checkpoint(runtime.contract, checkpoint).to_exportable(int8=False)
    from edgedenoise_export.raw_output import convert_to_raw_output
    from edgedenoise_export.verification.reference import TorchBackend

    if runtime.contract.output_format == "raw":
        exportable = convert_to_raw_output(exportable)
    return Runtime(TorchBackend(exportable, ports_8_bit=True))


def _evaluate_stills(runtime: "Runtime", float_runtime: "Runtime | None", image_paths: Sequence[Path]) -> Evaluation:
    from edgedenoise_bench import quality, quality_report
    from edgedenoise_bench.methods import create_still_method

    def score_runtime(scored_runtime: "Runtime", with_ssim: bool) -> quality.StillQuality:
        method = create_still_method(scored_runtime)
        with console.show_progress() as progress_callback:
            return quality.score_stills(lambda *_: method, image_paths, runtime.sensor, with_ssim, progress_callback)

    scores = score_runtime(runtime, with_ssim=True)
    results, int8_costs_db = dict(vars(scores)), []
    if float_runtime:
        float_scores = score_runtime(float_runtime, with_ssim=False)
        costs_db = [exact.psnr_db - int8.psnr_db for exact, int8 in zip(float_scores.cells, scores.cells, strict=True)]
        mean_cost_db = float_scores.noisy_mean_db - scores.noisy_mean_db
        results["int8_cost_db"] = {"noisy_mean": mean_cost_db, "cells": costs_db}
        int8_costs_db = [*costs_db, mean_cost_db]
    return results, [quality_report.create_still_table(str(runtime.info), scores, int8_costs_db)]


def _evaluate_artefacts(runtime: "Runtime") -> Evaluation:
    from edgedenoise_bench import artefacts, point_sources, quality_report, sensor_variations
    from edgedenoise_bench.methods import create_still_method

    method, demosaic, sensor = create_still_method(runtime), create_still_method(runtime, strength=0), runtime.sensor
    with console.show_progress() as progress_callback:

        def track(description: str, conditions: Sequence[T]) -> Iterator[T]:
            for index, condition in enumerate(conditions):
                progress_callback(index / len(conditions), description)
                yield condition

        flat_patches = [
            artefacts.measure_artefacts(method, demosaic, sensor, gain_db)
            for gain_db in track("artefacts", artefacts.GAINS_DB)
        ]
        variations = [
            sensor_variations.measure_variation(runtime.process, sensor, variation)
            for variation in track("sensor variations", sensor_variations.list_variations(sensor))
        ]
        sources = [
            point_sources.measure_point_sources(runtime.process, sensor, gain_db)
            for gain_db in track("point sources", point_sources.GAINS_DB)
        ]
    tables = [
        quality_report.create_artefact_table(flat_patches),
        quality_report.create_variation_table(variations),
        quality_report.create_point_source_table(sources),
    ]
    return {"artefacts": flat_patches, "sensor_variations": variations, "point_sources": sources}, tables


def _evaluate_clips(
    runtime: "Runtime",
    float_runtime: "Runtime | None",
    baseline_runtime: "Runtime | None",
    clips: Sequence["Clip"],
    max_frame_count: int,
) -> Evaluation:
    from edgedenoise_bench import quality_report, video_quality
    from edgedenoise_bench.methods import create_stream_method

    name = runtime.info.model
    methods: dict[str, video_quality.MethodFactories] = {name: [functools.partial(create_stream_method, runtime)]}
    if float_runtime:
        methods[f"{name}, in float"] = [functools.partial(create_stream_method, float_runtime)]
    if baseline_runtime:
        methods |= video_quality.create_video_baselines(baseline_runtime)
    with console.show_progress() as progress_callback:
        qualities = video_quality.score_clips(methods, clips, runtime.sensor, max_frame_count, progress_callback)
    results = {"clips": [clip.name for clip in clips], "noise": "simulated", "methods": qualities}
    return results, quality_report.create_video_tables(str(runtime.info), qualities)


def evaluate(
    source: Annotated[
        Path | None,
        Argument(metavar="DIRECTORY", help="Clean images, or clean clips. [default: one bundled image]"),
    ] = None,
    model: Annotated[
        str | None,
        Option(help="A model file, a checkpoint or a bundled name. [default: edge, or edge-video for clips]"),
    ] = None,
    sensor: options.Profile = None,
    backend: options.Backend = "auto",
    device: options.Device = None,
    is_video: Annotated[
        bool | None, Option("--clips/--stills", help="How to read DIRECTORY. [default: detected from its images]")
    ] = None,
    frames: Annotated[int, Option(min=4, max=1000, help="Clips: the maximum number of frames of each.")] = 60,
    baselines: Annotated[bool, Option(help="Clips: also score per-frame edge and a classical temporal filter.")] = True,
    artefacts: Annotated[bool, Option(help="Stills: also measure colour bias, artefacts and point sources.")] = True,
    against_float: Annotated[bool, Option("--against-float", help="Also measure the loss from INT8.")] = False,
    checkpoint: Annotated[str | None, Option(help="The model's checkpoint, if it is not a bundled one.")] = None,
    json: options.Json = False,
) -> None:
    """Measure quality on clean images or clips."""
    from edgedenoise import Runtime
    from edgedenoise_bench import clips, quality
    from edgedenoise_runtime import bundled

    if is_video and not source:
        raise Error("--clips needs a DIRECTORY of clips")
    if is_video is None:
        is_video = bool(source and clips.contains_clips(source))
    runtime = _load_runtime(model or ("edge-video" if is_video else bundled.DEFAULT_MODEL), sensor, backend, device)
    float_runtime = _load_float_runtime(runtime, checkpoint) if against_float or checkpoint else None
    if source and is_video:
        baseline_runtime = Runtime(backend="auto" if backend == "tflite" else backend) if baselines else None
        results, tables = _evaluate_clips(runtime, float_runtime, baseline_runtime, clips.find_clips(source), frames)
    else:
        results, tables = _evaluate_stills(runtime, float_runtime, quality.find_images(source))
        if artefacts:
            artefact_results, artefact_tables = _evaluate_artefacts(runtime)
            results, tables = results | artefact_results, tables + artefact_tables
    if json:
        print(console.to_json({"runtime": runtime.info, **results}))
    else:
        console.print_tables(*tables)
