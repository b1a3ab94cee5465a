"""Message sizes, and bus bandwidth as nccl-tests defines it."""

from __future__ import annotations

from .settings import Collective

_MOST_SIZES = 6
_GROWTH = 4
_SMALLEST_BYTES = 64 * 1024


def sweep(largest: int) -> list[int]:
    """Up to six sizes in bytes, each four times the one before, that end with `largest`."""
    sizes = [largest]
    while len(sizes) < _MOST_SIZES and sizes[0] // _GROWTH >= _SMALLEST_BYTES:
        sizes.insert(0, sizes[0] // _GROWTH)
    return sizes


def busbw_gbs(collective: Collective, size: int, seconds: float, ranks: int) -> float:
    """The rate at which each link had to carry data, which can be compared with the hardware's."""
    algbw_gbs = size / seconds / 1e9
    if collective == "all_reduce":  # a reduce-scatter and then an all-gather
        algbw_gbs *= 2
    return algbw_gbs * (ranks - 1) / ranks
