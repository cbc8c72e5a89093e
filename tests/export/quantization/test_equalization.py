import pytest
import torch

from edgedenoise import models
from edgedenoise_export.quantization import fake_quantization
from edgedenoise_export.quantization.equalization import equalize_channels


def measure_int8_error(network, cells):
    quantizer = fake_quantization.FakeQuantizer(network)
    quantizer.set_ranges(fake_quantization.calibrate_ranges(network, [cells]))
    float_output = network(cells).image
    with fake_quantization.hook_activations(network, quantizer.quantize):
        return (network(cells).image - float_output).std()


@pytest.mark.parametrize("name", ["edge", "edge-hq"])
@torch.no_grad()
def test_equalization_preserves_float_output_and_reduces_int8_error(name):
    torch.manual_seed(0)
    network, cells = models.build_network(name, {}), (255 * torch.rand(2, 16, 32, 32)).round() / 255
    lapped = network.rise[0]
    lapped.first.conv.weight[0] *= 10
    lapped.second.conv.weight[:, 0] /= 10
    lapped.first.conv.weight[1] = 0  # A dead channel.
    float_output, initial_error = network(cells).image, measure_int8_error(network, cells)
    equalize_channels(network, network.get_equalization_groups(), [cells])
    torch.testing.assert_close(network(cells).image, float_output)
    assert measure_int8_error(network, cells) < 0.85 * initial_error
