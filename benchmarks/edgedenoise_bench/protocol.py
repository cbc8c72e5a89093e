"""The test conditions (scene and gain) under which quality is scored."""

import statistics
from collections.abc import Mapping

SCENES = ("sharp", "dim")
HIGH_GAINS_DB = (32, 45, 60)
GAINS_DB = (0, *HIGH_GAINS_DB)
TEST_CONDITIONS = tuple((scene, gain_db) for scene in SCENES for gain_db in GAINS_DB)
HIGH_GAIN_CONDITIONS = tuple((scene, gain_db) for scene in SCENES for gain_db in HIGH_GAINS_DB)
CROP_SIZE = 448


def format_condition(scene: str, gain_db: float) -> str:
    return f"{scene} {gain_db:g} dB"


def compute_high_gain_mean(scores: Mapping[tuple[str, int], float]) -> float:
    """Average `scores`, keyed by (scene, gain_db), over HIGH_GAIN_CONDITIONS. The docs call this the noisy mean."""
    return statistics.fmean(scores[condition] for condition in HIGH_GAIN_CONDITIONS)
