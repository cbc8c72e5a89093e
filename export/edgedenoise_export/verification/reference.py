"""A torch network as a backend, so that it runs through the same `Runtime` as the files exported from it."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext

import torch
from torch import Tensor

from edgedenoise_runtime.arrays import Array
from edgedenoise_runtime.backends.base import Backend, BackendProxy
from edgedenoise_runtime.contract import INPUT_NAME, OUTPUT_NAME, TensorSpec

from ..onnx_graph.builder import ExportableModel, to_uint8_contract
from ..onnx_graph.graph import TO_NCHW, TO_NHWC
from ..quantization.fake_quantization import FakeQuantizer, hook_activations


def _to_torch(codes: Array, spec: TensorSpec) -> Tensor:
    return torch.from_numpy(spec.dequantize(codes)).permute(TO_NCHW)


def _to_numpy(tensor: Tensor, spec: TensorSpec) -> Array:
    return spec.quantize(tensor.permute(TO_NHWC).contiguous().numpy())


class TorchBackend(Backend):
    """Runs simulated INT8 if `exportable` has ranges, and otherwise float; with `ports_8_bit`, between 8-bit ports.

    If `activation_callback` is set, it receives the name and the value of each activation that INT8 quantizes.
    """

    name, device = "torch", "CPU"

    def __init__(self, exportable: ExportableModel, ports_8_bit: bool = False) -> None:
        self.network, self._quantizer = exportable.network, None
        has_8_bit_ports = ports_8_bit or exportable.ranges
        self.contract = to_uint8_contract(exportable.contract) if has_8_bit_ports else exportable.contract
        self.activation_callback: Callable[[str, Tensor], object] | None = None
        if exportable.ranges:
            self._quantizer = FakeQuantizer(self.network)
            self._quantizer.set_ranges(exportable.ranges)

    def _process_activation(self, name: str, activation: Tensor) -> Tensor:
        if self._quantizer:
            activation = self._quantizer.quantize(name, activation)
        if self.activation_callback:
            self.activation_callback(name, activation)
        return activation

    @torch.no_grad()
    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        contract, quantizer = self.contract, self._quantizer
        cells = _to_torch(inputs[INPUT_NAME], contract.input)
        state = {spec.name: _to_torch(inputs[spec.name], spec.tensor) for spec in contract.states}
        needs_hooks = quantizer or self.activation_callback
        with hook_activations(self.network, self._process_activation) if needs_hooks else nullcontext():
            output = quantizer.run(self.network, cells, state) if quantizer else self.network(cells, state)
        next_state = {spec.output_name: _to_numpy(output.state[spec.name], spec.tensor) for spec in contract.states}
        return {OUTPUT_NAME: _to_numpy(output.image, contract.output)} | next_state


class RecordingBackend(BackendProxy):
    """Stores the input cells of every call in `inputs`, and all the inputs of the last call in `last_inputs`."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self.input_cells: list[Array] = []
        self.last_inputs: Mapping[str, Array] = {}

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        self.input_cells.append(inputs[INPUT_NAME])
        self.last_inputs = inputs
        return super().run(inputs)
