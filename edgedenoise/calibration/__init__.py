"""Sensor calibration: black level, noise, defects, lens shading and colour."""
