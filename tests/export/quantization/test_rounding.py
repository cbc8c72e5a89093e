import copy

import pytest
import torch
from torch import nn

from edgedenoise_export.network_output import NetworkOutput
from edgedenoise_export.quantization.fake_quantization import FakeQuantizer
from edgedenoise_export.quantization.rounding import round_weights


class SingleLayer(nn.Sequential):
    def forward(self, cells):
        return NetworkOutput(super().forward(cells), {}, [])


LAYERS = {
    "convolution": (lambda: nn.Conv2d(6, 5, 3, padding=1), (4, 6, 20, 20)),
    "odd channels, no bias": (lambda: nn.Conv2d(7, 5, 2, 2, bias=False), (4, 7, 20, 20)),
    "transposed": (lambda: nn.ConvTranspose2d(12, 5, 2, 2), (4, 12, 10, 10)),
    "linear": (lambda: nn.Linear(24, 5), (4, 90, 24)),
}


@pytest.mark.parametrize("name", LAYERS)
@torch.no_grad()
def test_compensated_rounding_has_less_error_than_nearest_after_float16(name):
    torch.manual_seed(0)
    create_layer, shape = LAYERS[name]
    original = SingleLayer(create_layer())
    calibration_input, test_input = (
        0.5 + torch.rand(shape[0], *[1] * (len(shape) - 1)) + 0.02 * torch.randn(shape) for _ in range(2)
    )
    rounded = copy.deepcopy(original)
    round_weights(rounded, [calibration_input])
    rounded.half().float()
    nearest, compensated = (
        (FakeQuantizer.run(net, test_input).image - original(test_input).image).std() for net in (original, rounded)
    )
    assert compensated < nearest / 3


@torch.no_grad()
def test_rounding_prioritizes_low_frequency_error():
    torch.manual_seed(0)
    original, mixing = SingleLayer(nn.Conv2d(32, 48, 2)), torch.rand(32, 3) * torch.logspace(-2, 0, 32)[:, None]
    flat = (torch.rand(64, 3) @ mixing.T)[..., None, None].expand(-1, -1, 16, 16)
    rounded = copy.deepcopy(original)
    round_weights(rounded, [flat + 0.2 * torch.randn(flat.shape)])
    nearest, compensated = (
        (FakeQuantizer.run(net, flat).image - original(flat).image).std() for net in (original, rounded)
    )
    assert compensated < nearest / 6


@torch.no_grad()
def test_stored_int8_weights_have_less_error_than_float16_on_flat_patches():
    torch.manual_seed(0)
    original = SingleLayer(nn.Conv2d(32, 48, 2))
    flat = (torch.rand(64, 3) @ torch.rand(3, 32))[..., None, None].expand(-1, -1, 16, 16)
    rounded = copy.deepcopy(original)
    round_weights(rounded, [flat + 0.002 * torch.randn(flat.shape)])
    stored, float16 = (copy.deepcopy(network).half().float() for network in (rounded, original))
    assert (FakeQuantizer.run(stored, flat).image - original(flat).image).std() < 0.6 * (
        float16(flat).image - original(flat).image
    ).std()
