"""Converting a trained network to a model file for a backend or an NPU."""
