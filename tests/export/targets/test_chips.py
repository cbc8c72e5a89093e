"""The search for a tile that fits, with a stub compiler whose arena is proportional to the tile."""

import pytest

from edgedenoise import Error
from edgedenoise.checkpoint import Checkpoint
from edgedenoise_export.targets.chips import CompiledModel, compile_within_memory

FRAME_SIZE = (1920, 1088)


def estimate_frame(name, chip, memory_mb):
    def compile_tile(contract, tile_size, arena_budget):
        return CompiledModel(b"", contract, 10, [], 5 * tile_size[0] * tile_size[1], 2.0, "stub")

    return compile_within_memory(chip, Checkpoint.load(name).contract, FRAME_SIZE, memory_mb, compile_tile)[1]


def test_state_counts_in_the_memory_budget():
    still, video = (estimate_frame(name, "imx93", 11) for name in ("edge", "edge-video-lite"))
    assert (still.tiles, still.state_mb) == (1, 0)
    # Two buffers, each with one byte for each pixel and 16 for each 8x8 pixels.
    assert video.state_mb * 2**20 == 2 * 1920 * 1088 * 1.25
    assert video.tiles > 1 and video.state_mb < video.memory_mb <= 11
    assert video.estimated_ms == 2.0 * video.tiles


def test_state_that_exceeds_the_default_sram_is_reported_as_external():
    estimate = estimate_frame("edge-video-lite", "ethos-u55-256", None)
    assert "state in external memory" in estimate.assumes
    assert estimate.memory_mb - estimate.state_mb <= 2 < estimate.state_mb


def test_budget_below_the_smallest_tile_is_rejected():
    with pytest.raises(Error, match="raise --memory"):
        estimate_frame("edge", "ethos-u55-256", 0.001)
