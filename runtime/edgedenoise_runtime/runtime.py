"""The runtime: a loaded model, from which streams are opened."""

import itertools
import numbers
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from . import backends, bundled
from .arrays import Array
from .errors import Error
from .files import PathLike
from .frames.frame import Frame
from .inference.denoiser import Denoiser
from .isp.averaging import MAX_AVERAGE
from .isp.render import Renderer
from .isp.white_balance import AUTO
from .options import Options, WhiteBalance
from .sensor import Sensor
from .stream import Stream, check_frame_iterable

MAX_DEFAULT_RENDER_THREADS = 8


@dataclass(frozen=True)
class RuntimeInfo:
    backend: str
    device: str
    model: str
    precision: str

    def __str__(self) -> str:
        return f"{self.model} in {self.precision} on {self.backend} ({self.device})"


class Runtime:
    """A model, with the ISP around it. It holds no state between frames, so cameras and threads may share it.

    `model` is a file or a bundled name. `sensor` is a `Sensor`, a profile name or a path, and defaults to the
    profile in the model file. docs/runtime.md describes the other parameters, and the options of a frame.
    """

    def __init__(
        self,
        model: PathLike | backends.Backend | None = None,
        sensor: Sensor | PathLike | None = None,
        backend: str = "auto",
        device: str | None = None,
        threads: int | None = None,
    ) -> None:
        explicit_sensor = None if sensor is None else Sensor.load(sensor)
        if isinstance(model, backends.Backend):
            loaded_backend, model_name = model, model.contract.provenance.get("architecture", "model")
        else:
            path = bundled.resolve_model_path(model)
            loaded_backend = backends.load_backend(path, backend, device, threads)
            model_name = path.stem if path.parent == bundled.WEIGHTS_DIRECTORY else str(path)
        self.contract = loaded_backend.contract
        self.sensor = explicit_sensor or self.contract.sensor
        self.info = RuntimeInfo(loaded_backend.name, loaded_backend.device, model_name, self.contract.precision)
        self.denoiser = Denoiser(loaded_backend)
        self._renderer = Renderer(threads or min(os.cpu_count() or 1, MAX_DEFAULT_RENDER_THREADS))
        self._is_depth_stated = explicit_sensor is not None

    def open_stream(self, **options: Any) -> Stream:
        """Return a new `Stream`. `options` are those of `process`, and become the stream's defaults."""
        return Stream(self.denoiser, self._renderer, self.sensor, self._is_depth_stated, Options().replace(options))

    def process(
        self,
        raw: Frame,
        white_balance: WhiteBalance = AUTO,
        digital_gain: float = 1.0,
        strength: float = 1.0,
        output: str = "srgb8",
        out: Array | None = None,
        **options: Any,
    ) -> Array:
        """Denoise and render one frame: a (height, width) mosaic, a bytes-like buffer, or a `RawFrame`."""
        options |= {"white_balance": white_balance, "digital_gain": digital_gain, "strength": strength}
        return self.open_stream(output=output, out=out, **options).process(raw)

    def stream(
        self,
        frames: Iterable[Frame],
        white_balance: WhiteBalance = AUTO,
        digital_gain: float = 1.0,
        strength: float = 1.0,
        output: str = "srgb8",
        out: Array | None = None,
        average: int = 1,
        **options: Any,
    ) -> Iterator[Array]:
        """Pass `frames` lazily through one `Stream`.

        With `average`, each image comes from the mean of that many raw frames; the last may have fewer.
        """
        options |= {"white_balance": white_balance, "digital_gain": digital_gain, "strength": strength}
        stream = self.open_stream(output=output, out=out, **options)
        if not isinstance(average, numbers.Integral) or not 1 <= average <= MAX_AVERAGE:
            raise Error(f"average must be an integer from 1 to {MAX_AVERAGE}, not {average!r}")
        check_frame_iterable(frames)
        if average == 1:
            return (stream.process(raw) for raw in frames)
        remaining = iter(frames)
        bursts = (itertools.chain([first], itertools.islice(remaining, average - 1)) for first in remaining)
        return (stream.process_burst(burst) for burst in bursts)
