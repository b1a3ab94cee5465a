"""Message sizes, and bus bandwidth as nccl-tests defines it."""

from __future__ import annotations


def sweep(largest: int) -> list[int]:
    """Up to six sizes, each four times the last."""
    return [
        largest >> shift
        for shift in range(10, -1, -2)
        if not shift or largest >> shift >= 64 * 1024
    ]


def busbw_gbs(collective: str, size: int, seconds: float, ranks: int) -> float:
    """The rate at which each link had to carry data, which can be compared with the hardware's."""
    passes = 2 if collective == "all_reduce" else 1
    return size / seconds / 1e9 * passes * (ranks - 1) / ranks
