"""Training data: where scenes come from, and how they become noisy frames."""
