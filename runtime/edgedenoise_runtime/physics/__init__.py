"""Bayer geometry, colour, noise and capture formulas, each written once for NumPy and torch."""
