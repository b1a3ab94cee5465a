"""Whether the host's CPUs are so busy that a rank may have to wait for one."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from .memory import Problem
from .source import Source

_BUSY = 0.9
_STOLEN = 0.1


class Ticks(NamedTuple):
    """The first line of /proc/stat."""

    user: int
    nice: int
    system: int
    idle: int
    iowait: int
    irq: int
    softirq: int
    steal: int


class CpuSource(Source):
    name = "CPU"
    every = 10
    _before: Ticks | None = None

    def look(self) -> list[Problem]:
        words = Path("/proc/stat").read_text().split(maxsplit=len(Ticks._fields) + 1)
        now = Ticks(*map(int, words[1:-1]))
        if self._before:
            self.signs = signs_of(self._before, now)
        self._before = now
        return []


def signs_of(before: Ticks, now: Ticks) -> list[str]:
    spent = Ticks(*(after - earlier for earlier, after in zip(before, now)))
    total = max(sum(spent), 1)
    stolen = spent.steal / total
    busy = (sum(spent) - spent.idle - spent.iowait) / total
    if stolen >= _STOLEN:
        return [f"The hypervisor takes {stolen:.0%} of the host's CPU time."]
    if busy >= _BUSY:
        return [f"The host's CPUs are {busy:.0%} busy."]
    return []
