"""Sensor profiles: the levels and colour response of a sensor, and the memory layout of its frames."""

import os
import typing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from . import serialization
from .arrays import Array, Gains, Matrix
from .errors import Error, check_choice
from .files import PathLike, read_toml
from .physics.bayer import ORDERS, Order
from .physics.noise import Noise

PROFILE_DIRECTORY = Path(__file__).with_name("profiles")
DEFAULT_SENSOR = "os04a10"
VERSION = 1
MIN_FRAME_SIZE = 2
MAX_FRAME_SIZE = 32_768
MAX_PIXELS = 256_000_000
MAX_STRIDE_BYTES = 4 * MAX_FRAME_SIZE
MAX_METADATA_ROWS = 1024
MAX_FILE_OFFSET = 2**48
MAX_SHADING_GRID_SIZE = 256
MAX_DEFECT_COUNT = 131_072
MAX_TONE_CURVE_SIZE = 65_536
IDENTITY: Matrix = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))

Packing = Literal["raw10", "raw12", "raw14", "compact10", "compact12", "pisp"]
Alignment = Literal["low", "high", "high14"]
PACKING_BITS = {"raw10": 10, "raw12": 12, "raw14": 14, "compact10": 10, "compact12": 12, "pisp": 16}


def check_size(width: int, height: int) -> None:
    if min(width, height) < MIN_FRAME_SIZE:
        raise Error(f"a frame of size {width}x{height} is too small; the minimum is {MIN_FRAME_SIZE}x{MIN_FRAME_SIZE}")
    if max(width, height) > MAX_FRAME_SIZE or width * height > MAX_PIXELS:
        limits = f"{MAX_FRAME_SIZE} pixels per dimension and {MAX_PIXELS // 10**6} megapixels"
        raise Error(f"a frame of size {width}x{height} is too large; the limits are {limits}")


def check_gains(gains: Gains, description: str) -> None:
    if not all(1 / 64 <= gain <= 64 for gain in gains):
        raise Error(f"{description} gains must each be from 1/64 to 64, not {gains}")


def _check_range(key: str, value: int | None, minimum: int, maximum: int) -> None:
    if value is not None and not minimum <= value <= maximum:
        raise Error(f"{key} must be from {minimum} to {maximum}, not {value}")


def _check_ccm(matrix: Matrix, key: str) -> None:
    ccm = np.array(matrix)
    if np.abs(ccm.sum(axis=1) - 1).max() > 0.02:
        row_sums = ", ".join(f"{total:.3g}" for total in ccm.sum(axis=1))
        raise Error(f"each row of {key} must sum to 1, not {row_sums}; factor out any white balance or scale")
    if np.abs(ccm).max() > 16 or abs(np.linalg.det(ccm)) < 1e-3:
        raise Error(f"{key} must be invertible, with entries from -16 to 16")


def _check_lens_shading(grid: tuple[tuple[Gains, ...], ...]) -> None:
    _check_range("the number of rows of lens_shading", len(grid), 2, MAX_SHADING_GRID_SIZE)
    _check_range("the number of columns of lens_shading", len(grid[0]), 2, MAX_SHADING_GRID_SIZE)
    for index, row in enumerate(grid):
        if len(row) != len(grid[0]):
            raise Error(f"row {index} of lens_shading has {len(row)} entries, but row 0 has {len(grid[0])}")
        for gains in row:
            check_gains(gains, f"lens_shading row {index}")


def _check_tone_curve(curve: tuple[float, ...]) -> None:
    _check_range("the number of entries of tone_curve", len(curve), 2, MAX_TONE_CURVE_SIZE)
    if min(curve) < 0 or max(curve) > 1:
        raise Error(
            f"tone_curve entries must be from 0 to 1, not {min(curve):g} to {max(curve):g}; "
            "divide a LUT of code values by its full scale"
        )
    if (decreasing := np.flatnonzero(np.diff(curve) < 0)).size:
        raise Error(f"tone_curve must not decrease, but entry {decreasing[0] + 1} is below entry {decreasing[0]}")


