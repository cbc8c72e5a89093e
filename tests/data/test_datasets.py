import os
import shutil
from pathlib import Path

import cv2
import h5py
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from edgedenoise import Error, Sensor
from edgedenoise.data.sources.manifest import Manifest
from edgedenoise.data.sources.scenes import SceneDataset
from edgedenoise.data.synthesis.augmentation import Augmentation
from edgedenoise.data.synthesis.synthesizer import ClipSpec, ClipSynthesizer
from edgedenoise_runtime.physics import bayer
from support import (
    ORDERS,
    ROOT,
    compute_psnr,
    create_test_image,
    decode_srgb8,
    simulate_clean_mosaic,
    simulate_raw_frame,
    write_dng,
)

RED = np.full((80, 96, 3), (200, 90, 40))


def generate_batch(domain):
    synthesizer = ClipSynthesizer(load_scenes(), Sensor.load("os04a10"), domain, 32, torch.device("cpu"))
    return synthesizer.generate_clip(ClipSpec(4, 32, Augmentation(drawn_share=0)), [0], 0)[0]


def load_scenes():
    return SceneDataset(Path("set"), Manifest.load(Path("set")).items)


def is_bggr_red(mosaic):
    return (
        np.abs(mosaic / 65535 - simulate_clean_mosaic(decode_srgb8(RED))[: len(mosaic), : mosaic.shape[1]]).max() < 0.01
    )


def test_raws_become_bggr_without_black_level(cli):
    Path("raws").mkdir()
    for order in ORDERS:
        for orientation in (1, 6):
            write_dng(
                f"raws/{order}{orientation}.dng",
                simulate_raw_frame(RED, order, 1e7, 12, 256),
                order,
                256,
                4095,
                orientation,
            )
    Path("raws/broken.nef").write_bytes(b"not a raw")
    result = cli("dataset build raws -o set --crop 64 --json").json
    assert (result["train"], result["test"], list(result["skipped"])) == (7, 1, ["raws/broken.nef"])
    for item in load_scenes().items:
        assert item.ccm == ((1, 0, 0), (0, 1, 0), (0, 0, 1))
        assert all(is_bggr_red(load_scenes().crop(item, 32, np.random.default_rng(seed))[0]) for seed in range(8))
    assert cv2.imread("set/contact-sheet.jpg") is not None


def test_sidd_pairs_keep_their_real_noise(cli):
    for directory, order in (("0001_001_S6_00100_00060_3200_L", "GRBG"), ("0002_001_IP_00100_00060_3200_L", "RGGB")):
        Path("sidd", directory).mkdir(parents=True)
        Path("sidd", directory, "0001_METADATA_RAW_010.MAT").write_bytes(b"other")
        for name, electrons in (("GT", 1e7), ("NOISY", 100)):
            with h5py.File(f"sidd/{directory}/0001_{name}_RAW_010.MAT", "w", userblock_size=512) as file:
                file["x"] = (simulate_raw_frame(RED, order, electrons) / 65535).astype(np.float32).T
    assert cli("dataset build sidd -o set --json").json["skipped"] == {}
    assert [is_bggr_red(load_scenes().read(item.clean)) for item in load_scenes().items] == [True, True]
    batch = generate_batch("raw")
    error = batch.noisy[:, 0] - bayer.mosaic(batch.camera_rgb.permute(0, 2, 3, 1))
    assert error.std().item() == pytest.approx(
        np.sqrt(simulate_clean_mosaic(decode_srgb8(RED)).mean() / 100 + 1e-4), rel=0.1
    )


def test_srgb_pairs_train_only_srgb_models(cli, photos):
    shutil.copytree(photos, "pairs/clean")
    shutil.copytree(photos, "pairs/noisy")
    assert cli("dataset build pairs -o set").code == 0
    batch = generate_batch("srgb")
    np.testing.assert_allclose(decode_srgb8(batch.noisy.numpy() * 255), batch.camera_rgb, atol=1e-5)
    with pytest.raises(Error, match="sRGB model"):
        generate_batch("raw")


def test_building_again_resumes_and_keeps_the_split(cli):
    def add_photos(indices):
        for index in indices:
            cv2.imwrite(f"photos/{index}.png", create_test_image(64, 64, index)[..., ::-1])
        assert cli("dataset build photos -o set").code == 0
        return {item.origin: (item.split, Path("set", item.clean).stat().st_mtime_ns) for item in load_scenes().items}

    Path("photos").mkdir()
    first, second = add_photos(range(20)), add_photos(range(20, 40))
    assert first.items() <= second.items()
    assert [sum(split == "test" for split, _ in result.values()) for result in (first, second)] == [2, 4]
    assert compute_psnr(load_scenes().render_thumbnail(load_scenes().items[0], 64), create_test_image(64, 64, 0)) > 45
    training, validation = SceneDataset.open(Path("set")).split_validation()
    assert (len(training.items), len(validation.items)) == (33, 3)


