"""Options that several commands share."""

import functools
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from edgedenoise_runtime.errors import Error, import_optional

if TYPE_CHECKING:
    from edgedenoise.checkpoint import Checkpoint
    from edgedenoise_runtime.contract import Contract

Json = Annotated[bool, Option("--json", help="Print only JSON on standard output.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Also replace files that you did not name and edgedenoise did not write.")
]
Model = Annotated[str | None, Option(help="A model file or a bundled name. [default: edge]")]
Backend = Annotated[str, Option(help="auto, openvino, onnxruntime or tflite.")]
Device = Annotated[str | None, Option(help="An OpenVINO device, an execution provider, or a TFLite delegate's path.")]
Threads = Annotated[int | None, Option(help="CPU threads. [default: all cores]")]
Profile = Annotated[str | None, Option("--sensor", help="A sensor profile: a bundled name or a TOML file.")]
Size = Annotated[str | None, Option(metavar="WxH", help="The frame size in pixels.")]
Bits = Annotated[int | None, Option(help="The bit depth, from 8 to 16.")]
Bayer = Annotated[str | None, Option(metavar="ORDER", help="The CFA pattern: BGGR, GBRG, GRBG, RGGB or mono.")]
BlackLevel = Annotated[str | None, Option(metavar="N", help="One level, or four in the order of --bayer: 64,64,65,64.")]
WhiteLevel = Annotated[float | None, Option(help="The saturation level.")]
Stride = Annotated[int | None, Option(metavar="BYTES", help="Bytes from one row to the next, including padding.")]
Packing = Annotated[
    str | None,
    Option(help="raw10, raw12 or raw14 (MIPI), compact10 or compact12 (Rockchip), or pisp (Raspberry Pi 5)."),
]
ByteOrder = Annotated[str | None, Option(help="The byte order of 16-bit words: little or big.")]
Alignment = Annotated[str | None, Option(help="low (LSB-aligned), high (MSB-aligned) or high14 (MSB at bit 13).")]
Offset = Annotated[int | None, Option(metavar="BYTES", help="The size of a header before the first frame.")]
FrameStride = Annotated[
    int | None, Option(metavar="BYTES", help="Bytes from one frame to the next, including padding.")
]
MetadataRows = Annotated[
    str | None, Option(metavar="BEFORE[,AFTER]", help="Rows of embedded data before and after each frame.")
]
NoPlausibilityChecks = Annotated[
    bool, Option("--no-plausibility-checks", help="Accept frames that appear to contradict the sensor options.")
]
Overrides = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a recipe key; repeatable.")]
TrainingDevice = Annotated[str, Option("--device", help="auto, cpu or cuda.")]
Download = Annotated[bool, Option("--download", help="Download VGG weights from Hugging Face if they are needed.")]
RknnPython = Annotated[
    Path | None,
    Option(envvar="EDGEDENOISE_RKNN_PYTHON", help="The Python interpreter of an environment with rknn-toolkit2."),
]
Tolerance = Annotated[
    float, Option(metavar="DB", min=0, help="The allowed shortfall from the expected PSNR against the checkpoint.")
]

_LAYOUT_OPTIONS: dict[str, Any] = {
    "size": Size,
    "bits": Bits,
    "bayer": Bayer,
    "black_level": BlackLevel,
    "white_level": WhiteLevel,
    "stride": Stride,
    "packing": Packing,
    "byte_order": ByteOrder,
    "alignment": Alignment,
    "offset": Offset,
    "frame_stride": FrameStride,
    "metadata_rows": MetadataRows,
    "no_plausibility_checks": NoPlausibilityChecks,
}
EXPORT_MODULES = ("torch", "onnx", "onnx_ir", "onnxscript", "onnxsim", "safetensors")
_MODULES_BY_EXTRA = {
    "export": EXPORT_MODULES,
    "calibrate": ("scipy", "matplotlib", "tomli_w"),
    "train": (*EXPORT_MODULES, "tensorboard"),
}


def add_layout_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give `command` every frame layout option that it does not declare, after its `sensor` parameter.

    The command reads them with `get_sensor_overrides(context.params)`.
    """
    signature = inspect.signature(command)
    parameters = list(signature.parameters.values())
    index = list(signature.parameters).index("sensor") + 1
    parameters[index:index] = [
        parameters[index - 1].replace(
            name=name, annotation=hint, default=False if hint is NoPlausibilityChecks else None
        )
        for name, hint in _LAYOUT_OPTIONS.items()
        if name not in signature.parameters
    ]

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        command(**{name: arguments[name] for name in signature.parameters})

    run_command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def require_extra(extra: str) -> None:
    for module in _MODULES_BY_EXTRA[extra]:
        import_optional(module, extra)


def get_model_files(path: Path) -> list[Path]:
    """Return the model file `path` and its sidecar file, if its format has one."""
    sidecars = {".xml": [path.with_suffix(".bin")], ".rknn": [path.with_name(f"{path.name}.json")]}
    return [path, *sidecars.get(path.suffix.lower(), [])]


def parse_size(text: str) -> tuple[int, int]:
    from edgedenoise_runtime.sensor import check_size

    match = re.fullmatch(r"\s*(\d{1,9})\s*[x×*]\s*(\d{1,9})\s*", text, re.IGNORECASE)
    if not match:
        raise Error(f"--size takes WIDTHxHEIGHT, such as 1920x1080, not {text!r}")
    check_size(int(match[1]), int(match[2]))
    return int(match[1]), int(match[2])


def parse_numbers(option: str, text: str, counts: tuple[int, ...] = ()) -> list[float]:
    """Parse the value `text` of `option`. `counts` are the allowed lengths, and () allows any."""
    try:
        numbers = [float(part) for part in re.split(r"[,\s]+", text.strip())]
    except ValueError:
        numbers = []
    if not numbers or (counts and len(numbers) not in counts):
        count_text = " or ".join(map(str, counts)) or "several"
        raise Error(f"{option} takes {count_text} comma-separated numbers, not {text!r}")
    return numbers


def get_sensor_overrides(parameters: dict[str, Any]) -> dict[str, Any]:
    """Return the sensor fields that the user set among a command's `parameters`."""
    overrides = {name: parameters[name] for name in _LAYOUT_OPTIONS if parameters.get(name) is not None}
    if overrides.pop("no_plausibility_checks", False):
        overrides["plausibility_checks"] = False
    if "size" in overrides:
        overrides["size"] = parse_size(overrides["size"])
    if "black_level" in overrides:
        levels = parse_numbers("--black-level", overrides["black_level"], (1, 4))
        overrides["black_level"] = levels if len(levels) == 4 else levels[0]
    if "metadata_rows" in overrides:
        overrides["metadata_rows"] = [*parse_numbers("--metadata-rows", overrides["metadata_rows"], (1, 2)), 0][:2]
    return overrides


def load_source_checkpoint(contract: "Contract", name: str | None) -> "Checkpoint":
    """Load the checkpoint `name`, or the bundled one that the model with `contract` was exported from."""
    from edgedenoise_runtime import bundled

    path = name or bundled.find_checkpoint_by_hash(contract.provenance.get("checkpoint_sha256"))
    if path is None:
        raise Error("the model was not exported from a bundled checkpoint; give its checkpoint with --checkpoint")
    require_extra("export")
    from edgedenoise.checkpoint import Checkpoint

    return Checkpoint.load(path)
