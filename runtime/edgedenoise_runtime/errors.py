"""The one exception that users catch, and helpers for its messages."""

import importlib
import re
from collections.abc import Collection
from importlib.util import find_spec
from types import ModuleType

# C0 and C1 controls, line separators, bidirectional overrides, and the surrogates of names that are not UTF-8.
_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class Error(Exception):
    """A problem with the input, the settings or the installation. The message names the cause."""

    __module__ = "edgedenoise"


def is_module_installed(module: str) -> bool:
    return find_spec(module) is not None


def import_optional(module: str, extra: str) -> ModuleType:
    """Import the optional dependency `module`, or raise an `Error` that names the `extra` that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        remedy = f'run pip install ".[{extra}]" in the edgedenoise checkout'
        raise Error(f"this requires {module}, which failed to import ({error}); {remedy}") from error


def check_choice(description: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise Error(f"unknown {description} {value!r}; choose from {', '.join(choices)}")


def get_last_line(error: BaseException | str) -> str:
    """Return the last line of a library's multi-line message, which usually holds the cause."""
    lines = str(error).strip().splitlines()
    return lines[-1].strip() if lines else type(error).__name__


def escape_control_characters(text: str) -> str:
    """Replace the control characters of `text`, such as a file name, with backslash escapes."""
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
