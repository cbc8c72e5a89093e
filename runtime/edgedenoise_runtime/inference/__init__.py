"""Running the network on a frame, whole or in tiles."""
