"""Data synthesis: from crops to noisy clips."""
