"""A *source* is one place where the agent looks for faults: the kernel log, say, or one disk."""

from __future__ import annotations

import time

from ...._common.findings import Finding
from ...._gpu.health.protocol import HealthOptions
from ..protocol import Impact
from .memory import Memory, Problem


class Source:
    """It lasts for one attempt. Each look has a thread of its own, and may block for ever."""

    name: str  # two sources of one name never look at once
    every: float  # seconds from the end of one look to the next

    def __init__(self, memory: Memory, options: HealthOptions) -> None:
        self.memory = memory
        self.options = options
        self.signs: list[str] = []  # as in Vitals; a look replaces them

    def look(self) -> list[Problem]:
        """All that has gone wrong since the attempt began, and still is.

        Raises FleetError if it cannot tell. What the last look found then stands.
        """
        raise NotImplementedError

    def silence(self, seconds: float) -> Finding | None:
        """What it means that a look has not returned for so long."""
        return None

    def without_tolerated(self, problems: list[Problem]) -> list[Problem]:
        """Leaves out what the first look found, until that has once cleared."""
        subjects = [problem["subject"] for problem in problems]
        before = self.memory["tolerated"].get(self.name, subjects)
        tolerated = [subject for subject in before if subject in subjects]
        self.memory["tolerated"][self.name] = tolerated
        return [problem for problem in problems if problem["subject"] not in tolerated]


def problem_with(
    thing: str, finding: Finding, impact: Impact = "none", gpu: str | None = None
) -> Problem:
    return Problem(
        subject=f"{thing} {finding.code} {finding.severity}",
        finding=finding.as_dict(),
        impact=impact,
        gpu=gpu,
        since=time.monotonic(),
    )
