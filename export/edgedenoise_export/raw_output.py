"""Raw-to-raw models, which compute only the colour that the Bayer pattern has at each pixel."""

import copy
import dataclasses

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgedenoise_runtime.contract import Contract, TensorSpec
from edgedenoise_runtime.errors import Error
from edgedenoise_runtime.physics import bayer

from .onnx_graph.builder import ExportableModel
from .onnx_graph.graph import TO_NCHW
from .quantization.fake_quantization import register_forward_hooks


def _get_bayer_channels(cell: int) -> list[int]:
    """Return the channel of an RGB cell that BGGR selects at each pixel of the cell, in row-major order."""
    colours = bayer.get_channel_indices("BGGR")
    return [
        3 * (row * cell + column) + colours[row % 2 * 2 + column % 2] for row in range(cell) for column in range(cell)
    ]


def _find_output_conv(network: nn.Module, contract: Contract) -> nn.Conv2d:
    """Return the convolution whose output is the network's image."""
    convs_by_output: dict[Tensor, nn.Conv2d] = {}
    convs = (module for module in network.modules() if isinstance(module, nn.Conv2d))
    cells = torch.zeros(contract.get_input_shape(contract.multiple, contract.multiple)).permute(TO_NCHW)
    with register_forward_hooks(convs, lambda conv, _, output: convs_by_output.update({output: conv})):
        return convs_by_output[network(cells).image]


def _expand_to_bayer_cell(conv: nn.Conv2d) -> None:
    """Make `conv`, which writes one RGB pixel, write a cell of 2x2 RGB pixels: one shifted kernel for each."""
    kernels = [functional.pad(conv.weight, (column, 1 - column, row, 1 - row)) for row, column in bayer.PHASES]
    _set_parameters(conv, torch.cat(kernels), None if conv.bias is None else conv.bias.repeat(len(kernels)))
    conv.stride = (2, 2)


def _set_parameters(conv: nn.Conv2d, weight: Tensor, bias: Tensor | None) -> None:
    conv.weight, conv.bias = nn.Parameter(weight), None if bias is None else nn.Parameter(bias)
    conv.out_channels, conv.kernel_size = len(weight), tuple(weight.shape[2:])


@torch.no_grad()
def convert_to_raw_output(exportable: ExportableModel) -> ExportableModel:
    """Return a copy whose output convolution keeps a third of its channels. Their values and ranges are unchanged."""
    if exportable.contract.domain != "raw":
        raise Error("--format raw needs a model that takes raw frames, and this one takes sRGB images")
    network, cell = copy.deepcopy(exportable.network), exportable.contract.output.cell
    conv = _find_output_conv(network, exportable.contract)
    if cell == 1:
        _expand_to_bayer_cell(conv)
        cell = 2
    channels = _get_bayer_channels(cell)
    _set_parameters(conv, conv.weight[channels], None if conv.bias is None else conv.bias[channels])
    contract = dataclasses.replace(exportable.contract, output_format="raw", output=TensorSpec(cell))
    return ExportableModel(network, contract, exportable.ranges)