def _resolve_monochrome(fields: dict[str, Any]) -> dict[str, Any]:
    """Translate `bayer="mono"` to `monochrome=True`. A sensor without a CFA needs no `bayer`; BGGR is a placeholder."""
    if str(fields.get("bayer")).strip().lower() in ("mono", "monochrome"):
        return fields | {"bayer": "BGGR", "monochrome": True}
    return {"bayer": "BGGR"} | fields if fields.get("monochrome") is True else fields


@dataclass(frozen=True, kw_only=True)
class Sensor:
    """A sensor and the format of its frames. docs/sensors.md describes each field."""

    version: int = VERSION
    name: str = "sensor"
    notes: str = ""
    bayer: Order
    bits: int
    black_level: float | tuple[float, float, float, float] = 0.0
    white_level: float | None = None
    size: tuple[int, int] | None = None
    stride: int | None = None
    packing: Packing | None = None
    byte_order: Literal["little", "big"] = "little"
    alignment: Alignment = "low"
    offset: int = 0
    frame_stride: int | None = None
    metadata_rows: int | tuple[int, int] = 0
    plausibility_checks: bool = True
    ccm: Matrix = IDENTITY
    black_level_by_bits: dict[str, float] = field(default_factory=dict)
    white_balance: dict[str, Gains] = field(default_factory=dict)
    ccm_by_preset: dict[str, Matrix] = field(default_factory=dict)
    as_shot_gains: Gains | None = None
    # Rows of (r, g, b) gains, interpolated bilinearly. The corner entries are at the frame's corner pixels.
    lens_shading: tuple[tuple[Gains, ...], ...] | None = None
    defects: tuple[tuple[int, int], ...] = ()  # (x, y)
    tone_curve: Literal["lift-shadows"] | tuple[float, ...] | None = None
    monochrome: bool = False
    noise: Noise | None = None

    def __post_init__(self) -> None:
        check_choice("bayer", self.bayer, ORDERS)
        _check_range("bits", self.bits, 8, 16)
        self._check_layout()
        self._check_levels()
        self._check_colour()
        self._check_corrections()

    def _check_levels(self) -> None:
        white_level = self.effective_white_level
        if not 0 < white_level < 2**self.bits:
            raise Error(f"white_level {white_level:g} does not fit in {self.bits} bits")
        if not all(0 <= black_level <= white_level - 1 for black_level in self.black_levels):
            raise Error(f"black_level {self.black_level} must be at least 0, and below the white level {white_level:g}")

    def _check_layout(self) -> None:
        check_choice("alignment", self.alignment, typing.get_args(Alignment))
        if self.packing:
            check_choice("packing", self.packing, PACKING_BITS)
            if PACKING_BITS[self.packing] != self.bits:
                raise Error(f"packing {self.packing} holds {PACKING_BITS[self.packing]} bits, but bits is {self.bits}")
        elif self.alignment == "high14" and not 8 < self.bits <= 14:
            raise Error(f"alignment high14 holds from 9 to 14 bits, but bits is {self.bits}")
        if self.size:
            check_size(*self.size)
        _check_range("stride", self.stride, 1, MAX_STRIDE_BYTES)
        _check_range("offset", self.offset, 0, MAX_FILE_OFFSET)
        _check_range("frame_stride", self.frame_stride, 1, MAX_FILE_OFFSET)
        for row_count in self.metadata_row_counts:
            _check_range("metadata_rows", row_count, 0, MAX_METADATA_ROWS)

    def _check_colour(self) -> None:
        _check_ccm(self.ccm, "ccm")
        for name, gains in self.white_balance.items():
            check_gains(gains, f"white_balance.{name}")
        for name, ccm in self.ccm_by_preset.items():
            if name not in self.white_balance:
                presets = ", ".join(self.white_balance) or "none"
                raise Error(f"ccm_by_preset.{name} needs a white_balance preset of that name; the presets: {presets}")
            _check_ccm(ccm, f"ccm_by_preset.{name}")
        if self.as_shot_gains is not None:
            check_gains(self.as_shot_gains, "as_shot_gains")

    def _check_corrections(self) -> None:
        if self.lens_shading is not None:
            _check_lens_shading(self.lens_shading)
        if self.tone_curve is not None and not isinstance(self.tone_curve, str):
            _check_tone_curve(self.tone_curve)
        _check_range("the number of defects", len(self.defects), 0, MAX_DEFECT_COUNT)
        width, height = self.size or (MAX_FRAME_SIZE, MAX_FRAME_SIZE)
        for x, y in self.defects:
            if not (0 <= x < width and 0 <= y < height):
                raise Error(f"defects holds [{x}, {y}], which is not an [x, y] inside a frame of size {width}x{height}")

    @property
    def effective_white_level(self) -> float:
        return 2**self.bits - 1 if self.white_level is None else self.white_level

    @property
    def black_levels(self) -> tuple[float, ...]:
        """The black level at each position of the 2x2 pattern, in the order of `bayer`."""
        return self.black_level if isinstance(self.black_level, tuple) else (self.black_level,) * 4

    @property
    def default_wb_gains(self) -> Gains:
        """The first white balance preset, which applies when a frame has no signal for AWB."""
        return next(iter(self.white_balance.values()), (1.0, 1.0, 1.0))

    @property
    def alignment_shift(self) -> int:
        """The number of bits below a sample's LSB in its 16-bit word."""
        if self.packing or self.alignment == "low":
            return 0
        return (16 if self.alignment == "high" else 14) - self.bits

    @property
    def metadata_row_counts(self) -> tuple[int, int]:
        """The number of metadata rows (before, after) the image rows of each frame."""
        return self.metadata_rows if isinstance(self.metadata_rows, tuple) else (self.metadata_rows, 0)

    def normalize(self, levels: Array, position: int) -> Array:
        """Map `levels` at one `position` of the pattern to 0 at black and 1 at white, without clipping."""
        black_level = self.black_levels[position]
        return (levels.astype(np.float32) - black_level) / (self.effective_white_level - black_level)

    def denormalize(self, signal: Array, position: int) -> Array:
        """Invert `normalize`, rounding and clipping to uint16 levels."""
        black_level, white_level = self.black_levels[position], self.effective_white_level
        return np.asarray(np.rint(signal * (white_level - black_level) + black_level).clip(0, white_level), np.uint16)

    @classmethod
    def load(cls, profile: "Sensor | PathLike", **changes: Any) -> "Sensor":
        """Load a bundled profile by name, or a TOML file, and apply `changes` as `replace` does."""
        if isinstance(profile, Sensor):
            return profile.replace(**changes)
        if not isinstance(profile, str | os.PathLike):
            raise Error(f"sensor must be a Sensor, a profile name or a path, not {type(profile).__name__}")
        bundled_paths = {path.stem: path for path in sorted(PROFILE_DIRECTORY.glob("*.toml"))}
        path = bundled_paths.get(str(profile).lower(), Path(profile))
        if not os.path.exists(path):
            raise Error(f"sensor profile {profile} is neither a file nor one of {', '.join(bundled_paths)}")
        fields = read_toml(path, "sensor profile")
        serialization.check_version(fields, VERSION, f"sensor profile {path}")
        sensor = serialization.deserialize(cls, _resolve_monochrome(fields), f"sensor profile {path}")
        return sensor.replace(**changes) if changes else sensor

    def replace(self, **changes: Any) -> "Sensor":
        """Return a copy with `changes`. A new `packing` implies `bits`, and new `bits` imply the levels."""
        packing = str(changes.get("packing")).strip().lower()
        if packing in PACKING_BITS:
            changes.setdefault("bits", PACKING_BITS[packing])
        if packing in ("raw14", "pisp") and not any(self.black_levels) and "12" in self.black_level_by_bits:
            # These formats come straight from a sensor, so they have the pedestal that this profile has removed.
            pedestal = self.black_level_by_bits["12"] * 2 ** (PACKING_BITS[packing] - 12)
            changes.setdefault("black_level", self.black_level_by_bits.get(str(PACKING_BITS[packing]), pedestal))
        bits = changes.get("bits", self.bits)
        if isinstance(bits, int | float | np.number) and bits != self.bits and bits in range(8, 17):
            scale = 2.0 ** (bits - self.bits)
            scaled_black_level = np.multiply(self.black_level, scale)
            changes.setdefault("black_level", self.black_level_by_bits.get(str(int(bits)), scaled_black_level))
            changes.setdefault("white_level", self.white_level and min(self.white_level * scale, 2**bits - 1))
        return serialization.deserialize(Sensor, serialization.to_dict(self) | _resolve_monochrome(changes), "sensor")
