"""Upgrades of stored checkpoints and training states to their current versions."""

from typing import Any

CHECKPOINT_VERSION = TRAINING_STATE_VERSION = 3


def _disable_lapped_transform(architecture: object, options: Any) -> Any:
    """Version 1's edge architectures had no lapped transform."""
    return options | {"lapped": []} if str(architecture).startswith("edge") and isinstance(options, dict) else options


def migrate_checkpoint(metadata: dict[str, Any]) -> dict[str, Any]:
    if metadata.get("version") == 1:
        options = _disable_lapped_transform(metadata["architecture"], metadata.get("options"))
        metadata = metadata | {"version": 2, "options": options}
    if metadata.get("version") == 2:
        input_curve = "srgb" if str(metadata["architecture"]).startswith("thunder") else "sqrt"
        metadata = metadata | {"version": 3, "input_curve": input_curve}
    return metadata


def migrate_training_state(metadata: dict[str, Any]) -> dict[str, Any]:
    """Recipe keys that a later version added need no migration: a resumed run takes their current values."""
    if metadata.get("version") == 1:
        setup = metadata["setup"]
        options = _disable_lapped_transform(setup["architecture"], setup["options"])
        metadata = metadata | {"version": 2, "setup": setup | {"options": options}}
    if metadata.get("version") == 2:
        metadata = metadata | {"version": 3, "input_curve": "sqrt", "initial_score": None, "best_score": None}
    return metadata
