"""What goes into a probe, and what comes out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from ...module_utils._common.findings import Finding, Json
from ...module_utils._nccl.probe import events
from .debug_log import DebugLog
from .perf_table import PerfTable


@dataclass(frozen=True)
class Target:
    """A host that can be probed."""

    host: str
    node: str
    gpus: int  # how many to ask Kubernetes for
    ranks: int
    rdma: int = 0
    rack: str | None = None
    address: str = ""
    model: str = ""
    has_nvlink: bool = True
    ports: tuple[Json, ...] = ()  # of the training fabric


@dataclass(frozen=True)
class Trial:
    """One probe across some hosts."""

    targets: tuple[Target, ...]
    hca: str | None = None  # the only adapter to use

    @property
    def hosts(self) -> tuple[str, ...]:
        return tuple(target.host for target in self.targets)


@dataclass
class Outcome:
    """What came of a trial on one host."""

    log: str = ""
    exit_code: int | None = None  # None if it was still running, or never ran
    fault: Finding | None = None  # why the probe could not start on this host


# Runs trials that share no host, all at once.
Launcher = Callable[[list[Trial]], list[dict[str, Outcome]]]


@dataclass
class Reading:
    """A log, understood: that of our probe, of nccl-tests, or of any job that uses NCCL."""

    nccl: DebugLog = field(default_factory=DebugLog)
    table: PerfTable = field(default_factory=PerfTable)
    started: Json = field(default_factory=dict)
    rows: list[Json] = field(default_factory=list)
    joined: int = 0
    finished: int = 0

    def read(self, line: str) -> None:
        event = events.parse(line)
        if event is None:
            self.nccl.read(line)
            self.table.read(line)
            return
        kind = event.pop("event")
        if kind == "started":
            self.started = event
        elif kind == "row":
            self.rows.append(event)
        self.joined += kind == "joined"
        self.finished += kind == "finished"

    @property
    def complete(self) -> bool:
        return bool(self.table.rows) or (
            bool(self.rows) and self.finished == self.started.get("ranks")
        )

    @property
    def wrong(self) -> int:
        return self.table.wrong + sum(int(row["wrong"]) for row in self.rows)

    @property
    def peaks(self) -> dict[str, float]:
        """The best bus bandwidth of each collective. A lone rank sends nothing, so it has none."""
        rows = sorted(self.rows, key=lambda row: row["busbw_gbs"])
        return {row["collective"]: row["busbw_gbs"] for row in rows if row["busbw_gbs"]}

    @property
    def busbw_gbs(self) -> float | None:
        return self.peaks.get("all_reduce", self.table.peak_busbw_gbs)
