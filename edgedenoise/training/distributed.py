"""This process's device, and its rank among the processes that torchrun started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import distributed

from edgedenoise_runtime.errors import Error, check_choice


@dataclass(frozen=True)
class DistributedContext:
    device: torch.device
    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def resolve_dtype(self, precision: str) -> torch.dtype:
        """Return the type that a stage's `precision` names. "auto" is bfloat16 where the hardware has it."""
        if precision != "auto":
            dtype: torch.dtype = getattr(torch, precision)
            return dtype
        if self.device.type == "cuda":
            has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            has_bfloat16 = any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16", "bf16")))
        return torch.bfloat16 if has_bfloat16 else torch.float32

    def all_reduce_max(self, value: float) -> float:
        """Return the maximum over all processes, so that they take the same decision although their clocks differ."""
        if self.world_size == 1:
            return value
        tensor = torch.tensor(value, dtype=torch.float64, device=self.device)
        distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
        return tensor.item()


@contextmanager
def init_distributed(device_name: str) -> Iterator[DistributedContext]:
    check_choice("device", device_name, ("auto", "cpu", "cuda"))
    if device_name == "cuda" and not torch.cuda.is_available():
        raise Error("torch finds no CUDA device; use --device cpu")
    device = torch.device("cpu")
    if device_name != "cpu" and torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
        # A CUDA graph cannot be captured on the default stream.
        torch.cuda.set_stream(torch.cuda.Stream())
        # TF32 keeps 11 bits, which is coarser than the colour bias that a float32 stage removes.
        torch.backends.cudnn.conv.fp32_precision = "ieee"  # type: ignore[attr-defined]
        torch.backends.cudnn.benchmark = True
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield DistributedContext(device)
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield DistributedContext(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
