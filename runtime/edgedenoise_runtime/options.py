"""The validated options of a frame. docs/runtime.md describes each."""

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from . import serialization
from .arrays import Array, Gains
from .errors import Error, check_choice
from .isp.output_formats import OUTPUT_FORMATS
from .isp.parameters import Defects, IspParameters, ShadingGrid, ToneCurve
from .isp.white_balance import AUTO, GRAY_WORLD
from .sensor import Sensor, check_gains

MIN_DIGITAL_GAIN, MAX_DIGITAL_GAIN = 1 / 256, 4096
# Each overrides the profile's key of the same name. None selects the profile's value, and False disables the stage.
STAGE_OPTIONS = ("defects", "lens_shading", "tone_curve")
WhiteBalance = str | Sequence[float] | Array


def _check_number(name: str, value: object, minimum: float, maximum: float) -> None:
    if not isinstance(value, numbers.Real) or not minimum <= float(value) <= maximum:
        raise Error(f"{name} must be a number from {minimum:g} to {maximum:g}, not {value!r}")


def _convert_white_balance(white_balance: object) -> str | Gains:
    if isinstance(white_balance, str):
        return white_balance.lower()
    try:
        red, green, blue = np.asarray(white_balance, float).tolist()
        check_gains((red, green, blue), "white_balance")
    except (TypeError, ValueError):
        expected = f"{AUTO!r}, {GRAY_WORLD!r}, a preset or three gains"
        raise Error(f"white_balance must be {expected}, not {white_balance!r}") from None
    return red, green, blue


@dataclass(frozen=True, eq=False)
class Options:
    white_balance: str | Gains = AUTO
    digital_gain: float = 1.0
    strength: float = 1.0
    output: str = "srgb8"
    out: Array | None = None
    input_gain: float | None = None
    raw_bits: int | None = None
    monochrome: bool = False
    align: bool = True
    defects: Defects | Literal[False] | None = None
    lens_shading: ShadingGrid | Literal[False] | None = None
    tone_curve: ToneCurve | Literal[False] | None = None

    def __post_init__(self) -> None:
        _check_number("digital_gain", self.digital_gain, MIN_DIGITAL_GAIN, MAX_DIGITAL_GAIN)
        _check_number("strength", self.strength, 0, 1)
        check_choice("output", self.output, OUTPUT_FORMATS)
        if self.input_gain is not None:
            _check_number("input_gain", self.input_gain, 1, MAX_DIGITAL_GAIN)
        if self.raw_bits is not None and not (isinstance(self.raw_bits, numbers.Integral) and 8 <= self.raw_bits <= 16):
            raise Error(f"raw_bits must be an integer from 8 to 16, not {self.raw_bits!r}")
        for name in ("monochrome", "align"):
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise Error(f"{name} must be True or False, not {getattr(self, name)!r}")

    def replace(self, overrides: Mapping[str, Any]) -> "Options":
        """Return a copy with the caller's `overrides`, which are converted to immutable values and validated."""
        if not overrides:
            return self
        values, names = dict(overrides), [field.name for field in dataclasses.fields(self)]
        for name, value in overrides.items():
            check_choice("option", name, names)
            if name == "white_balance":
                values[name] = _convert_white_balance(value)
            elif name in STAGE_OPTIONS and value is not None and value is not False:
                profile = serialization.deserialize(Sensor, {"bayer": "BGGR", "bits": 16, name: value}, "option")
                values[name] = getattr(profile, name)
        return dataclasses.replace(self, **values)

    def get_fixed_gains(self, sensor: Sensor) -> Gains | None:
        """Return the white balance that the caller chose, or None if it is to be estimated."""
        if not isinstance(self.white_balance, str):
            return self.white_balance
        presets = {AUTO: None, GRAY_WORLD: None} | {name.lower(): gains for name, gains in sensor.white_balance.items()}
        check_choice("white_balance", self.white_balance, presets)
        return presets[self.white_balance]

    def check_sensor(self, sensor: Sensor) -> None:
        """Raise an `Error` if `sensor` lacks the preset, or has more bits than `raw_bits`."""
        self.get_fixed_gains(sensor)
        if self.raw_bits is not None and self.raw_bits < sensor.bits:
            raise Error(f"raw_bits must be at least the sensor's {sensor.bits} bits, not {self.raw_bits}")

    def create_isp_parameters(self, sensor: Sensor) -> IspParameters:
        """Return the parameters that do not depend on the frame's content."""
        return IspParameters(
            sensor,
            digital_gain=float(self.digital_gain),
            defects=(sensor.defects if self.defects is None else self.defects) or (),
            lens_shading=(sensor.lens_shading if self.lens_shading is None else self.lens_shading) or None,
            monochrome=sensor.monochrome or bool(self.monochrome),
            tone_curve=(sensor.tone_curve if self.tone_curve is None else self.tone_curve) or None,
            raw_bits=self.raw_bits and int(self.raw_bits),
        )
