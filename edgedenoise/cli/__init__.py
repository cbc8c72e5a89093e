"""The `edgedenoise` command. Heavy imports are inside each command, so that --help is fast."""

import io
import logging
import os
import re
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from edgedenoise_runtime import __version__
from edgedenoise_runtime.errors import Error, get_last_line

from . import bench, calibrate, console, dataset, demo, evaluate, export, inspect, models, process, train, verify

# torch, OpenCV and the backends report a failed allocation with their own exception types.
_ALLOCATION_FAILURE = re.compile(
    r"out of memory|insufficient memory|bad.alloc|(can't|cannot|failed to) allocate|can't start new thread",
    re.IGNORECASE,
)

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo.demo,
    "process": process.process,
    "inspect": inspect.inspect,
    "calibrate": calibrate.calibrate,
    "train": train.train,
    "eval": evaluate.evaluate,
    "export": export.export,
    "verify": verify.verify,
    "bench": bench.bench,
    "models": models.models,
}
for _name, _command in _COMMANDS.items():
    app.command(_name)(_command)
app.add_typer(dataset.app, name="dataset")

log = logging.getLogger("edgedenoise")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(__version__)
        raise typer.Exit


@app.callback()
def _define_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Denoise raw camera video in real time, in INT8, on the camera's SoC."""


def _describe_failure(error: Exception) -> str | None:
    """Return the message for a failure that the user can correct, or None for a defect of the program."""
    if isinstance(error, Error | OSError):
        return str(error)
    if isinstance(error, RecursionError):
        return "a value in the options or in an input file is nested too deeply"
    if isinstance(error, MemoryError) or _ALLOCATION_FAILURE.search(str(error)):
        remedy = "use a smaller frame, crop or batch size, or fewer threads, or free some memory"
        return f"out of memory ({get_last_line(error)}); {remedy}"
    return None


def main(arguments: list[str] | None = None) -> None:
    log.handlers, log.propagate = [console.StandardErrorHandler()], False
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="edgedenoise")
    except Exception as error:
        if (message := _describe_failure(error)) is None:
            raise
        log.error("error: %s", message)
        sys.exit(1)
