"""The metadata in every model file that specifies its input, output and state tensors."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from . import serialization
from .arrays import Array
from .errors import Error
from .migrations import migrate_contract
from .sensor import Sensor, check_size

METADATA_KEY = "edgedenoise"
VERSION = 2
INPUT_NAME, OUTPUT_NAME = "cells", "clean"
Domain = Literal["raw", "srgb"]
InputCurve = Literal["sqrt", "signed_sqrt", "srgb"]


@dataclass(frozen=True)
class TensorSpec:
    """A tensor whose positions each cover `cell` x `cell` pixels, with value = (code - zero_point) * scale.

    Only Rockchip models, which the Python runtime does not run, have the layout NC1HWC2.
    """

    cell: int
    dtype: Literal["uint8", "int8", "float32"] = "float32"
    scale: float = 1.0
    zero_point: int = 0
    layout: Literal["NHWC", "NC1HWC2"] = "NHWC"

    def __post_init__(self) -> None:
        if self.cell not in (1, 2, 4, 8) or self.scale <= 0:
            raise Error(f"cell must be 1, 2, 4 or 8, and scale above 0; got cell={self.cell}, scale={self.scale}")

    def quantize(self, values: Array) -> Array:
        if self.dtype == "float32":
            return values.astype(np.float32)
        limits = np.iinfo(self.dtype)
        return np.asarray((np.rint(values / self.scale) + self.zero_point).clip(limits.min, limits.max), self.dtype)

    def dequantize(self, codes: Array) -> Array:
        return (codes.astype(np.float32) - self.zero_point) * self.scale


@dataclass(frozen=True, kw_only=True)
class StateSpec:
    """A recurrent tensor, which the network reads as `name` and writes as `output_name`. It starts at the value 0.

    `holds_input` is true if the tensor has the input's layout and curve, as a running average of the frames has.
    """

    name: str
    output_name: str
    channels: int
    tensor: TensorSpec
    holds_input: bool = False

    def get_shape(self, width: int, height: int) -> tuple[int, int, int, int]:
        return 1, height // self.tensor.cell, width // self.tensor.cell, self.channels


@dataclass(frozen=True, kw_only=True)
class Contract:
    """Sizes are in frame pixels. docs/formats.md describes each field."""

    version: int = VERSION
    domain: Domain
    curve: Literal["sqrt", "srgb"]
    input_curve: InputCurve = "sqrt"
    output_format: Literal["rgb", "raw"] = "rgb"
    precision: Literal["int8", "float32"] = "float32"
    input: TensorSpec
    output: TensorSpec
    states: tuple[StateSpec, ...] = ()
    multiple: int
    size: tuple[int, int] | None = None
    overlap: int
    blend: bool = False
    tile_pixels: int
    white_balanced: bool = False
    split_digital_gain: bool = True
    sensor: Sensor
    provenance: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.curve != ("sqrt" if self.domain == "raw" else "srgb"):
            raise Error(f"curve={self.curve} is invalid for domain={self.domain}")
        if self.domain == "raw" and self.input_curve == "srgb":
            raise Error("input_curve=srgb is invalid for domain=raw")
        if self.output_format == "raw" and self.domain != "raw":
            raise Error(f"output_format=raw is invalid for domain={self.domain}")
        cells = (self.input.cell, self.output.cell, *(state.tensor.cell for state in self.states))
        if not 2 <= self.multiple <= 1024 or any(self.multiple % divisor for divisor in (2, *cells)):
            raise Error(f"multiple={self.multiple} must be even, at most 1024, and divisible by each cell of {cells}")
        if not 0 <= self.overlap <= 1024 or self.tile_pixels < 1:
            raise Error(
                f"overlap must be from 0 to 1024, and tile_pixels above 0; got {self.overlap} and {self.tile_pixels}"
            )
        if self.size:
            check_size(*self.size)
            if any(length % self.multiple for length in self.size):
                raise Error(f"size {self.size} is not a multiple of {self.multiple}")

    def get_input_shape(self, width: int, height: int) -> tuple[int, int, int, int]:
        cell = self.input.cell
        return 1, height // cell, width // cell, cell * cell * (1 if self.domain == "raw" else 3)

    def get_output_shape(self, width: int, height: int) -> tuple[int, int, int, int]:
        cell = self.output.cell
        return 1, height // cell, width // cell, cell * cell * (3 if self.output_format == "rgb" else 1)

    def to_json(self) -> str:
        return json.dumps(serialization.to_dict(self))

    @classmethod
    def from_json(cls, text: str | bytes | None, source: object) -> "Contract":
        if not text:
            raise Error(f"model {source} has no edgedenoise contract in its metadata; use edgedenoise export")
        source_name = f"the contract of model {source}"
        mapping = serialization.parse_json(text, VERSION, source_name)
        return serialization.deserialize(cls, migrate_contract(mapping), source_name)
