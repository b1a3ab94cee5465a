"""What the audit stores and returns."""

from __future__ import annotations

from typing import Literal, TypedDict, Union

from ...module_utils._capacity.capacity import Capacity
from ...module_utils._common.findings import FindingDict
from ...module_utils._gpu.health.protocol import Health
from ...module_utils._history.protocol import NodeHistory
from ...module_utils._kube.reconcile import Diff
from ...module_utils._supervisor.status import RunStatus
from .._burn.results import LastVerdict
from .._capacity.cost import CoolingComparison, PowerCost
from .._nccl.results import Verdict
from .options import Power
from .waste import Losses

FORMAT = 1  # of report.json

HardwareHealth = Union[Health, Literal["unknown"]]  # unknown: the check gave no result


class HostRow(TypedDict):
    name: str  # in the inventory
    node: str  # in Kubernetes
    pool: str | None  # None without gpu_pool
    rack: str | None  # None without gpu_rack
    health: HardwareHealth  # by the host's own check alone; health.py adds what else is known
    model: str | None  # of the first GPU; None if there is none
    gpus: int  # 0 if the host could not be read
    busy_gpus: int  # those with a compute process
    watts: float | None  # of all its GPUs; None unless each reports its power


class Closed(TypedDict):
    """Why a host takes no new work."""

    kind: Literal["out", "quarantined", "cordoned"]
    reason: str | None  # None for someone else's cordon
    since: float | None  # seconds since 1970; None unless it is on the orchestrator's list


class LastAudit(TypedDict):
    """One host, as the last audit that included it found it."""

    generated: str  # UTC, in ISO 8601
    host: HostRow
    findings: list[FindingDict]  # those that name it or its Node


class _NcclHost(TypedDict):
    verdict: Verdict
    transport: str


class NcclHost(_NcclHost, total=False):
    busbw_gbs: float | None  # None if none was measured; earlier releases lack the key


class NcclPair(TypedDict):
    """The last probe between two hosts."""

    hosts: list[str]  # sorted
    passed: bool
    busbw_gbs: float | None  # None if none was measured


class NcclSection(TypedDict):
    started: str  # UTC, in ISO 8601
    overall: Verdict
    hosts: dict[str, NcclHost]
    pairs: list[NcclPair]


class RdmaPort(TypedDict):
    host: str
    port: str  # as mlx5_0:1
    send_gbit: float | None  # None if it was not measured, as is the next
    receive_gbit: float | None


class RdmaSection(TypedDict):
    started: str  # UTC, in ISO 8601
    ports: list[RdmaPort]


class DatasetRow(TypedDict):
    """It names Nodes or, without a cluster, hosts."""

    name: str
    versions: dict[str, list[str]]  # by the start of each version's digest, those that have it
    without: list[str]  # those that have no version


class RunRow(RunStatus, Losses):
    lost_cost: float | None  # what lost_gpu_hours are worth; None if the report has no cost


class FleetCost(PowerCost):
    """The inherited figures are those of the cooling that the site has."""

    num_gpus: int
    watts_per_gpu: float
    power: Power | Literal["given"]  # where watts_per_gpu comes from
    not_counted: list[str]  # the Nodes whose power is not known
    comparison: CoolingComparison
    gpu_hour_price: float
    stranded_monthly: float | None  # None if Kubernetes was not read


class _AuditedHosts(TypedDict):
    generated: str  # UTC, in ISO 8601
    findings: list[FindingDict]  # the worst first
    hosts: list[HostRow]  # those of the play


class AuditedHosts(_AuditedHosts, total=False):
    """As much of a report as the next audit reads, whichever release wrote it."""

    # The fleet's hosts that are not in the play. None for one that no audit has included yet.
    left_out: dict[str, LastAudit | None]


class _Report(AuditedHosts):
    title: str
    capacity: Capacity | None  # None if Kubernetes was not read
    nccl: NcclSection | None  # None if no check from this controller can be read
    datasets: list[DatasetRow]
    runs: list[RunRow]
    cost: FleetCost | None  # None if the GPUs' number or power is not known


class Report(_Report, total=False):
    """report.json. The page, the metrics and the terminal's lines are made from this alone.

    Earlier releases lack these keys.
    """

    burn: dict[str, LastVerdict]  # by host, if it has one
    rdma: RdmaSection | None  # None if no check from this controller can be read
    closed: dict[str, Closed]  # by host, whatever --limit says; by Node if it is no host's
    history: dict[str, NodeHistory]  # of the play's hosts, with the latest events of each


class _AlwaysReturned(TypedDict):
    changed: bool  # a free-count label changed
    lines: list[str]
    health: dict[str, list[str]]  # as health.py sorts the hosts
    gaps: list[FindingDict]  # what could not be read
    failure_message: str  # the gaps that should fail the play; empty if none should
    findings: list[FindingDict]  # always empty, as the report's findings do not fail the task


class FleetReportResult(_AlwaysReturned, total=False):
    diff: list[Diff]  # of the free-count labels, if those were asked for
    html: str  # a path on the controller; absent in check mode, as are the next two
    json: str
    metrics: str
