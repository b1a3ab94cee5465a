"""What the burn check returns and stores. The audit and the gate read the History."""

from __future__ import annotations

from typing import Literal, TypedDict

from ...module_utils._burn.settings import Device
from ...module_utils._common.findings import FindingDict
from .._nccl.gate import Failures
from .._nccl.results import HostVerdict, ReportPaths, Verdict
from .judgement import GpuResult


class LastVerdict(TypedDict):
    verdict: Literal["pass", "fail"]
    time: str  # when that check started: UTC, in ISO 8601
    device: Device
    seconds: int


class Record(LastVerdict):
    """The last burn that judged a host."""

    machine: str  # a digest of the machine ID and the GPUs' UUIDs
    gpus: int  # how many the host had
    is_whole: bool  # no GPU was left out, except for MIG
    had_peer: bool  # a like host was measured too
    findings: list[FindingDict]  # why it failed


class History(Failures):
    """history.json: what all burn checks from this controller have shown."""

    records: dict[str, Record]  # by Fleet.identity


class MeasuredHost(HostVerdict):
    gpus: list[GpuResult]  # empty if the host was not loaded
    machine: str | None  # None if it showed no GPUs
    logs: list[str]  # the paths on the controller, one for each try
    last_verdict: LastVerdict | None


class HostResult(MeasuredHost, total=False):
    quarantined: bool  # present if the Node went into this check's quarantine or came out


class Summary(TypedDict):
    """What the check says of all hosts together."""

    overall: Verdict  # never "skipped"
    bad_nodes: list[str]  # the hosts whose verdict is "fail"
    coverage_percent: float  # the share of the hosts that were not skipped


class Report(Summary):
    """report.json: one whole check."""

    started: str  # UTC, in ISO 8601
    device: Device
    seconds: int
    hosts: dict[str, HostResult]


class CheckResult(HostResult, Summary, ReportPaths):
    """The task's result on one host."""
