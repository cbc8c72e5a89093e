"""Validated conversion between dataclasses and TOML or JSON data.

The runtime must start on a board that has only NumPy and OpenCV, so it cannot use a validation library.
"""

import dataclasses
import difflib
import functools
import json
import math
import types
import typing
from typing import Any, Literal, TypeVar

import numpy as np

from .errors import Error

T = TypeVar("T")
_get_type_hints = functools.cache(typing.get_type_hints)


def deserialize(target_type: type[T], mapping: object, source_name: str) -> T:
    """Create a `target_type` from `mapping`. An unknown key or wrong type raises an `Error` that names the key."""
    try:
        return typing.cast(T, _convert(target_type, mapping, ""))
    except Error as error:
        raise Error(f"{source_name}: {error}") from None


def to_dict(value: Any) -> dict[str, Any]:
    """Convert the dataclass `value` to a dict, without the None values that TOML cannot represent."""
    return dataclasses.asdict(value, dict_factory=lambda items: {k: v for k, v in items if v is not None})


def check_version(mapping: object, latest_version: int, source_name: str) -> None:
    """Reject a newer format. Call this before `deserialize`, which would report its new keys as misspellings."""
    version = mapping.get("version", latest_version) if isinstance(mapping, dict) else latest_version
    if isinstance(version, int | float) and version not in range(1, latest_version + 1):
        raise Error(
            f"{source_name} has format version {version!r}, and this release reads up to {latest_version}; "
            "upgrade edgedenoise"
        )


def parse_json(text: str | bytes, latest_version: int, source_name: str) -> Any:
    """Parse a versioned JSON document, and check its version."""
    try:
        mapping = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Error(f"{source_name} is not valid JSON: {error}") from error
    check_version(mapping, latest_version, source_name)
    return mapping


def _convert(target_type: Any, value: Any, key: str) -> Any:
    origin, arguments = typing.get_origin(target_type), typing.get_args(target_type)
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if target_type is Any:
        return value
    if origin in (types.UnionType, typing.Union):
        return _convert_union(arguments, value, key)
    if isinstance(target_type, type) and dataclasses.is_dataclass(target_type):
        if isinstance(value, target_type):
            return value
        if isinstance(value, dict):
            return _convert_dataclass(target_type, value, key)
    elif origin is Literal:
        for choice in arguments:
            if isinstance(value, str) and value.strip().lower() == choice.lower():
                return choice
    elif origin is tuple and isinstance(value, list | tuple):
        member_types = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        if len(member_types) == len(value):
            return tuple(_convert(item_type, item, key) for item_type, item in zip(member_types, value, strict=True))
    elif origin is dict and isinstance(value, dict):
        return {str(name): _convert(arguments[1], item, f"{key}.{name}") for name, item in value.items()}
    elif target_type in (int, float) and isinstance(value, int | float) and not isinstance(value, bool):
        if -(2**63) < value < 2**63 and (target_type is float or value == math.floor(value)):
            return target_type(value)
    elif target_type in (str, bool) and isinstance(value, target_type):
        return value
    raise Error(f"{key or 'the content'} must be {_describe_type(target_type)}, not {value!r:.60}")


def _convert_union(member_types: tuple[Any, ...], value: Any, key: str) -> Any:
    if value is None and types.NoneType in member_types:
        return None
    messages = []
    for target_type in member_types:
        if target_type is not types.NoneType:
            try:
                return _convert(target_type, value, key)
            except Error as error:
                messages.append(str(error))
    raise Error("; or ".join(messages))


def _convert_dataclass(target_type: Any, mapping: dict[str, Any], key: str) -> Any:
    hints, prefix = _get_type_hints(target_type), f"{key}." if key else ""
    for name in mapping.keys() - hints.keys():
        close_matches = difflib.get_close_matches(str(name).lower(), hints, 1)
        remedy = f"did you mean {close_matches[0]!r}?" if close_matches else f"the keys are {', '.join(hints)}"
        raise Error(f"unknown key {prefix + str(name)!r}; {remedy}")
    for field in dataclasses.fields(target_type):
        if field.name not in mapping and field.default is field.default_factory is dataclasses.MISSING:
            raise Error(f"{prefix}{field.name} is missing")
    return target_type(**{name: _convert(hints[name], value, prefix + name) for name, value in mapping.items()})


def _describe_type(target_type: Any) -> str:
    origin, arguments = typing.get_origin(target_type), typing.get_args(target_type)
    if origin is Literal:
        return "one of " + ", ".join(arguments)
    if origin is tuple:
        return "a list" if arguments[-1] is ... else f"a list of {len(arguments)}"
    names = {int: "an integer", float: "a finite number", str: "a string", bool: "true or false"}
    return names.get(target_type, "a table")
