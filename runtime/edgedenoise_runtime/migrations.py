"""Upgrades of the runtime's stored formats to their current versions."""

from typing import Any


def migrate_contract(mapping: Any) -> Any:
    """Version 1 had one `curve` for both the input and the output, and took all digital gain before the network."""
    if isinstance(mapping, dict) and mapping.get("version", 1) == 1:
        return mapping | {"version": 2, "input_curve": mapping.get("curve"), "split_digital_gain": False}
    return mapping
