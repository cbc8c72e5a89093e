import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from edgedenoise_runtime.errors import Error

from . import console, options

if TYPE_CHECKING:
    from edgedenoise_export.export import ExportReport
    from edgedenoise_export.targets.chips import Estimate


def _format_estimate(estimate: "Estimate") -> Iterator[str]:
    cpu_operators = ", ".join(estimate.cpu_operators)
    cpu_note = f"; on the CPU, and not in the estimate: {cpu_operators}" if cpu_operators else ""
    yield f"{estimate.npu_share:.0%} of operators on the NPU{cpu_note}"
    tile_size, frame_size = ("x".join(map(str, size)) for size in (estimate.tile, estimate.frame))
    state_note = f", of which {estimate.state_mb:.1f} MB is recurrent state" if estimate.state_mb else ""
    yield f"working memory {estimate.memory_mb:.1f} MB{state_note}, with {estimate.tiles} tile(s) of {tile_size}"
    yield (
        f"compiler's estimate, not a measurement: {estimate.estimated_ms:.1f} ms "
        f"({estimate.estimated_fps:.1f} fps) for {frame_size}, assuming {estimate.assumes}"
    )


def _format_report(report: "ExportReport") -> Iterator[str]:
    result = report.verdict
    yield f"wrote {report.file}: {report.precision}, {report.output_format} output, size {report.bytes / 1e6:.2f} MB"
    yield f"verified on {', '.join(dict.fromkeys(check.backend for check in result.checks))}; ran {result.ran}"
    yield f"PSNR lost against float: {result.psnr_lost_db:.2f} dB, on simulated dark, bright and noisy frames"
    if report.float_layers:
        yield f"left in float: {', '.join(report.float_layers)}"
    if report.estimate:
        yield from _format_estimate(report.estimate)


def _list_output_paths(model_path: Path, kit_directory: Path | None) -> list[Path]:
    from edgedenoise_export.firmware.kit import KIT_FILE_NAMES

    paths = options.get_model_files(model_path)
    if kit_directory is None:
        return paths
    # The kit includes a copy of the model, which is the model itself if both are in one directory.
    copied_names = [] if kit_directory.resolve() == model_path.parent.resolve() else [path.name for path in paths]
    return paths + [kit_directory / name for name in (*copied_names, *KIT_FILE_NAMES)]


@options.add_layout_options
def export(
    context: Context,
    model: Annotated[str | None, Argument(help="A checkpoint or a bundled name. [default: edge]")] = None,
    int8: Annotated[bool, Option("--int8", help="Quantize to INT8.")] = False,
    target: Annotated[str, Option(help="onnx, openvino, tflite, or a chip such as imx93 or rk3588.")] = "onnx",
    output_format: Annotated[
        str, Option("--format", help="The network's output: rgb, or raw (denoised Bayer, for a hardware ISP).")
    ] = "rgb",
    size: Annotated[
        str | None, Option(metavar="WxH", help="Fix the frame size. [default for TFLite and chips: 1920x1080]")
    ] = None,
    output: Annotated[Path | None, Option("-o", "--output", help="[default: student_q.onnx, by the target]")] = None,
    calibration: Annotated[
        Path | None, Option(help="Measure INT8 ranges on this directory of raw frames, clips or images.")
    ] = None,
    sensor: Annotated[str | None, Option(help="The profile to store in the file. [default: the checkpoint's]")] = None,
    firmware_kit: Annotated[
        Path | None, Option(help="Also write a C library, its LUTs and golden files to this directory.")
    ] = None,
    memory: Annotated[
        float | None, Option(metavar="MB", help="The chip's memory for the arena and the state; tiles shrink to fit.")
    ] = None,
    allow_cpu: Annotated[bool, Option("--allow-cpu", help="Accept operators that run on the chip's CPU.")] = False,
    vela_config: Annotated[Path | None, Option(help="Your own Vela .ini file.")] = None,
    vela_system: Annotated[str | None, Option(help="Its System_Config section.")] = None,
    vela_memory_mode: Annotated[str | None, Option(help="Its Memory_Mode section.")] = None,
    rknn_python: options.RknnPython = None,
    tolerance: options.Tolerance = 2.0,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Write and verify a model file for a backend or chip."""
    options.require_extra("export")
    from edgedenoise import int8_calibration
    from edgedenoise.checkpoint import Checkpoint
    from edgedenoise.sensor_selection import SensorSelection
    from edgedenoise_export.export import DEFAULT_FRAME_SIZE, PORTABLE_SUFFIXES, ExportRequest, export_model
    from edgedenoise_export.targets.ethos import VelaSettings
    from edgedenoise_export.verification.input_frames import calibrate_on_sequences
    from edgedenoise_runtime.files import walk_files
    from edgedenoise_runtime.frames.packing import get_frame_bytes
    from edgedenoise_runtime.outputs import OutputPolicy

    if calibration and not int8:
        raise Error("--calibration is for INT8; add --int8")
    overrides = options.get_sensor_overrides(context.params)
    checkpoint = Checkpoint.load(model)
    selection = SensorSelection(sensor, overrides, checkpoint.description.sensor)
    # --size fixes the tile, and the file still takes frames of any size.
    frame_size, profile = overrides.get("size"), selection.sensor.replace(size=selection.base_sensor.size)
    if firmware_kit:
        if int8 and not selection.is_depth_stated:
            raise Error("the firmware kit needs the sensor's bit depth; give --bits, --packing or --sensor")
        frame_size = frame_size or profile.size
        # Rejects a stride or a packing that does not fit the kit's frame, before the model is compiled.
        get_frame_bytes(profile.replace(size=frame_size or DEFAULT_FRAME_SIZE))
    checkpoint.description = dataclasses.replace(checkpoint.description, sensor=profile)
    vela = VelaSettings(vela_config, vela_system, vela_memory_mode)
    request = ExportRequest(
        target.lower(), frame_size, memory, allow_cpu, vela, rknn_python, tolerance, output_format.lower()
    )

    policy = OutputPolicy([checkpoint.path, vela_config, Path(sensor) if sensor else None], overwrite)
    if calibration and calibration.is_dir():
        policy.add_inputs(path for path in walk_files(calibration) if not policy.is_own_output(path))
    chip_suffix = "" if request.target in PORTABLE_SUFFIXES else f"_{request.target}"
    model_path = output or Path(f"student{'_q' if int8 else ''}{chip_suffix}{request.suffix}")
    output_paths = _list_output_paths(model_path, firmware_kit)
    for path in output_paths:
        policy.reserve(path, explicit=path == output)

    exportable = checkpoint.to_exportable(int8 and not calibration)
    if calibration:
        sequences = int8_calibration.read_sequences(calibration, selection, bool(exportable.contract.states))
        exportable = dataclasses.replace(exportable, ranges=calibrate_on_sequences(exportable, sequences))
    report = export_model(exportable, request, model_path, firmware_kit)
    for path in output_paths:
        policy.record(path)
    if json:
        print(console.to_json(report))
    else:
        kit_lines = [f"wrote the firmware kit to {firmware_kit}"] if firmware_kit else []
        console.print_lines(*_format_report(report), *kit_lines)
