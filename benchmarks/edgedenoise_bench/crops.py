"""The figure of still crops: `python -m edgedenoise_bench.crops OUT IMAGE...` shows each method on each centre."""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgedenoise_runtime import image_io
from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.outputs import OutputPolicy
from edgedenoise_runtime.runtime import Runtime

from . import quality
from .baselines import BASELINES
from .methods import create_still_method

SCENE, GAIN_DB = "sharp", 45
CROP_SIZE, ZOOM = 128, 2
BASELINE_NAMES = ("demosaic", "non-local means", "BM3D")


def write_crops(output_path: Path, image_paths: Sequence[Path]) -> None:
    """Write a grid with a row for each of `image_paths`, and a column for each method and for the ground truth."""
    policy = OutputPolicy(image_paths)
    policy.reserve(output_path, explicit=True)
    runtime, rows = Runtime(), list[Array]()
    methods = {
        name: BASELINES[name].tune_strength(image_paths, runtime.sensor, SCENE, GAIN_DB)
        for name in BASELINE_NAMES
        if BASELINES[name].is_installed
    }
    methods[runtime.info.model] = create_still_method(runtime)
    for frame, target in quality.generate_test_pairs(image_paths, runtime.sensor, SCENE, GAIN_DB):
        images = {name: method(frame, GAIN_DB) for name, method in methods.items()}
        images["ground truth"] = image_io.to_uint8(target)
        top, left = (max(size - CROP_SIZE, 0) // 2 for size in target.shape[:2])
        row = []
        for name, image in images.items():
            crop = image[top : top + CROP_SIZE, left : left + CROP_SIZE].repeat(ZOOM, axis=0).repeat(ZOOM, axis=1)
            row.append(crop if rows else image_io.add_label(crop, name))
        rows.append(np.hstack(row))
    policy.write_bytes(output_path, image_io.encode_image(np.vstack(rows), output_path.suffix))


if __name__ == "__main__":
    write_crops(Path(sys.argv[1]), [Path(name) for name in sys.argv[2:]])
