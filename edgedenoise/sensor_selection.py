"""The sensor description that a command's options select."""

import dataclasses
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from edgedenoise_runtime.frames import readers
from edgedenoise_runtime.frames.frame import RawFrame
from edgedenoise_runtime.sensor import DEFAULT_SENSOR, Sensor

# The fields that differ between releases of the default profile.
_REVISED_FIELDS = ("version", "notes", "white_balance", "ccm_by_preset", "black_level_by_bits")


def is_default_sensor(sensor: Sensor) -> bool:
    """Return whether `sensor` is the unchanged default profile of this or an earlier release."""
    default = Sensor.load(DEFAULT_SENSOR)
    names = (field.name for field in dataclasses.fields(Sensor) if field.name not in _REVISED_FIELDS)
    return all(getattr(sensor, name) == getattr(default, name) for name in names)


class SensorSelection:
    """`profile` is the value of --sensor, and `overrides` are the sensor fields that other options set.

    Without a `profile`, the overrides apply to `model_sensor`, the profile in a model file, or to the default.
    """

    def __init__(
        self, profile: str | None = None, overrides: Mapping[str, Any] | None = None, model_sensor: Sensor | None = None
    ) -> None:
        self.overrides = dict(overrides or {})
        self.profile = Sensor.load(profile) if profile else None
        self.base_sensor = self.profile or model_sensor or Sensor.load(DEFAULT_SENSOR)
        self.is_depth_stated = bool(
            self.profile or self.overrides.keys() & {"bits", "packing"} or not is_default_sensor(self.base_sensor)
        )

    @cached_property
    def sensor(self) -> Sensor:
        """The description of files that do not describe themselves."""
        return self.base_sensor.replace(**self.overrides)

    def read_frames(self, path: Path) -> Iterator[RawFrame]:
        """Read the frames of `path`. A camera raw keeps its own description, apart from what the user gave."""
        if readers.is_camera_raw(path):
            return readers.read_frames(path, self.profile, **self.overrides)
        return readers.read_frames(path, self.base_sensor, is_depth_stated=self.is_depth_stated, **self.overrides)
