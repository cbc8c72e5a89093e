"""The index of a built dataset. docs/formats.md describes it."""

import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from edgedenoise_runtime import serialization
from edgedenoise_runtime.arrays import Gains, Matrix
from edgedenoise_runtime.files import read_text, write_bytes
from edgedenoise_runtime.sensor import IDENTITY

MANIFEST_NAME = "manifest.json"
VERSION = 2
MAX_BYTES = 1 << 30


@dataclass(frozen=True, kw_only=True)
class Item:
    """One scene. `clean` and `noisy` are relative to the dataset's directory.

    `fingerprint` identifies the content of the input file. Version 1 has none, and needs no other migration.
    """

    origin: str
    source: str
    kind: Literal["photo", "camera_rgb", "mosaic"]
    clean: str
    noisy: str | None = None
    split: Literal["train", "test"] = "train"
    gains: Gains = (1.0, 1.0, 1.0)
    ccm: Matrix = IDENTITY
    fingerprint: str | None = None


@dataclass(frozen=True, kw_only=True)
class Manifest:
    version: int = VERSION
    items: tuple[Item, ...]
    skipped: dict[str, str]

    @classmethod
    def load(cls, directory: Path) -> "Manifest":
        path = directory / MANIFEST_NAME
        source_name = f"dataset manifest {path}"
        mapping = serialization.parse_json(read_text(path, "dataset manifest", MAX_BYTES), VERSION, source_name)
        return serialization.deserialize(cls, mapping, source_name)

    def save(self, directory: Path) -> None:
        write_bytes(directory / MANIFEST_NAME, json.dumps(serialization.to_dict(self), indent=1).encode())


def hash_name(name: str) -> int:
    return zlib.crc32(name.encode(errors="surrogateescape"))


def shuffle_by_name(items: Sequence[Item]) -> list[Item]:
    """Return `items` in a pseudo-random order that depends only on their origins."""
    return sorted(items, key=lambda item: (hash_name(item.origin), item.origin))