def test_study_trains_on_each_subset(cli, photos):
    for source in "xy":
        shutil.copytree(photos, source)
    save_file({"features.0.weight": torch.randn(2, 3, 3, 3), "features.0.bias": torch.zeros(2)}, "vgg.safetensors")
    assert cli("dataset build x y -o set --crop 32").code == 0
    small_recipe = "--steps 2 --set stages.crop=16 --set stages.batch=2 --set options.width=4 --set validation_crop=16"
    rows = cli("dataset study set -o out --select y --vgg vgg.safetensors --json", small_recipe).json["rows"]
    expected = {"only x": 5, "only y": 5, "all": 10, "selected": 5, "half": 6, "quarter": 4}
    assert {row["data"]: row["scenes"] for row in rows} == expected
    assert Path("out/tsne.png").exists() and "| quarter |" in Path("out/table.md").read_text()


def test_invalid_arguments_report_error(cli, photos):
    Path("empty").mkdir()
    assert cli("dataset build empty -o set").fails_with("no readable")
    assert cli("dataset build empty -o .").fails_with("contains an input directory")
    assert cli("train edge --data empty").fails_with("0 usable photos")
    assert cli("dataset build -o set", photos).code == 0
    Path("set/manifest.json").write_text('{"version": 99}')
    assert cli("train edge --data set").fails_with("format version 99")


@pytest.mark.parametrize(("bits", "suffix"), [(8, "png"), (12, "tif"), (16, "png")])
def test_mosaic_image_is_not_read_as_a_photo(cli, bits, suffix):
    Path("in").mkdir()
    mosaic = simulate_raw_frame(RED, electrons=1e7, bits=bits)
    cv2.imwrite(f"in/a.{suffix}", mosaic.astype(np.uint8) if bits == 8 else mosaic)
    assert cli("dataset build in -o set").fails_with("--bits")
    for arguments, kind in (("--gray-photos", "camera_rgb"), (f"--bits {bits} --black-level 0", "mosaic")):
        assert cli("dataset build in -o set", arguments).code == 0
        assert [item.kind for item in load_scenes().items] == [kind]
    assert is_bggr_red(np.load(*Path("set/scenes").glob("*.npy")))


def test_grayscale_photos_are_read_as_photos(cli):
    Path("in").mkdir()
    cv2.imwrite("in/8.png", create_test_image()[..., 1])
    cv2.imwrite("in/16.png", create_test_image()[..., 1] * np.uint16(257))
    assert cli("dataset build in -o set --json").json["train"] == 2


def test_later_builds_keep_earlier_scenes(cli, photos):
    for directory in ("a", "b", "copy/a", "card/a"):
        shutil.copytree(photos, directory, copy_function=shutil.copyfile)
    for path in Path("card/a").iterdir():
        cv2.imwrite(str(path), cv2.imread(str(path))[::-1])
    all_sources = ["a", "b", "a-2"]
    steps = {"a": ["a"], "b": ["a", "b"], "card/a": all_sources, "card/a copy/a": all_sources, "b --overwrite": ["b"]}
    for arguments, sources in steps.items():
        assert cli("dataset build -o set --crop 32 --json", arguments).json["sources"] == dict.fromkeys(sources, 6)
        assert len(list(Path("set/scenes").glob("*.npy"))) == 6 * len(sources)


def test_released_dataset_is_not_rebuilt(cli):
    shutil.copytree(ROOT / "tests/released/dataset-1", "set")
    shutil.copytree(ROOT / "tests/released/dataset-1-inputs", "inputs")
    for path in Path("inputs").iterdir():
        os.utime(path, ns=(10**18, 10**18))
    released_items, released_paths = load_scenes().items, set(Path("set/scenes").iterdir())
    assert [load_scenes().read(item.clean).shape for item in released_items] == [(32, 32), (32, 32, 3)]
    assert cli("dataset build inputs -o set --bits 12").code == 0
    assert set(Path("set/scenes").iterdir()) == released_paths
    assert [item.clean for item in load_scenes().items] == [item.clean for item in released_items]
