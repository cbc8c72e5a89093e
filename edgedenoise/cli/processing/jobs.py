"""Maps the inputs of `process` to their outputs."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgedenoise_runtime import image_io
from edgedenoise_runtime.errors import Error
from edgedenoise_runtime.files import is_stream
from edgedenoise_runtime.frames import readers
from edgedenoise_runtime.outputs import STANDARD_STREAM, OutputPolicy


@dataclass(frozen=True)
class FileFormat:
    """`runtime_output` is the `output` option that produces it. A headerless file holds frames end to end."""

    name: str
    runtime_output: str
    is_headerless: bool = False

    @property
    def is_video(self) -> bool:
        return self.is_headerless and self.runtime_output != "raw"


FILE_FORMATS = {
    file_format.name: file_format
    for file_format in (
        FileFormat("png", "srgb8"),
        FileFormat("jpg", "srgb8"),
        FileFormat("tif", "srgb16"),
        FileFormat("nv12", "nv12", is_headerless=True),
        FileFormat("rgb24", "srgb8", is_headerless=True),
        FileFormat("raw", "raw", is_headerless=True),
    )
}
_FORMAT_ALIASES = {"jpeg": "jpg", "tiff": "tif", "yuv": "nv12", "rgb": "rgb24"}


def _find_format(name: str) -> FileFormat | None:
    name = name.lower().removeprefix(".")
    return FILE_FORMATS.get(_FORMAT_ALIASES.get(name, name))


def parse_path(text: str) -> Path:
    """Return `STANDARD_STREAM` for "-" and its aliases. A file that is named "-" is spelled "./-"."""
    if text in ("-", "/dev/stdin", "/dev/stdout"):
        return STANDARD_STREAM
    return Path(text).absolute() if Path(text) == STANDARD_STREAM else Path(text)


def is_live(path: Path) -> bool:
    """Return whether `path` is a pipe or device, whose frames cannot be read or written again."""
    return path == STANDARD_STREAM or is_stream(path)


@dataclass(frozen=True)
class Destination:
    """The values of --output and --format."""

    path: Path
    file_format: FileFormat
    is_directory: bool

    @classmethod
    def parse(cls, text: str, format_name: str | None) -> "Destination":
        path, choices = parse_path(text), ", ".join(FILE_FORMATS)
        named_format, suffix_format = _find_format(format_name or ""), _find_format(path.suffix)
        if format_name and not named_format:
            raise Error(f"unknown output format {format_name!r}; choose from {choices}")
        if is_live(path):
            return cls(path, named_format or suffix_format or FILE_FORMATS["nv12"], is_directory=False)
        if text.endswith(("/", os.sep)) or path.is_dir() or not path.suffix:
            if path.is_file():
                raise Error(
                    f"the output {path} is a file, and not a directory; give a suffix such as .png, or another name"
                )
            return cls(path, named_format or FILE_FORMATS["png"], is_directory=True)
        if not suffix_format:
            raise Error(
                f"unknown output format {path.suffix!r}; choose from {choices}, or end a directory's name with /"
            )
        if named_format not in (None, suffix_format):
            raise Error(f"--format {format_name} does not match the suffix of {path}")
        return cls(path, suffix_format, is_directory=False)


@dataclass(frozen=True)
class Job:
    """The files whose frames form one stream, and the path that it is written to.

    `is_video` is whether the input or the output makes it a video, regardless of the number of frames in a file.
    """

    input_paths: list[Path]
    output_path: Path
    is_video: bool


def plan_jobs(
    inputs: Sequence[Path], destination: Destination, is_averaged: bool, accepts_srgb: bool, policy: OutputPolicy
) -> list[Job]:
    """Return one job for each input file, or a single job if the files form one video or are averaged."""
    names: dict[Path, Path] = {}
    has_several_inputs = len(inputs) > 1 or inputs[0].is_dir()
    for source, name in _name_inputs(inputs).items():
        if source.is_dir():
            prefix = name if len(inputs) > 1 else Path()
            paths = _find_input_files(source, destination, accepts_srgb, policy)
            names |= {path: prefix / path.relative_to(source) for path in paths}
        else:
            names[source] = name
    policy.add_inputs(names)
    file_format = destination.file_format

    def create_job(paths: list[Path], output_path: Path) -> Job:
        is_sequence = len(paths) > 1 and file_format.is_headerless and not is_averaged
        return Job(paths, output_path, file_format.is_video or is_sequence or STANDARD_STREAM in paths)

    if destination.is_directory:
        if is_averaged and has_several_inputs:
            return [create_job(list(names), destination.path / f"average.{file_format.name}")]
        # Inputs that differ only in their suffix keep it: a.raw and a.npy become a.raw.png and a.npy.png.
        stems = {path: str(name.with_suffix("")) for path, name in names.items()}
        stem_counts = Counter(stem.lower() for stem in stems.values())
        stems |= {path: str(names[path]) for path, stem in stems.items() if stem_counts[stem.lower()] > 1}
        return [create_job([path], destination.path / f"{stem}.{file_format.name}") for path, stem in stems.items()]
    if is_averaged or file_format.is_headerless or not has_several_inputs:
        return [create_job(list(names), destination.path)]
    if is_live(destination.path):
        return [create_job([path], destination.path) for path in names]
    raise Error(f"several inputs require a directory or a video file as their output, not {destination.path}")


def _name_inputs(inputs: Sequence[Path]) -> dict[Path, Path]:
    """Map each input to the shortest trailing part of its path that distinguishes it from the others."""
    paths_by_parts = {
        ("frame",) if path == STANDARD_STREAM else Path(os.path.abspath(path)).parts[1:]: path for path in inputs
    }
    tail_counts = Counter(parts[start:] for parts in paths_by_parts for start in range(len(parts)))
    names = {}
    for parts, path in paths_by_parts.items():
        tails = (parts[start:] for start in reversed(range(len(parts))))
        names[path] = Path(*next((tail for tail in tails if tail_counts[tail] == 1), parts))
    return names


def _find_input_files(
    directory: Path, destination: Destination, accepts_srgb: bool, policy: OutputPolicy
) -> list[Path]:
    """List the input files below `directory`, without earlier outputs."""
    suffixes = sorted({*readers.SUFFIXES, *(image_io.SUFFIXES if accepts_srgb else ())})
    paths = image_io.find_files(directory, suffixes)
    raw_stems = {path.with_suffix("") for path in paths if path.suffix.lower() not in image_io.SUFFIXES}
    root, output_path = directory.resolve(), destination.path.resolve()

    def is_output(path: Path) -> bool:
        if (
            destination.is_directory
            and output_path != root
            and output_path.is_relative_to(root)
            and path.resolve().is_relative_to(output_path)
        ):
            return True
        if not accepts_srgb and path.suffix.lower() in image_io.SUFFIXES:
            # A colour image beside a raw file of the same name is its rendering, whichever program wrote it.
            return policy.is_own_output(path) or (path.with_suffix("") in raw_stems and _is_colour_image(path))
        if destination.is_directory:
            return (
                output_path == root and path.suffix == f".{destination.file_format.name}" and policy.is_own_output(path)
            )
        return path.resolve().parent == output_path.parent and policy.is_own_output(path, destination.path)

    paths = [path for path in paths if not is_output(path)]
    if not paths:
        raise Error(f"{directory} contains no raw files; their suffixes are {', '.join(suffixes)}")
    return paths


def _is_colour_image(path: Path) -> bool:
    """A damaged image stays an input, so that its job reports it."""
    try:
        return image_io.is_colour_image(path)
    except Error:
        return False
