"""A *monitor* looks in an attempt's reports for one kind of fault that neither exits nor goes dark.

There is a new one for each attempt, and for each supervisor that takes an attempt over. It only
judges: monitors.py makes its findings known, and watch.py ends the attempt.

Moments are those of time.monotonic(), on the orchestrator.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from .._common.findings import Finding
from .cordons.guard import CordonGuard
from .journal import Attempt, Journal
from .nodes import Nodes
from .policy import Ending
from .progress import Progress
from .protocol import Report
from .settings import Settings


class Delivery(NamedTuple):
    """A report, which its host made between these two moments."""

    host: str
    report: Report
    asked_at: float
    received_at: float


@dataclass
class Scene:
    """What all monitors of an attempt may read. Each part is kept current."""

    settings: Settings
    journal: Journal
    attempt: Attempt
    progress: Progress  # it has been given a report before the monitors are
    nodes: Nodes  # for `Monitor.work`
    tell: Callable[[Finding], None]  # for news within a finding that was told already
    findings: list[Finding] = field(default_factory=list)  # of all monitors, when last asked
    # What the next `watch` calls are to ask for.
    wants_inspections: bool = False
    wants_nccl_view_of: str | None = None  # a host
    cordons: CordonGuard | None = None  # the run's, which outlives the attempt

    def findings_on(self, host: str) -> list[Finding]:
        return [finding for finding in self.findings if finding.host == host]


class Monitor:
    """Only `work` may wait. If a method raises, that is logged, and training goes on."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene

    async def work(self) -> None:
        """Runs beside the watch, and is cancelled at the attempt's end."""

    def note(self, delivery: Delivery) -> None:
        """Called for each report: about once a second for each host that is in reach."""

    def findings(self, now: float) -> list[Finding]:
        """Those that hold now, at most one for each code and host. Called about once a second.

        One is told when it first appears. Its wording may change. It clears when left out.
        """
        return []

    def ending(self, now: float) -> Ending | None:
        """Called right after `findings`. None lets the attempt go on."""
        return None

    def explained(self, ending: Ending, now: float) -> Ending:
        """Called once if the attempt has failed, for whatever reason. It may know better why."""
        return ending
