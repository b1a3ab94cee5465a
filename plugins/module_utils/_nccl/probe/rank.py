"""One rank of the probe: runs each collective, checks every value, and times it."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from datetime import timedelta

import torch
import torch.distributed as dist

from ..._common.findings import Json
from .bandwidth import busbw_gbs, sweep
from .events import emit

_PERIOD = 7  # values stay small, so float32 sums are exact at any fleet size
_REPEATS = 3
# Renamed in recent PyTorch.
_all_gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
_reduce_scatter = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor

Operation = Callable[[], torch.Tensor]


def run_rank(settings: Json) -> None:
    local_rank = int(os.environ["LOCAL_RANK"])
    device = torch.device("cpu")
    if settings["backend"] == "nccl":
        device = torch.device("cuda", settings["first_gpu"] + local_rank)
        torch.cuda.set_device(device)
    dist.init_process_group(settings["backend"], timeout=timedelta(seconds=settings["patience"]))
    emit("joined", rank=dist.get_rank())
    for collective in settings["collectives"]:
        for size in sweep(settings["max_bytes"]):
            row = _measure(collective, size, device, settings["iterations"])
            if local_rank == 0 or row["wrong"]:
                emit("row", rank=dist.get_rank(), **row)
    emit("finished", rank=dist.get_rank())
    dist.destroy_process_group()


def _measure(collective: str, size: int, device: torch.device, iterations: int) -> Json:
    ranks = dist.get_world_size()
    share = max(size // 4 // ranks, 1)
    operation, expected = _prepare(collective, share, device)
    wrong = int((operation() != expected).sum())  # also the warm-up
    best = torch.tensor(
        [min(_time(operation, device, iterations) for _repeat in range(_REPEATS))], device=device
    )
    dist.all_reduce(best, dist.ReduceOp.MAX)
    size = share * ranks * 4
    return {
        "collective": collective,
        "bytes": size,
        "seconds": float(best),
        "busbw_gbs": busbw_gbs(collective, size, float(best), ranks),
        "wrong": wrong,
    }


def _prepare(collective: str, share: int, device: torch.device) -> tuple[Operation, torch.Tensor]:
    """The collective, which returns its output, and what that must be after the first call."""
    rank, ranks = dist.get_rank(), dist.get_world_size()

    def tiled(cycle: list[int], length: int) -> torch.Tensor:
        return torch.tensor(cycle, dtype=torch.float32, device=device).repeat(
            length // _PERIOD + 1
        )[:length]

    def cycle_of(sender: int) -> list[int]:
        # Differs by position and by sender, so that a lost, doubled or misplaced part shows.
        return [(position + sender) % _PERIOD + 1 for position in range(_PERIOD)]

    if collective == "all_gather":
        mine, gathered = tiled(cycle_of(rank), share), torch.zeros(share * ranks, device=device)
        expected = torch.cat([tiled(cycle_of(sender), share) for sender in range(ranks)])
        return _returning(gathered, lambda: _all_gather(gathered, mine)), expected
    whole = tiled(cycle_of(rank), share * ranks)
    total = tiled([sum(values) for values in zip(*map(cycle_of, range(ranks)))], share * ranks)
    if collective == "all_reduce":
        return _returning(whole, lambda: dist.all_reduce(whole)), total
    part = torch.zeros(share, device=device)
    return _returning(part, lambda: _reduce_scatter(part, whole)), total[
        rank * share : (rank + 1) * share
    ]


def _returning(output: torch.Tensor, call: Callable[[], object]) -> Operation:
    def operation() -> torch.Tensor:
        call()
        return output

    return operation


def _time(operation: Operation, device: torch.device, iterations: int) -> float:
    dist.all_reduce(torch.zeros(1, device=device))  # a barrier, without NCCL's guess at the device
    _settle(device)
    start = time.perf_counter()
    for _iteration in range(iterations):
        operation()
    _settle(device)
    return (time.perf_counter() - start) / iterations


def _settle(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
