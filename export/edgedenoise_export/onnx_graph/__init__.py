"""Building and editing the intermediate ONNX model."""
