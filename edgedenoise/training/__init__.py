"""One training loop, for every architecture and loss."""
