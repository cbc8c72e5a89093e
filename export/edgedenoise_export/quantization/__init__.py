"""INT8 in torch: fake quantization, weight rounding and channel equalization."""
