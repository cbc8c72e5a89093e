"""Latency and image quality benchmarks, for stills and for video."""
