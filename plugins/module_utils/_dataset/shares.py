"""Which node fetches which files of a plan, and which ranges of the huge ones.

Every node works this out by itself, so it depends on nothing but the plan and the list of owners.
"""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .partial_file import Range
from .plan import Plan

HUGE = 64 << 20  # bytes; only a file of more than this is fetched in ranges

_SMALLEST_SHARE = 8 << 20  # bytes; each owner costs an rclone, and a request from every node
_FILE_COST = 64 << 10  # a request costs about as much as this many bytes
_MOST_SPLIT_FILES = 128  # more files than this spread evenly as they are
_RANGES_A_FILE = 64
_SMALLEST_RANGE = 16 << 20
_LARGEST_RANGE = 256 << 20


class OwnedRange(NamedTuple):
    path: str
    part: Range
    owner: str


@dataclass(frozen=True)
class Shares:
    """Each byte of the plan is in `files` or in `ranges`, once."""

    owners: list[str]  # those that take part
    files: dict[str, list[str]]  # by owner
    ranges: list[OwnedRange]  # each file from front to back, with the owners taking turns

    @classmethod
    def of(cls, plan: Plan, candidates: Sequence[str], *, split: bool) -> Shares:
        """The owners are the first of `candidates`. Only their order counts, not their names."""
        total = sum(item.size for item in plan.items.values())
        cost = total + len(plan.items) * _FILE_COST
        owners = list(candidates[: max(cost // _SMALLEST_SHARE, 1)])
        if not owners:
            return cls([], {}, [])

        whole = {}
        ranges: list[OwnedRange] = []
        for path in sorted(plan.items):
            size = plan.items[path].size
            if split and size > max(HUGE, total / _MOST_SPLIT_FILES):
                for part in ranges_of(size):
                    ranges.append(OwnedRange(path, part, owners[len(ranges) % len(owners)]))
            else:
                whole[path] = size
        return cls(owners, _balanced(whole, owners), ranges)

    def split_files(self) -> list[str]:
        return list(dict.fromkeys(owned.path for owned in self.ranges))

    def ranges_in_turn(self, position: int) -> list[OwnedRange]:
        """The order in which a node asks for the ranges: one from each owner, again and again.

        So its files fill from the front, and are hashed meanwhile. Each node starts a round at its
        own `position`, so that no owner is asked by all at once.
        """
        ordered = []
        for start in range(0, len(self.ranges), len(self.owners) or 1):
            one_round = self.ranges[start : start + len(self.owners)]
            first = position % len(one_round)
            ordered += one_round[first:] + one_round[:first]
        return ordered

    def deputy_of(self, owner: str) -> str:
        """Who fetches the ranges that this owner does not deliver."""
        return self.owners[(self.owners.index(owner) + 1) % len(self.owners)]


def ranges_of(size: int) -> list[Range]:
    """They depend on the size alone, so another set of nodes can resume them."""
    even_step = -(-size // _RANGES_A_FILE)  # rounded up
    step = min(max(even_step, _SMALLEST_RANGE), _LARGEST_RANGE)
    return [Range(start, min(start + step, size)) for start in range(0, size, step)]


def _balanced(sizes: dict[str, int], owners: list[str]) -> dict[str, list[str]]:
    """The largest file that is left goes to the least loaded owner."""
    files: dict[str, list[str]] = {owner: [] for owner in owners}
    loads = [(0, position) for position in range(len(owners))]  # a heap
    for path in sorted(sizes, key=lambda path: (-sizes[path], path)):
        load, position = loads[0]
        files[owners[position]].append(path)
        heapq.heapreplace(loads, (load + sizes[path] + _FILE_COST, position))
    return files
