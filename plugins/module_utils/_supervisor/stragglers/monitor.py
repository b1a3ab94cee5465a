"""Names the ranks that the others steadily wait for. It never ends an attempt."""

from __future__ import annotations

import logging
from collections import defaultdict
from typing import NamedTuple

from ..._common.findings import Finding
from ..monitor import Delivery, Monitor, Scene
from ..vitals.protocol import shown_by
from .clocks import Clock
from .judging import SLOW, Judge, Straggler
from .lateness import Received, compare
from .wording import findings_of

_REPORTS_WITHIN = 2.5  # seconds in which all hosts report a sample that their ranks have taken

log = logging.getLogger("supervisor")


class _Batch(NamedTuple):
    """The samples that were taken after one step."""

    complete_at: float
    samples: list[Received]


class StragglerMonitor(Monitor):
    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self.judge = Judge()
        self._clocks: dict[str, Clock] = defaultdict(Clock)
        self._signs: dict[str, list[str]] = {}
        self._host_of: dict[int, str] = {}
        self._batches: dict[int, _Batch] = {}  # by step
        self._worst_percent = -1
        # An earlier supervisor's findings hold until this one has seen enough.
        self._inherited = []
        for stored in scene.attempt.findings:
            if stored["code"] == "rank_slow":
                self._inherited.append(Finding.from_dict(stored))

    def note(self, delivery: Delivery) -> None:
        host = delivery.host
        arrivals = delivery.report["arrivals"]
        if arrivals is None:
            return
        vitals = delivery.report["vitals"]
        if vitals is not None:
            self._signs[host] = shown_by(vitals)

        clock = self._clocks[host]
        on_host = (arrivals["asked_at"], arrivals["answered_at"])
        clock.note(delivery.asked_at, delivery.received_at, on_host)
        if clock.offset is None:
            return
        for each in arrivals["samples"]:
            self._host_of[each["rank"]] = host
            received = Received(host, each["rank"], each["sample"], clock.offset)
            self._gather(received, delivery.received_at)

    def _gather(self, received: Received, now: float) -> None:
        sample = received.sample
        if sample["after_step"] not in self._batches:
            # On GPUs, one rank's CPU can end a step nearly a step after another's.
            step_seconds = min(step["seconds"] for step in sample["steps"])
            self._batches[sample["after_step"]] = _Batch(now + step_seconds + _REPORTS_WITHIN, [])
        self._batches[sample["after_step"]].samples.append(received)

    def findings(self, now: float) -> list[Finding]:
        for step in sorted(self._batches):
            if now >= self._batches[step].complete_at:
                self.judge.note(compare(self._batches.pop(step).samples))
                self._log_new_worst()
        if not self.judge.has_seen_enough:
            return self._inherited

        by_host: dict[str, list[Straggler]] = {}
        for straggler in self.judge.stragglers:
            by_host.setdefault(self._host_of[straggler.rank], []).append(straggler)
        return findings_of(by_host, self._signs)

    def _log_new_worst(self) -> None:
        """Shows that the ranks are being compared, and how near one has come to being named."""
        percent = int(100 * self.judge.worst_lateness())
        if self.judge.has_seen_enough and percent > self._worst_percent:
            self._worst_percent = percent
            message = "the latest rank so far is steadily late by %d%% of a step; slow is %d%%"
            log.info(message, percent, round(100 * SLOW))
