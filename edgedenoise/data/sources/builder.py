"""Builds or extends a dataset from directories of raw frames and photos."""

import dataclasses
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

from edgedenoise_runtime import image_io
from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.errors import Error
from edgedenoise_runtime.outputs import OutputPolicy

from . import manifest, scene_cache, unify
from .manifest import Item, Manifest
from .scene_cache import SceneFiles
from .scenes import SceneDataset
from .unify import BuildSettings

TEST_FRACTION = 0.1
CONTACT_SHEET_NAME = "contact-sheet.jpg"
CONTACT_SHEET_COLUMNS = 8
THUMBNAIL_SIZE = 160


def build_dataset(
    input_directories: Sequence[Path],
    output_directory: Path,
    settings: BuildSettings,
    progress_callback: Callable[[float, str], None],
    overwrite: bool = False,
) -> Manifest:
    """Add the files in `input_directories` to a dataset. With `overwrite`, its earlier scenes are dropped."""
    if any(directory.resolve().is_relative_to(output_directory.resolve()) for directory in input_directories):
        raise Error(f"{output_directory} contains an input directory; build the dataset in a separate directory")
    previous_items = _load_previous_items(output_directory, overwrite)
    kept_items = [
        item for item in previous_items if not overwrite and scene_cache.has_scene_files(item, output_directory)
    ]
    scene_files = list(_list_scene_files(input_directories, output_directory, settings, kept_items))
    policy = OutputPolicy((path for files in scene_files for path in files.paths), overwrite)
    # Beside a valid manifest, the contact sheet is part of the dataset.
    sheet_path = policy.reserve(output_directory / CONTACT_SHEET_NAME, explicit=bool(previous_items))
    new_items, skipped = _convert_scenes(scene_files, output_directory, settings, progress_callback)
    if not new_items:
        cause = next((f"; {origin}: {reason}" for origin, reason in skipped.items()), "")
        raise Error(f"found no readable raw frames or photos in {', '.join(map(str, input_directories))}{cause}")
    items = _assign_splits(list({item.origin: item for item in (*kept_items, *new_items)}.values()), previous_items)
    new_manifest = Manifest(items=tuple(items), skipped=skipped)
    new_manifest.save(output_directory)
    used_names = {item.clean for item in items}
    scene_cache.remove_scenes((item for item in previous_items if item.clean not in used_names), output_directory)
    sheet = _render_contact_sheet(SceneDataset(output_directory, items))
    policy.write_bytes(sheet_path, image_io.encode_image(sheet, sheet_path.suffix))
    return new_manifest


def _load_previous_items(directory: Path, overwrite: bool) -> Sequence[Item]:
    try:
        return Manifest.load(directory).items if (directory / manifest.MANIFEST_NAME).exists() else ()
    except Error as error:
        if overwrite:
            return ()
        raise Error(f"{error}; choose another output, or add --overwrite to replace it") from error


def _get_noisy_name(name: str) -> str:
    """SIDD names a pair GT_ and NOISY_. Other pairs have equal names in the directories clean and noisy."""
    return re.sub(r"(^|/)clean/", r"\1noisy/", re.sub(r"GT(_(?:RAW|SRGB)[^/]*)$", r"NOISY\1", name))


def _list_scene_files(
    directories: Sequence[Path], output_directory: Path, settings: BuildSettings, kept_items: Sequence[Item]
) -> Iterator[SceneFiles]:
    used_labels: set[str] = set()
    for resolved_directory, directory in {directory.resolve(): directory for directory in directories}.items():
        paths = {
            path.relative_to(directory).as_posix(): path
            for path in image_io.find_files(directory, unify.SUFFIXES)
            if "METADATA_RAW" not in path.name and not path.resolve().is_relative_to(output_directory.resolve())
        }
        label = _choose_label(resolved_directory.name, paths, kept_items, used_labels)
        used_labels.add(label)
        pairs = {name: noisy for name in paths if (noisy := _get_noisy_name(name)) != name and noisy in paths}
        noisy_names = set(pairs.values())
        for name, path in paths.items():
            if name not in noisy_names:
                noisy_paths = [paths[pairs[name]]] if name in pairs and not settings.clean_only else []
                source = re.split(r"[-_.]", path.name)[0] if settings.source_by_prefix else label
                yield SceneFiles(f"{label}/{name}", source, [path, *noisy_paths])


