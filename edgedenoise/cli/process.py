"""`edgedenoise process`."""

import contextlib
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Exit, Option

from edgedenoise_runtime.errors import Error

from . import console, options

if TYPE_CHECKING:
    from edgedenoise.sensor_selection import SensorSelection

# Encoding an image takes longer than denoising it, so two files are converted concurrently.
CONCURRENT_JOB_COUNT = 2

log = logging.getLogger("edgedenoise")


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _log_implied_black_level(selection: "SensorSelection") -> None:
    """Name a black level that the bit depth selected, because the user has not seen it."""
    if "black_level" not in selection.overrides and selection.sensor.black_level != selection.base_sensor.black_level:
        levels = ",".join(f"{level:g}" for level in dict.fromkeys(selection.sensor.black_levels))
        source = f"the profile {selection.sensor.name} at {selection.sensor.bits} bits"
        log.info("using black level %s, from %s; --black-level changes it", levels, source)


def _parse_stream_options(parameters: dict[str, Any], runtime_output: str) -> dict[str, Any]:
    """Return the options of `Runtime.open_stream` for the command's `parameters`."""
    from edgedenoise_runtime.options import Options

    names = ("white_balance", "digital_gain", "strength", "monochrome", "tone_curve", "raw_bits")
    stream_options = {name: parameters[name] for name in names} | {"output": runtime_output}
    stream_options |= {name: False for name in ("lens_shading", "defects") if not parameters[name]}
    if "," in parameters["white_balance"]:
        stream_options["white_balance"] = options.parse_numbers("--white-balance", parameters["white_balance"], (3,))
    if (tone_curve := parameters["tone_curve"] or "").lower() == "none":
        stream_options["tone_curve"] = False
    elif "," in tone_curve:
        stream_options["tone_curve"] = options.parse_numbers("--tone-curve", tone_curve)
    if parameters["raw_bits"] is not None and runtime_output != "raw":
        raise Error("--raw-bits applies to raw output; add --format raw, or give a .raw output")
    # An invalid option is one error, before any input is read.
    Options().replace(stream_options)
    return stream_options


@options.add_layout_options
def process(
    context: Context,
    inputs: Annotated[list[str], Argument(metavar="IN...", help="Files, directories, FIFOs, or - for standard input.")],
    output: Annotated[
        str, Option("-o", "--output", metavar="OUT", help="A file, a directory, a FIFO, or - for standard output.")
    ],
    model: Annotated[
        str | None, Option(help="A model file or a bundled name. [default: edge-video for video, edge for stills]")
    ] = None,
    sensor: options.Profile = None,
    format_name: Annotated[
        str | None, Option("--format", help="png, jpg, tif, nv12, rgb24 or raw. [default: by the suffix of OUT]")
    ] = None,
    white_balance: Annotated[str, Option(help="auto, gray-world, a preset of the profile, or R,G,B.")] = "auto",
    digital_gain: Annotated[float, Option(help="A linear gain on the frame.")] = 1.0,
    strength: Annotated[float, Option(help="The denoising strength, from 0 (demosaic only) to 1.")] = 1.0,
    average: Annotated[int, Option(metavar="N", help="Merge every N frames into one image, across files.")] = 1,
    monochrome: Annotated[bool, Option("--monochrome", help="Write gray images, as for infrared night mode.")] = False,
    tone_curve: Annotated[
        str | None,
        Option(metavar="CURVE", help="lift-shadows, none, or a LUT in 0..1: 0,0.6,1. [default: the profile's]"),
    ] = None,
    lens_shading: Annotated[bool, Option(help="Apply the profile's or the DNG's lens shading correction.")] = True,
    defects: Annotated[bool, Option(help="Apply the profile's defect map.")] = True,
    raw_bits: Annotated[
        int | None, Option(help="The bit depth of raw output, up to 16. [default: the sensor's]")
    ] = None,
    backend: options.Backend = "auto",
    device: options.Device = None,
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Denoise raw video or stills."""
    from edgedenoise.sensor_selection import SensorSelection
    from edgedenoise_runtime import bundled
    from edgedenoise_runtime.frames import readers
    from edgedenoise_runtime.isp.averaging import MAX_AVERAGE
    from edgedenoise_runtime.outputs import STANDARD_STREAM, OutputPolicy
    from edgedenoise_runtime.runtime import Runtime

    from .processing.converter import Converter, RuntimeCache
    from .processing.jobs import Destination, parse_path, plan_jobs
    from .processing.writer import ImageWriter

    destination = Destination.parse(output, format_name)
    if json and destination.path == STANDARD_STREAM:
        raise Error("--json and -o - both require standard output; choose one")
    if not 1 <= average <= MAX_AVERAGE:
        raise Error(f"--average must be from 1 to {MAX_AVERAGE}, not {average}")
    stream_options = _parse_stream_options(context.params, destination.file_format.runtime_output)
    runtimes = RuntimeCache(model, lambda name: Runtime(name, None, backend, device, threads))
    model_sensor = runtimes.user_runtime.sensor if runtimes.user_runtime else None
    selection = SensorSelection(sensor, options.get_sensor_overrides(context.params), model_sensor)
    model_files = options.get_model_files(bundled.resolve_model_path(model))
    policy = OutputPolicy([*model_files, Path(sensor) if sensor else None], overwrite)
    jobs = plan_jobs(list(map(parse_path, inputs)), destination, average > 1, runtimes.accepts_srgb, policy)
    uses_profile = not all(readers.is_camera_raw(path) for job in jobs for path in job.input_paths)
    if uses_profile:
        # An invalid sensor option is one error, not one for each file.
        _ = selection.sensor

    def report_image() -> None:
        if writer.image_count == 1 and uses_profile:
            _log_implied_black_level(selection)
        progress = len(converter.finished_paths) / converter.file_count
        progress_callback(progress, _format_count(writer.image_count, "image"))

    writer = ImageWriter(destination, policy, report_image)
    converter = Converter(jobs, runtimes, selection, stream_options, average, writer)
    try:
        with contextlib.closing(writer), console.show_progress() as progress_callback:
            converter.run(1 if threads == 1 else CONCURRENT_JOB_COUNT)
    finally:
        infos = [runtime.info for _, runtime in sorted(runtimes.runtimes.items())]
        if converter.out_of_range_count:
            log.warning(
                "clamped %s beyond the bit depth in total", _format_count(converter.out_of_range_count, "sample")
            )
        if writer.stale_paths:
            log.info("removed %s of an earlier run", _format_count(len(writer.stale_paths), "stale file"))
        if writer.image_count:
            log.info(
                "wrote %s to %s with %s",
                _format_count(writer.image_count, "image"),
                output,
                " and ".join(map(str, infos)),
            )
    failures = converter.failures
    if json:
        summary: dict[str, Any] = {"runtime": next(iter(infos), None), "models": [info.model for info in infos]}
        summary["out_of_range_count"] = converter.out_of_range_count
        print(console.to_json(summary | {"pictures": writer.image_count, "failed": failures}))
    if received_signal := converter.shutdown.received_signal:
        log.warning("stopped by %s; kept %s", received_signal.name, _format_count(writer.image_count, "finished frame"))
        raise Exit(128 + received_signal)
    if failures:
        has_several_files = converter.file_count > 1
        raise Error(
            f"{len(failures)} of {converter.file_count} files failed"
            if has_several_files
            else next(iter(failures.values()))
        )
