"""Runs an attempt's monitors as one, and keeps their faults from the supervisor."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from .._common.findings import Finding
from .alerts import Alerts
from .cordons.monitor import CordonMonitor
from .hangs.monitor import HangMonitor
from .monitor import Delivery, Monitor, Scene
from .notifier import Notifier
from .policy import Ending
from .stragglers.monitor import StragglerMonitor
from .vitals.monitor import VitalsMonitor

# The earlier has the first word on whether to end the attempt, and the last on why it ended.
KINDS: list[type[Monitor]] = [VitalsMonitor, HangMonitor, StragglerMonitor, CordonMonitor]

_JUDGE_EVERY = 0.5  # seconds
_NO_FAILURES = ("none", "stopped", "nan")

log = logging.getLogger("supervisor")


class Monitors:
    def __init__(self, scene: Scene, notifier: Notifier) -> None:
        self._scene = scene
        self._alerts = Alerts(scene.attempt, notifier)
        self._judged_at: float | None = None
        self._failed: set[type[Monitor]] = set()
        self._monitors: list[Monitor] = []
        for kind in KINDS:
            with self._guarded(kind):
                self._monitors.append(kind(scene))

    async def work(self) -> None:
        await asyncio.gather(*map(self._work_of, self._monitors))

    def note(self, delivery: Delivery) -> None:
        for monitor in self._monitors:
            with self._guarded(type(monitor)):
                monitor.note(delivery)

    def judge(self, now: float) -> Ending | None:
        """Makes the findings known. It is cheap to call this for each report."""
        if self._judged_at is not None and now - self._judged_at < _JUDGE_EVERY:
            return None
        self._update_findings(now)
        for monitor in self._monitors:
            with self._guarded(type(monitor)):
                ending = monitor.ending(now)
                if ending:
                    return ending
        return None

    def explained(self, ending: Ending, now: float) -> Ending:
        """For an attempt that is over, and whose last reports have been noted."""
        self._update_findings(now)
        if ending.cause in _NO_FAILURES:
            return ending
        for monitor in reversed(self._monitors):
            with self._guarded(type(monitor)):
                ending = monitor.explained(ending, now)
        return ending

    async def _work_of(self, monitor: Monitor) -> None:
        with self._guarded(type(monitor)):
            await monitor.work()

    def _update_findings(self, now: float) -> None:
        self._judged_at = now
        findings: list[Finding] = []
        for monitor in self._monitors:
            with self._guarded(type(monitor)):
                findings += monitor.findings(now)
        self._scene.findings = findings
        self._alerts.update(findings, now)

    @contextmanager
    def _guarded(self, kind: type[Monitor]) -> Iterator[None]:
        """One that has failed is still asked, as the next report may suit it."""
        try:
            yield
        except Exception as error:
            if kind in self._failed:
                return
            self._failed.add(kind)
            log.exception("%s failed", kind.__name__)
            problem = type(error).__name__
            self._scene.journal.warn(
                f"The {kind.__name__} failed ({problem}), and may miss faults."
            )
