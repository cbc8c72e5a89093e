"""Calibration frames, with the gains or the illuminant under which they were captured."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from edgedenoise_runtime import image_io
from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.errors import Error
from edgedenoise_runtime.frames import readers
from edgedenoise_runtime.frames.frame import RawFrame, validate_frame
from edgedenoise_runtime.isp.defects import correct_defects
from edgedenoise_runtime.isp.white_balance import AUTO, GRAY_WORLD
from edgedenoise_runtime.physics import bayer
from edgedenoise_runtime.sensor import Sensor

DEFAULT_PRESET_NAME = "chart"
MIN_GAIN, MAX_GAIN = 0.1, 4096
MIN_FRAME_SIZE = 32
# The largest grid of zones, as (long side, short side).
MAX_ZONE_COUNTS = (64, 48)

_NUMBER = r"(\d+(?:\.\d*)?|\.\d+)"
_GAIN_AND_PATH = re.compile(rf"\s*{_NUMBER}(?:\s*[x*]\s*{_NUMBER})?x?\s*=(.+)", re.IGNORECASE)
_NAME_AND_PATH = re.compile(r"\s*(\w[\w .+-]*?)\s*=(.+)")


@dataclass(frozen=True)
class Capture:
    """A file or a directory of frames. The gains are the linear factors that a driver reports."""

    path: Path
    analog_gain: float = 1.0
    digital_gain: float = 1.0

    @classmethod
    def parse(cls, text: str) -> "Capture":
        match = _GAIN_AND_PATH.fullmatch(text)
        if not match or not all(MIN_GAIN <= float(gain or 1) <= MAX_GAIN for gain in match.groups()[:2]):
            raise Error(
                f"give frames as GAIN=PATH or ANALOGxDIGITAL=PATH, such as 4=darks or 15.5x2=a.raw, "
                f"with gains from {MIN_GAIN} to {MAX_GAIN}, not {text!r}"
            )
        return cls(Path(match[3]).expanduser(), float(match[1]), float(match[2] or 1))

    @property
    def gain_label(self) -> str:
        return f"gain {self.analog_gain:g}" + (f"x{self.digital_gain:g}" if self.digital_gain != 1 else "")

    def list_files(self) -> list[Path]:
        paths = image_io.find_files(self.path, readers.SUFFIXES) if self.path.is_dir() else [self.path]
        if not paths:
            raise Error(f"{self.path} holds no raw frames")
        return paths

    def read_frames(self, sensor: Sensor) -> Iterator[tuple[str, Array]]:
        """Yield a label for error messages, and the mosaic, of each frame. All have the same shape."""
        shape = None
        for path in self.list_files():
            # A camera raw file keeps its own levels, for `_validate_mosaic` to compare, but may have no CCM.
            is_camera_raw = readers.is_camera_raw(path)
            frames = readers.read_frames(path, ccm=sensor.ccm) if is_camera_raw else readers.read_frames(path, sensor)
            for number, frame in enumerate(frames, 1):
                label = f"frame {number} of {path}"
                try:
                    mosaic = _validate_mosaic(frame, sensor)
                except Error as error:
                    raise Error(f"{label}: {error}") from error
                shape = shape or mosaic.shape
                check_same_shape([(str(self.path), shape), (label, mosaic.shape)])
                yield label, mosaic


def _validate_mosaic(frame: RawFrame, sensor: Sensor) -> Array:
    if frame.sensor.bayer != sensor.bayer:
        raise Error(f"its Bayer pattern is {frame.sensor.bayer}, but the profile's is {sensor.bayer}")
    white_level = frame.sensor.effective_white_level
    if not 2 / 3 < white_level / sensor.effective_white_level < 3 / 2:
        raise Error(
            f"its white level is {white_level:g}, but the profile's is {sensor.effective_white_level:g}; "
            "check --bits and --white-level"
        )
    mosaic = validate_frame(frame, sensor)[0]
    if min(mosaic.shape) < MIN_FRAME_SIZE:
        raise Error(f"it is too small; calibration needs at least {MIN_FRAME_SIZE}x{MIN_FRAME_SIZE} pixels")
    return mosaic


def parse_charts(texts: Sequence[str]) -> dict[str, Capture]:
    """Map preset names to captures. Each of `texts` is NAME=PATH, or a PATH for the preset DEFAULT_PRESET_NAME."""
    charts: dict[str, Capture] = {}
    for text in texts:
        match = None if os.path.exists(text) else _NAME_AND_PATH.fullmatch(text)
        name, path = (match[1].lower(), match[2]) if match else (DEFAULT_PRESET_NAME, text)
        if name in (AUTO, GRAY_WORLD):
            raise Error(f"--chart {text}: {name} is a white balance method; choose another preset name")
        if name in charts:
            raise Error(f"two charts have the preset name {name}; name each illuminant, as in --chart d65=PATH")
        charts[name] = Capture(Path(path).expanduser())
    return charts


def check_same_shape(labelled_shapes: Sequence[tuple[str, tuple[int, ...]]]) -> None:
    first_label, first_shape = labelled_shapes[0]
    for label, shape in labelled_shapes:
        if shape != first_shape:
            raise Error(
                f"{label} is {shape[1]}x{shape[0]}, but {first_label} is {first_shape[1]}x{first_shape[0]}; "
                "capture all frames in one sensor mode"
            )


def reject_capture(sensor: Sensor, reason: str) -> None:
    """Raise `Error` for data that contradicts a fit, unless `sensor` disables plausibility checks."""
    if sensor.plausibility_checks:
        raise Error(f"{reason}. If the captures are correct, add --no-plausibility-checks")


def compute_zone_means(mosaic: Array, sensor: Sensor, min_zone_size: int) -> Array:
    """Return the (rows, columns, 4) mean levels of equal zones, at each position of the pattern, without defects.

    A zone has at least `min_zone_size` samples of one position in each dimension.
    """
    height, width = mosaic.shape[0] // 2, mosaic.shape[1] // 2
    max_rows, max_columns = sorted(MAX_ZONE_COUNTS, reverse=height > width)
    size = min(max_columns, width // min_zone_size), min(max_rows, height // min_zone_size)
    corrected = correct_defects(mosaic, (), sensor.effective_white_level)[: 2 * height, : 2 * width]
    planes = (cv2.medianBlur(np.ascontiguousarray(plane), 3) for plane in bayer.split_planes(corrected))
    return np.dstack([cv2.resize(plane.astype(np.float32), size, interpolation=cv2.INTER_AREA) for plane in planes])
