"""Fake quantization, against torch's own."""

import torch

from edgedenoise_export.quantization.fake_quantization import FakeQuantizer, QuantizationPoint


def test_values_and_gradients_match_torchs_learnable_quantizer():
    quantizer = FakeQuantizer(torch.nn.Sequential(QuantizationPoint()))
    quantizer.set_ranges({"0": (-1.0, 3.0)})
    values, scale = torch.linspace(-3, 5, 999, requires_grad=True), torch.tensor([4 / 255], requires_grad=True)
    expected = torch._fake_quantize_learnable_per_tensor_affine(values, scale, torch.tensor([64.0]), 0, 255, 1.0)
    actual = quantizer.quantize("0", values)
    torch.testing.assert_close(actual, expected)
    value_gradient, log_scale_gradient = torch.autograd.grad(actual.sum(), [values, quantizer.log_scales])
    expected_value_gradient, expected_scale_gradient = torch.autograd.grad(expected.sum(), [values, scale])
    torch.testing.assert_close(value_gradient, expected_value_gradient)
    torch.testing.assert_close(log_scale_gradient, expected_scale_gradient * scale, rtol=1e-3, atol=0)
