"""Python values as C source text."""

import re
from collections.abc import Mapping

import numpy as np

MAX_STRING_BYTES = 200
_LONG_LINE = re.compile(r"(.{1,112}),(?: |$)")


def format_string(text: str) -> str:
    """Return a string literal. All but letters, digits and `_.-` are escaped, so no text can end it or a comment."""
    data = text.encode(errors="replace")[:MAX_STRING_BYTES]
    return '"' + re.sub(rb"[^\w.-]", lambda match: b"\\%03o" % match[0][0], data).decode() + '"'


def format_value(value: object) -> str:
    """Return a literal or an initializer. A mapping initializes a struct by its members' names."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, str):
        return format_string(value)
    if isinstance(value, int):
        return str(int(value))
    if isinstance(value, float):
        return f"{value:.8e}f"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f".{name} = {format_value(member)}" for name, member in value.items()) + "}"
    assert isinstance(value, list | tuple), f"{type(value).__name__} has no C literal"
    return "{" + ", ".join(map(format_value, value)) + "}"


def format_macros(macros: Mapping[str, object]) -> str:
    """Return a definition of `EDN_<name>` for each entry."""
    literals = {name: format_value(value) for name, value in macros.items()}
    return "\n".join(
        f"#define EDN_{name} {f'({literal})' if literal.startswith('-') else literal}"
        for name, literal in literals.items()
    )


def format_definition(declaration: str, value: object) -> str:
    """Return `declaration` with its initializer, in lines that break after commas."""
    initializer = _LONG_LINE.sub(r"    \1,\n", format_value(value)[1:-1] + ",")
    return f"{declaration} = {{\n{initializer}}};"