def _choose_label(name: str, paths: dict[str, Path], kept_items: Sequence[Item], used_labels: set[str]) -> str:
    """Return the label that starts the origins of a directory's scenes: its `name`, or name-2, name-3 and so on.

    A directory keeps the label under which the dataset has one of its `paths`. It never takes a label whose files of
    the same names all have other content, as a second memory card's would, because that would replace their scenes.
    """
    known_files: dict[str, list[tuple[Path, str | None]]] = defaultdict(list)
    for item in kept_items:
        label, _, relative_name = item.origin.partition("/")
        if relative_name in paths and label not in used_labels and re.fullmatch(rf"{re.escape(name)}(-\d+)?", label):
            known_files[label].append((paths[relative_name], item.fingerprint))
    for label, files in known_files.items():
        for path, fingerprint in files:
            # Items of manifest version 1 have no fingerprint.
            if os.access(path, os.R_OK) and fingerprint in (None, scene_cache.compute_fingerprint(path)):
                return label
    labels = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    taken_origins = {item.origin for item in kept_items}
    return next(
        label
        for label in labels
        if label not in used_labels and not any(f"{label}/{relative_name}" in taken_origins for relative_name in paths)
    )


def _convert_scenes(
    scene_files: Sequence[SceneFiles],
    output_directory: Path,
    settings: BuildSettings,
    progress_callback: Callable[[float, str], None],
) -> tuple[list[Item], dict[str, str]]:
    """Return the items, and the reason for each origin that was skipped."""
    items, skipped = [], {}
    # The decoders release the GIL, so threads use every core.
    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        futures = [pool.submit(scene_cache.load_or_convert, files, output_directory, settings) for files in scene_files]
        for count, (files, future) in enumerate(zip(scene_files, futures, strict=True), 1):
            try:
                items.append(future.result())
            except (Error, OSError) as error:
                skipped[files.origin] = str(error).replace(str(files.paths[0].parent) + os.sep, "")
            progress_callback(count / len(futures), f"{count} of {len(futures)} files")
    finally:
        pool.shutdown(cancel_futures=True)
    return items, skipped


def _assign_splits(items: Sequence[Item], previous_items: Sequence[Item]) -> list[Item]:
    """Put `TEST_FRACTION` of each source in the test split. An item of `previous_items` keeps its split."""
    splits, origins_by_source = {item.origin: item.split for item in previous_items}, defaultdict(list)
    for item in manifest.shuffle_by_name(items):
        origins_by_source[item.source].append(item.origin)
    for origins in origins_by_source.values():
        test_count = sum(splits.get(origin) == "test" for origin in origins)
        missing_count = int(len(origins) * TEST_FRACTION + 0.5) - test_count
        for index, origin in enumerate([origin for origin in origins if origin not in splits]):
            splits[origin] = "test" if index < missing_count else "train"
    return [dataclasses.replace(item, split=splits[item.origin]) for item in items]


def _render_contact_sheet(scenes: SceneDataset) -> Array:
    columns = CONTACT_SHEET_COLUMNS
    items = sorted(manifest.shuffle_by_name(scenes.items)[: columns**2], key=lambda item: item.source)
    thumbnails = [image_io.add_label(scenes.render_thumbnail(item, THUMBNAIL_SIZE), item.source) for item in items]
    thumbnails += [np.zeros_like(thumbnails[0])] * (-len(thumbnails) % columns)
    return cv2.vconcat(
        [cv2.hconcat(thumbnails[start : start + columns]) for start in range(0, len(thumbnails), columns)]
    )
