"""Comparing an exported file with its checkpoint."""
