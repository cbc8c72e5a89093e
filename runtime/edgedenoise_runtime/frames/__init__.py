"""Readers for raw frames: headerless dumps, mosaic files and camera raw files."""
