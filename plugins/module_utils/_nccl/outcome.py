"""What came of running the probe on one host."""

from __future__ import annotations

from dataclasses import dataclass, field

from .._common.findings import Finding, Json
from .debug_log import DebugLog
from .probe import events


@dataclass(frozen=True)
class Target:
    """A host that can be probed."""

    host: str
    node: str
    gpus: int  # how many to ask Kubernetes for
    ranks: int
    rdma: int


@dataclass
class Outcome:
    log: str = ""
    exit_code: int | None = None  # None if it was still running, or never ran
    fault: Finding | None = None  # why the probe could not start on this host


@dataclass
class Reading:
    """A probe's log, understood."""

    nccl: DebugLog = field(default_factory=DebugLog)
    started: Json = field(default_factory=dict)
    rows: list[Json] = field(default_factory=list)
    joined: int = 0
    finished: int = 0

    @classmethod
    def of(cls, log: str) -> Reading:
        reading = cls()
        for line in log.splitlines():
            event = events.parse(line)
            if event is None:
                reading.nccl.read(line)
                continue
            kind = event.pop("event")
            if kind == "started":
                reading.started = event
            elif kind == "row":
                reading.rows.append(event)
            reading.joined += kind == "joined"
            reading.finished += kind == "finished"
        return reading

    @property
    def complete(self) -> bool:
        return bool(self.rows) and self.finished == self.started.get("ranks")

    @property
    def wrong(self) -> int:
        return sum(row["wrong"] for row in self.rows)

    @property
    def busbw_gbs(self) -> float | None:
        return max((row["busbw_gbs"] for row in self.rows if row["collective"] == "all_reduce"), default=None)
