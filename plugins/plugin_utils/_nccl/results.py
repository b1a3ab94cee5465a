"""What a check returns and stores. The audit reads the Report, and supervised_run the History."""

from __future__ import annotations

from typing import Literal, TypedDict

from ...module_utils._common.findings import FindingDict

CheckName = Literal["nccl", "burn"]  # those whose failures gate launches, and can quarantine
Verdict = Literal[
    "pass",
    "fail",  # the host is the bad one, or no probe could start on it
    "inconclusive",  # the evidence neither clears nor names the host
    "skipped",  # the host uses MIG, or its GPUs are busy
]


class LastPass(TypedDict):
    time: str  # when that check started: UTC, in ISO 8601
    transport: str


class _History(TypedDict):
    # By machine, which is a digest of the machine ID and the GPUs' UUIDs.
    passes: dict[str, LastPass]
    # By Fleet.identity, for each host that has not passed since: when the failed check started.
    failures: dict[str, str]


class History(_History, total=False):
    """history.json: what all checks from this controller have shown."""

    # Those of `failures` that never failed with a peer, so that a probe without one clears them.
    failed_alone: list[str]


class _Verdict(TypedDict):
    changed: bool
    verdict: Verdict
    findings: list[FindingDict]


class HostVerdict(_Verdict, total=False):
    """What both the NCCL check and the RDMA check say of one host."""

    failed: bool  # present if a finding is an error
    skipped: bool  # present if the host was skipped, and no finding is an error
    msg: str  # present with either of those


class MeasuredHost(HostVerdict):
    transport: str  # the worst path to other nodes; debug_log.Transport lists them
    busbw_gbs: float | None  # the all-reduce's peak; None if none was measured
    floor_gbs: float | None  # the bus bandwidth that was required; None if none was
    collectives: dict[str, float]  # the peak bus bandwidth of each, in GB/s
    nccl_version: str | None  # None if NCCL logged none
    log: str | None  # the path of the probe's log on the controller; None if there is none


class HostResult(MeasuredHost, total=False):
    """What the check says of one host."""

    last_passed: LastPass | None  # None if this machine never passed; absent with `logs`
    quarantined: bool  # present if the Node went into quarantine or came out


class Summary(TypedDict):
    """What the check says of all hosts together."""

    rounds: int
    bad_links: list[list[str]]  # pairs of good hosts that fail together
    overall: Verdict  # never "skipped"
    bad_nodes: list[str]  # the hosts whose verdict is "fail"
    coverage_percent: float  # the share of the hosts that were not skipped


class TrialRecord(TypedDict):
    """One probe across some hosts."""

    round: int  # from 1
    hosts: list[str]
    hca: str | None  # the only adapter that was used; None for all
    passed: bool
    busbw_gbs: float | None  # the lowest among the hosts; None if none was measured
    codes: list[str]  # of the findings that failed it
    logs: dict[str, str]  # by host, the path on the controller


class Report(Summary):
    """report.json: one whole check."""

    started: str  # UTC, in ISO 8601
    hosts: dict[str, HostResult]
    trials: list[TrialRecord]  # oldest first


class ReportPaths(TypedDict, total=False):
    """On the controller. Check mode writes no report, and has neither."""

    report: str
    junit: str


class CheckResult(HostResult, Summary, ReportPaths):
    """The task's result on one host."""


class LogsResult(HostResult):
    """The task's result with the option `logs`, which is the same on every host."""

    bad_nodes: list[str]  # always empty, as logs name no host
