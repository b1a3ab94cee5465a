"""Reads a log: that of our probe, of nccl-tests, or of any job that uses NCCL."""

from __future__ import annotations

import json
from collections.abc import Iterable

from ...module_utils._common.shapes import checked
from ...module_utils._gpu.hardware import Port
from ...module_utils._nccl.probe import events
from ...module_utils._nccl.probe.settings import Collective
from .debug_log import DebugLog
from .perf_table import PerfTable
from .skimming import Skimmer

_LINES_AT_ONCE = 1000
_EVENT_TYPES: dict[str, type[events.Event]] = {
    "started": events.Started,
    "joined": events.Joined,
    "row": events.Row,
    "finished": events.Finished,
}


class Reading:
    """All that the lines so far have said. They may come from several nodes of one job."""

    def __init__(self) -> None:
        self.nccl = DebugLog()
        self.ports: list[Port] = []  # those that our probe chose
        self.is_ring = False  # our probe held NCCL to the ring algorithm
        self.ranks_started = 0  # none unless it is our probe's log
        self.ranks_joined = 0
        self._ranks_finished = 0
        self._rows: list[events.Row] = []
        self._table = PerfTable()
        self._skimmer = Skimmer(self.nccl)

    @classmethod
    def of(cls, log: str) -> Reading:
        reading = cls()
        reading.read(log.splitlines())
        return reading

    def read(self, lines: Iterable[str]) -> None:
        waiting = []  # NCCL's lines are many times quicker to read together
        for line in lines:
            if line.startswith(events.MARK) and (event := _event_in(line)):
                self._take(event)
                continue
            self._table.read(line)
            waiting.append(line)
            if len(waiting) == _LINES_AT_ONCE:
                self._skimmer.read(waiting)
                waiting = []
        self._skimmer.read(waiting)

    def _take(self, event: events.Event) -> None:
        if event["event"] == "started":
            self.ports = event["ports"]
            self.is_ring = str(event.get("algorithm", "Ring")).lower() == "ring"
            self.ranks_started += event["ranks"]
        elif event["event"] == "joined":
            self.ranks_joined += 1
        elif event["event"] == "row":
            self._rows.append(event)
        else:
            self._ranks_finished += 1

    @property
    def complete(self) -> bool:
        """Whether nccl-tests printed a row, or every rank of our probe came to its end."""
        if self._table.rows:
            return True
        if not self._rows or not self.ranks_started:
            return False
        return self._ranks_finished == self.ranks_started

    @property
    def wrong(self) -> int:
        """How many of the values received were wrong."""
        return self._table.wrong + sum(row["wrong"] for row in self._rows)

    @property
    def peaks(self) -> dict[str, float]:
        """The best bus bandwidth of each collective. A lone rank sends nothing, so it has none."""
        peaks: dict[str, float] = {}
        for row in self._rows:
            if row["busbw_gbs"] > peaks.get(row["collective"], 0):
                peaks[row["collective"]] = row["busbw_gbs"]
        return peaks

    @property
    def busbw_gbs(self) -> float | None:
        """The peak of our probe's all-reduce, or else of the table of nccl-tests."""
        return self.peaks.get("all_reduce", self._table.peak_busbw_gbs)

    def peak_of(self, collective: Collective) -> float | None:
        if collective == "all_reduce":
            return self.busbw_gbs
        return self.peaks.get(collective)


def _event_in(line: str) -> events.Event | None:
    """None for an event that is torn or damaged."""
    try:
        event = json.loads(line.removeprefix(events.MARK))
        return checked(event, _EVENT_TYPES[event["event"]])
    except (ValueError, KeyError, TypeError):
        return None
