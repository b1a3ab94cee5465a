"""What the journal keeps of a hang."""

from __future__ import annotations

from typing import TypedDict


class StackGroup(TypedDict):
    """Ranks that stand at the same lines."""

    count: int
    ranks: list[int]  # the first few
    hosts: list[str]  # likewise
    doing: str  # the first of them, as "waits in all_reduce #36 of default_pg"
    stack: list[str]  # as "/code/train.py:42 in load", the innermost last


class Hang(TypedDict):
    """An attempt's last one."""

    message: str  # that of its finding
    host: str | None  # None unless one stands out
    place: str  # the script's own line at which it hung; empty if no stack was had
    cleared: bool  # the attempt went on afterwards
    stacks: list[StackGroup]  # the culprits' first. Only a run's last few hangs keep theirs.
    nccl_view: list[str]  # the lines of NCCL's own report, if it gave one
