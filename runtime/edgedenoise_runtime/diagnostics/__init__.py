"""Layout detection and plausibility checks for raw dumps."""
