"""The `inspect` command."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from . import console, options

if TYPE_CHECKING:
    from edgedenoise_runtime.diagnostics.inspection import InspectionResult

_LAYOUT_KEYS = (
    "stride", "packing", "bits", "byte_order", "alignment", "offset", "frame_stride", "metadata_rows", "black_level",
)  # fmt: skip


def _format_value(value: Any) -> str:
    """Format `value` as the options of `process` take it."""
    if isinstance(value, tuple):
        return ",".join(map(_format_value, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def _get_process_options(path: Path, result: "InspectionResult") -> dict[str, Any]:
    """Return the options of `process` that `path` needs. Those whose value is false are omitted."""
    from edgedenoise_runtime.frames import packing, readers
    from edgedenoise_runtime.sensor import DEFAULT_SENSOR

    sensor, (height, width) = result.sensor, result.pixels.shape
    white_level = sensor.white_level == result.clipping_level and sensor.white_level
    if readers.is_camera_raw(path):
        return {"sensor": result.lacks_ccm and DEFAULT_SENSOR, "white-level": white_level}
    is_padded = sensor.stride not in (None, packing.get_row_bytes(width, sensor.bits, sensor.packing))
    return {
        "size": f"{width}x{height}",
        "stride": is_padded and sensor.stride,
        "packing": sensor.packing,
        "byte-order": sensor.byte_order != "little" and sensor.byte_order,
        "offset": sensor.offset,
        "frame-stride": sensor.frame_stride,
        "metadata-rows": sensor.metadata_rows,
        "bits": sensor.bits,
        "alignment": sensor.alignment != "low" and sensor.alignment,
        "bayer": result.orders[0],
        "black-level": _format_value(sensor.black_level),
        "white-level": white_level,
    }


def _format_process_command(path: Path, result: "InspectionResult") -> str:
    paths = [f"./{name}" if name.startswith("-") else name for name in (str(path), f"{path.stem}-clean.png")]
    arguments = ["edgedenoise", "process", paths[0], "-o", paths[1]]
    for name, value in _get_process_options(path, result).items():
        arguments += [f"--{name}", _format_value(value)] if value else []
    return shlex.join(arguments)


def inspect(
    file: Annotated[Path, Argument(help="A raw file.")],
    output: Annotated[Path | None, Option("-o", "--output", help="The preview. [default: NAME-preview.png]")] = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Detect a raw file's format, and write a preview.

    It prints the process command that reads the file, and lists what it could not determine.
    """
    from edgedenoise_runtime import image_io
    from edgedenoise_runtime.diagnostics import inspection
    from edgedenoise_runtime.outputs import OutputPolicy

    policy = OutputPolicy([file], overwrite)
    output = policy.reserve(output or Path(f"{file.stem}-preview.png"), explicit=output is not None)
    result = inspection.inspect_file(file)
    policy.write_bytes(output, image_io.encode_image(inspection.render_previews(result), output.suffix))
    (height, width), orders = result.pixels.shape, () if result.unsupported else result.orders
    report: dict[str, Any] = {
        "width": width,
        "height": height,
        "frames": result.frame_count,
        **{key: getattr(result.sensor, key) for key in _LAYOUT_KEYS},
        "white_level": result.sensor.effective_white_level,
        "clipping_level": result.clipping_level,
        "as_shot_gains": result.sensor.as_shot_gains,
        "bayer": orders,
        "noise": round(result.noise_sigma, 2),
        "preview": str(output),
    }
    command = None if result.unsupported else _format_process_command(file, result)
    if json:
        print(console.to_json(report | {"cannot_tell": result.undetermined, "command": command}))
        return
    report |= {
        "bayer": " or ".join(orders) or "unknown",
        "noise": f"{result.noise_sigma:.3g} levels (standard deviation)",
    }
    console.print_lines(
        *(
            f"{key.replace('_', ' '):15}{_format_value('none' if value is None else value)}"
            for key, value in report.items()
        ),
        *(f"cannot tell {note}" for note in result.undetermined),
        "",
        command or "This format is not supported, so there is no command that processes it.",
    )
