"""Test images, a sensor simulation and file formats, implemented independently of the product."""

import importlib
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import skimage.data

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="the ../shared directory of reference data is absent")
COMMAND = [sys.executable, "-m", "edgedenoise"]

# Thesis §3.2.2.
THESIS_MATRIX = np.array([[1671, -316, -51], [-363, 1024, -369], [43, -386, 1541]]) / 1024
NEUTRAL = np.linalg.solve(THESIS_MATRIX, np.ones(3))
GAINS = tuple(NEUTRAL[1] / NEUTRAL)
ORDERS = ("BGGR", "GBRG", "GRBG", "RGGB")


def load_reference_scorer():
    sys.path.insert(0, str(SHARED / "yardstick"))
    return importlib.import_module("score")


def create_test_image(height=128, width=160, seed=0):
    image = cv2.GaussianBlur(skimage.data.astronaut(), (0, 0), 0.7)
    top, left = 20 + 37 * seed % 150, 100 + 53 * seed % 150
    if height + top > 512 or width + left > 512:
        return cv2.resize(image, (width, height), interpolation=cv2.INTER_CUBIC)
    return image[top : top + height, left : left + width]


def decode_srgb8(srgb8):
    encoded = np.asarray(srgb8) / 255
    return np.where(encoded < 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)


def simulate_clean_mosaic(linear_srgb, order="BGGR"):
    camera_rgb = linear_srgb @ np.linalg.inv(THESIS_MATRIX).T / NEUTRAL[1]
    frame = np.empty(camera_rgb.shape[:2])
    for index, letter in enumerate(order):
        plane = np.s_[index // 2 :: 2, index % 2 :: 2]
        frame[plane] = camera_rgb[(*plane, "RGB".index(letter))]
    return frame


def simulate_raw_frame(srgb8, order="BGGR", electrons=400, bits=16, black=0, exposure=1, seed=0):
    """Return a noisy frame whose full scale is `electrons`, with one electron of read noise."""
    rng, signal = np.random.default_rng(seed), simulate_clean_mosaic(decode_srgb8(srgb8) * exposure, order).clip(0)
    signal = (rng.poisson(signal * electrons) + rng.normal(size=signal.shape)) / electrons
    return np.rint(black + signal * (2**bits - 1 - black)).clip(0, 2**bits - 1).astype(np.uint16)


def compute_psnr(image, reference):
    return 10 * np.log10(255**2 / np.mean((image.astype(float) - reference) ** 2 + 1e-9))


def compute_max_abs_error(first, second):
    return np.abs(first.astype(int) - second).max()


def pack_frame(frame, bits, packing=None, byte_order="little", alignment="low", padding=0):
    """Return the bytes of `frame`, built bit by bit from each format's definition."""
    sample_bits = (frame[..., None] >> np.arange(bits) & 1).astype(np.uint8)
    if packing is None and bits == 8:
        rows = frame.astype(np.uint8)
    elif packing is None:
        words = frame << (16 - bits if alignment == "high" else 0)
        rows = words.astype("<u2" if byte_order == "little" else ">u2").view(np.uint8)
    elif packing.startswith("compact"):
        rows = np.packbits(sample_bits.reshape(len(frame), -1), axis=1, bitorder="little")
    else:
        groups = sample_bits.reshape(len(frame), -1, 8 // (bits - 8), bits)
        high, low = (part.reshape(*groups.shape[:2], -1) for part in (groups[..., -8:], groups[..., :-8]))
        rows = np.packbits(np.concatenate([high, low], 2).reshape(len(frame), -1), axis=1, bitorder="little")
    return np.pad(rows, ((0, 0), (0, padding))).tobytes()


LAYOUTS = [
    {"bits": 8},
    *({"bits": bits, "packing": f"{kind}{bits}"} for bits in (10, 12) for kind in ("raw", "compact")),
    *(
        {"bits": bits, "byte_order": byte_order, "alignment": alignment}
        for bits in (10, 12, 14, 16)
        for byte_order in ("little", "big")
        for alignment in (("low", "high") if bits < 16 else ("low",))
    ),
]


def write_dng(path, frame, order="BGGR", black=0, white=65535, orientation=1):
    import tifffile

    xyz_to_srgb = np.linalg.inv([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
    xyz_to_camera = np.linalg.inv(THESIS_MATRIX) @ xyz_to_srgb / NEUTRAL[1]
    tags = [
        (274, "H", 1, orientation),
        (33421, "H", 2, (2, 2)),
        (33422, "B", 4, ["RGB".index(letter) for letter in order]),
        (50706, "B", 4, (1, 4, 0, 0)),
        (50714, "H", 1, black),
        (50717, "H", 1, white),
        (50721, "2i", 9, [part for value in xyz_to_camera.ravel() for part in (round(value * 10000), 10000)]),
        (50778, "H", 1, 21),
    ]
    tifffile.imwrite(path, frame, photometric="cfa", extratags=tags)


SMALL_OPTIONS = {
    "edge": {"widths": [16, 16, 16], "down": ["", "3-16-1", "3-16-3"], "up": ["", "2-16-2"], "lapped": [8, 32, 8]},
    "scunet": {"width": 8, "blocks": 2},
    "restormer": {"width": 8, "blocks": [1, 1, 1, 1], "refinement": 1},
    "unet": {"width": 8},
    "thunder": {"blocks": 1},
}
