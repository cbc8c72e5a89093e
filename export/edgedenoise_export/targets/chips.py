"""The NPUs that export compiles for, and the search for a tile that fits in their memory."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from edgedenoise_runtime.contract import Contract
from edgedenoise_runtime.errors import Error
from edgedenoise_runtime.inference import tiling

BYTES_PER_MB = 1 << 20
# The receptive field would be most of a small tile. With this overlap, seams are weaker than the residual noise.
TILE_OVERLAP = 32
MAX_ATTEMPTS = 8
# Each state has a whole-frame buffer to read and another to write, because a tile also reads its neighbours' regions.
STATE_BUFFER_COUNT = 2
# The next tile's area is this fraction of what would just fit if memory were proportional to area.
SHRINK_FACTOR = 0.97


@dataclass(frozen=True)
class NpuTarget:
    """`memory_mb` is the default memory budget. `system` and `memory_mode` are sections of Vela's own vela.ini."""

    vendor: Literal["arm", "rockchip"]
    platform: str
    memory_mb: float
    system: str = ""
    memory_mode: str = ""
    clock_mhz: float = 0


def _create_ethos_targets(
    family: int, mac_counts: tuple[int, ...], memory_mb: float, system: str, memory_mode: str = "Dedicated_Sram_384KB"
) -> dict[str, NpuTarget]:
    names = (f"ethos-u{family}-{mac_count}" for mac_count in mac_counts)
    return {name: NpuTarget("arm", name, memory_mb, f"Ethos_U{family}_{system}", memory_mode) for name in names}


# The U85 systems are those that Arm's ML Embedded Evaluation Kit selects for each MAC count.
CHIPS = {
    **_create_ethos_targets(55, (32, 64, 128, 256), 2, "High_End_Embedded", "Shared_Sram"),
    **_create_ethos_targets(65, (256, 512), 64, "High_End"),
    **_create_ethos_targets(85, (128, 256), 64, "SYS_DRAM_Low"),
    **_create_ethos_targets(85, (512, 1024), 64, "SYS_DRAM_Mid"),
    **_create_ethos_targets(85, (2048,), 64, "SYS_DRAM_High"),
    "rv1106": NpuTarget("rockchip", "rv1106", 32, clock_mhz=500),
    "rv1126b": NpuTarget("rockchip", "rv1126b", 128, clock_mhz=800),
    "rk3588": NpuTarget("rockchip", "rk3588", 512, clock_mhz=1000),
}
CHIPS["imx93"] = CHIPS["ethos-u65-256"]


@dataclass(frozen=True)
class CompiledModel:
    """A vendor compiler's file for one tile, and its figures. `arena_bytes` includes the inputs and outputs."""

    file: bytes
    contract: Contract
    operator_count: int
    cpu_operators: list[str]
    arena_bytes: int
    estimated_ms: float
    assumptions: str


@dataclass(frozen=True)
class Estimate:
    """The compiler's figures for a whole frame. The field names are keys of JSON reports and saved baselines.

    `estimated_ms` covers the NPU's operators, with tile overlap. `memory_mb` includes `state_mb`.
    """

    chip: str
    frame: tuple[int, int]
    tile: tuple[int, int]
    tiles: int
    npu_share: float
    cpu_operators: list[str]
    memory_mb: float
    state_mb: float
    estimated_ms: float
    estimated_fps: float
    assumes: str


def _count_state_bytes(contract: Contract, frame_size: tuple[int, int]) -> int:
    """Return the size of the firmware's INT8 state buffers."""
    width, height = (tiling.round_up(side, contract.multiple) for side in frame_size)
    return STATE_BUFFER_COUNT * sum(math.prod(state.get_shape(width, height)) for state in contract.states)


def compile_within_memory(
    chip_name: str,
    contract: Contract,
    frame_size: tuple[int, int],
    memory_mb: float | None,
    compile_tile: Callable[[Contract, tuple[int, int], int], CompiledModel],
) -> tuple[CompiledModel, Estimate]:
    """Compile for the whole frame, and then for smaller tiles until the arena and the state fit in `memory_mb`.

    `compile_tile` takes the contract, the tile's size and the arena's budget in bytes. Without `memory_mb`, the chip's
    default applies, and a state that would take more than half of it is assumed to be in external memory.
    """
    budget_mb = memory_mb or CHIPS[chip_name].memory_mb
    state_bytes, arena_budget = _count_state_bytes(contract, frame_size), int(budget_mb * BYTES_PER_MB)
    is_state_external = memory_mb is None and state_bytes > arena_budget / 2
    if state_bytes and not is_state_external:
        arena_budget -= state_bytes
        if arena_budget <= 0:
            raise Error(
                f"the recurrent state alone needs {state_bytes / BYTES_PER_MB:.2f} MB on {chip_name}; "
                f"raise --memory from {budget_mb:g}, or reduce --size"
            )
    contract, tried_sizes = replace(contract, tile_pixels=1 << 30), set()
    for _ in range(MAX_ATTEMPTS):
        rows, columns = tiling.plan_tiles(contract, *frame_size)
        tile_size, tile_count = (columns[0].stop, rows[0].stop), len(rows) * len(columns)
        if tile_size in tried_sizes:
            break
        tried_sizes.add(tile_size)
        compiled = compile_tile(contract, tile_size, arena_budget)
        required_mb = (compiled.arena_bytes + state_bytes) / BYTES_PER_MB
        if compiled.arena_bytes <= arena_budget:
            frame_ms = compiled.estimated_ms * tile_count
            return compiled, Estimate(
                chip=chip_name,
                frame=frame_size,
                tile=tile_size,
                tiles=tile_count,
                npu_share=1 - len(compiled.cpu_operators) / compiled.operator_count,
                cpu_operators=sorted(set(compiled.cpu_operators)),
                memory_mb=required_mb,
                state_mb=state_bytes / BYTES_PER_MB,
                estimated_ms=frame_ms,
                estimated_fps=1000 / frame_ms if frame_ms else 0,
                assumes=compiled.assumptions + (", state in external memory" if is_state_external else ""),
            )
        tile_pixels = int(math.prod(tile_size) * SHRINK_FACTOR * arena_budget / compiled.arena_bytes)
        contract = replace(contract, overlap=min(contract.overlap, TILE_OVERLAP), tile_pixels=max(tile_pixels, 1))
    raise Error(
        f"even a {tile_size[0]}x{tile_size[1]} tile needs {required_mb:.2f} MB on {chip_name}; "
        f"raise --memory from {budget_mb:g}"
    )
