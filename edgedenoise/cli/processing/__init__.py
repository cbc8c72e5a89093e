"""The parts of `edgedenoise process`: job planning, conversion, output files and signal handling."""
