"""Console output: results go to standard output, and progress and log messages to standard error."""

import dataclasses
import json
import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from edgedenoise_runtime.errors import escape_control_characters

if TYPE_CHECKING:
    from edgedenoise_bench.report import Table

LOG_INTERVAL_SECONDS = 30
REDIRECTED_WIDTH = 200

ProgressCallback = Callable[[float, str], None]


class StandardErrorHandler(logging.Handler):
    """Prints each record as one line. It looks up `sys.stderr` each time, because a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(escape_control_characters(record.getMessage().replace("\n", " ")), file=sys.stderr)


def to_json(value: Any) -> str:
    return json.dumps(value, indent=2, default=dataclasses.asdict)


def print_lines(*lines: object) -> None:
    """Print each of `lines` on standard output, with its control characters escaped."""
    for line in lines:
        print(escape_control_characters(str(line)))


def print_tables(*tables: "Table") -> None:
    import rich.box
    import rich.console
    import rich.table

    console = rich.console.Console(markup=False, highlight=False, emoji=False)
    console.width = console.width if console.is_terminal else REDIRECTED_WIDTH
    for table in tables:
        rich_table = rich.table.Table(*map(escape_control_characters, table.columns), box=rich.box.SIMPLE_HEAD)
        for row in table.format_rows():
            rich_table.add_row(*map(escape_control_characters, row))
        console.print(escape_control_characters(table.title), rich_table, sep="\n")


@contextmanager
def show_progress(enabled: bool = True) -> Iterator[ProgressCallback]:
    """Yield a callback that takes the completed fraction and a description.

    On a terminal it draws a progress bar. Otherwise it prints a line every `LOG_INTERVAL_SECONDS`.
    """
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    console, last_log_time = Console(stderr=True, markup=False, highlight=False), time.monotonic()
    columns = BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), TextColumn("{task.description}", markup=False)
    has_bar = enabled and console.is_terminal
    with Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=not has_bar) as bar:
        task = bar.add_task("", total=1)

        def report_progress(progress: float, description: str) -> None:
            nonlocal last_log_time
            description = escape_control_characters(description)
            bar.update(task, completed=progress, description=description)
            if enabled and not has_bar and time.monotonic() - last_log_time > LOG_INTERVAL_SECONDS:
                console.print(f"{progress:.0%} {description}")
                last_log_time = time.monotonic()

        yield report_progress
