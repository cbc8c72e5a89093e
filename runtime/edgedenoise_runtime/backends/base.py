"""The interface between the runtime and an inference library."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from ..arrays import Array
from ..contract import Contract
from ..errors import Error


class Backend(ABC):
    """A loaded model. It keeps no state between calls, and `run` may be called from several threads."""

    name: str
    device: str
    contract: Contract

    @abstractmethod
    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Map named NHWC input tensors to newly allocated, named NHWC output tensors."""


class BackendProxy(Backend):
    """Forwards to another backend, so that a subclass can intercept the calls."""

    def __init__(self, backend: Backend) -> None:
        self.name, self.device, self.contract = backend.name, backend.device, backend.contract
        self._backend = backend

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        return self._backend.run(inputs)


def create_device_error(backend: str, device: str, available_devices: list[str]) -> Error:
    return Error(f"{backend} has no device {device!r} here; those present are {', '.join(available_devices)}")
