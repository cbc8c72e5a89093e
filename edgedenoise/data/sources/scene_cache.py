"""The converted scenes of a dataset, stored under keys that cover their inputs and settings."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgedenoise_runtime import serialization
from edgedenoise_runtime.files import read_text, write_atomically
from edgedenoise_runtime.frames import readers
from edgedenoise_runtime.sensor import Sensor

from . import manifest, unify
from .manifest import Item
from .unify import BuildSettings

SCENE_DIRECTORY = "scenes"
FINGERPRINT_WINDOW_BYTES = 1 << 16

_SCENE_FILE = re.compile(rf"({SCENE_DIRECTORY}/[0-9a-f]{{20}})-clean\.npy")
_VERSION_1_SENSOR_FIELDS = (
    "version name notes bayer bits black_level white_level size stride packing byte_order alignment ccm "
    "black_level_by_bits white_balance"
)
_VERSION_1_NOISE_FIELDS = "conversion_gain max_analog_gain nsat ct1n ct2n prnu"


@dataclass(frozen=True)
class SceneFiles:
    """The input of one scene. `paths` is its clean file, followed by its noisy file if it has one."""

    origin: str
    source: str
    paths: list[Path]

    def get_signatures(self) -> list[tuple[int, int]]:
        return [(path.stat().st_size, path.stat().st_mtime_ns) for path in self.paths]


def compute_fingerprint(path: Path) -> str:
    """Return a digest of the size and the middle of `path`, which identifies the file after a move or a copy."""
    with path.open("rb") as file:
        size = path.stat().st_size
        file.seek(max(size - FINGERPRINT_WINDOW_BYTES, 0) // 2)
        return _hash_bytes(b"%d:" % size + file.read(FINGERPRINT_WINDOW_BYTES))


def has_scene_files(item: Item, directory: Path) -> bool:
    return all((directory / name).exists() for name in (item.clean, item.noisy) if name)


def load_or_convert(files: SceneFiles, directory: Path, settings: BuildSettings) -> Item:
    """Return the item for `files`, and convert them unless the dataset `directory` already holds the result."""
    key, fingerprint = _compute_key(files, settings), compute_fingerprint(files.paths[0])
    for candidate_key in (key, _compute_version_1_key(files, settings)):
        record_path = directory / SCENE_DIRECTORY / f"{candidate_key}.json"
        if candidate_key and record_path.exists():
            record = serialization.parse_json(read_text(record_path, "scene record"), 1, str(record_path))
            item = serialization.deserialize(Item, record, str(record_path))
            if has_scene_files(item, directory):
                return replace(item, fingerprint=fingerprint)
    rng = np.random.default_rng([settings.seed, manifest.hash_name(files.origin)])
    scene = unify.unify_scene(files.paths, settings, rng)
    names = {role: f"{SCENE_DIRECTORY}/{key}-{role}.npy" for role in ("clean", "noisy")[: len(scene.arrays)]}
    record = {"origin": files.origin, "source": files.source, "fingerprint": fingerprint, **names, **scene.item_fields}
    item = serialization.deserialize(Item, record, files.origin)
    with write_atomically(directory / SCENE_DIRECTORY / f"{key}.json") as temporary_path:
        for name, array in zip(names.values(), scene.arrays, strict=True):
            np.save(temporary_path.with_name(Path(name).name), array)
        temporary_path.write_text(json.dumps(serialization.to_dict(item)))
    return item


def remove_scenes(items: Iterable[Item], directory: Path) -> None:
    """Remove the files that `load_or_convert` wrote for `items`. Files with any other name are kept."""
    for item in items:
        if match := _SCENE_FILE.fullmatch(item.clean):
            for suffix in (".json", "-clean.npy", "-noisy.npy"):
                (directory / f"{match[1]}{suffix}").unlink(missing_ok=True)


def _hash_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:20]


def _compute_key(files: SceneFiles, settings: BuildSettings) -> str:
    """Hash explicit values, so that renaming a class or adding a sensor field with a default keeps the key."""
    selection = settings.sensor_selection
    sensor = serialization.to_dict(selection.base_sensor)
    defaults = serialization.to_dict(Sensor(bayer="BGGR", bits=16))
    values = {
        "origin": files.origin,
        "source": files.source,
        "files": files.get_signatures(),
        "crop": settings.crop_size,
        "seed": settings.seed,
        "sensor": {name: value for name, value in sensor.items() if value != defaults.get(name) and name != "notes"},
        "overrides": selection.overrides,
        "is_depth_stated": selection.is_depth_stated,
        "gray_photos": settings.gray_photos,
    }
    return _hash_bytes(json.dumps(values, sort_keys=True).encode())


def _compute_version_1_key(files: SceneFiles, settings: BuildSettings) -> str | None:
    """Reproduce the key of manifest version 1, which hashed the Python representation of the settings.

    Return None if version 1 did not have an option, or ignored it for this file.
    """
    selection = settings.sensor_selection
    if selection.overrides.keys() - {"size", "bits", "bayer", "black_level"} or settings.gray_photos:
        return None
    if readers.is_camera_raw(files.paths[0]) and (selection.profile or "black_level" in selection.overrides):
        return None

    def format_fields(value: object, names: str) -> str:
        return ", ".join(f"{name}={getattr(value, name)!a}" for name in names.split())

    sensor_text = "None"
    if selection.is_depth_stated:
        sensor = selection.sensor
        noise_text = sensor.noise and f"Noise({format_fields(sensor.noise, _VERSION_1_NOISE_FIELDS)})"
        sensor_text = f"Sensor({format_fields(sensor, _VERSION_1_SENSOR_FIELDS)}, noise={noise_text})"
    settings_text = (
        f"Settings(crop={settings.crop_size}, seed={settings.seed}, sensor={sensor_text}, "
        f"clean_only={settings.clean_only}, source_by_prefix={settings.source_by_prefix})"
    )
    return _hash_bytes(f"({files.origin!a}, {files.source!a}, {files.get_signatures()}, {settings_text})".encode())
