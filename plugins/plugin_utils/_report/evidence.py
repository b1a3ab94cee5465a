"""What a report is made from."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import cast

from ...module_utils._capacity.capacity import Capacity
from ...module_utils._common.findings import Finding
from ...module_utils._common.foreign import AnsibleData, HostVariables
from ...module_utils._gpu.health.protocol import HealthResult
from ...module_utils._history.protocol import NodeHistory
from ...module_utils._kube.nodes import node_name
from ...module_utils._supervisor.status import RunStatus
from .._burn import results as burn_results
from .._common.fleet import findings_of
from .._dataset.results import DatasetStageResult
from .._nccl import results as nccl_results
from .._rdma import results as rdma_results
from .options import FleetReportOptions
from .results import Closed, LastAudit

CHECKED = "checked"


@dataclass(frozen=True)
class HostEvidence:
    """What the inventory and the playbook's earlier tasks say of one host."""

    name: str
    node: str
    pool: str | None
    rack: str | None
    checked: HealthResult | None  # None if the health check gave no result
    why_unchecked: list[Finding]  # empty if it gave one
    staged: list[DatasetStageResult]


@dataclass(frozen=True)
class Evidence:
    hosts: list[HostEvidence]
    capacity: Capacity | None  # None if Kubernetes was not read
    labels: dict[str, dict[str, str]]  # by GPU Node; empty if Kubernetes was not read
    nccl: nccl_results.Report | None  # of the last check
    runs: list[RunStatus]
    gaps: list[Finding]  # why a part could not be read
    failed: list[str]  # the hosts that this playbook has stopped
    rdma: rdma_results.Report | None = None  # of the last check
    burns: dict[str, burn_results.Record] = field(default_factory=dict)  # by host, the last
    out_nodes: set[str] = field(default_factory=set)  # the Nodes of the hosts that are out
    closed: dict[str, Closed] = field(default_factory=dict)  # as in the report, as are the rest
    history: dict[str, NodeHistory] = field(default_factory=dict)
    left_out: dict[str, LastAudit | None] = field(default_factory=dict)


def host_evidence(host: str, variables: HostVariables, options: FleetReportOptions) -> HostEvidence:
    """Reads only the variables that it needs, as Ansible templates each one that is read."""
    result = _first_that_ran(variables, options["health_from"])
    checked = None
    why_unchecked = []
    if "health" in result:
        checked = cast(HealthResult, result)
    else:
        why_unchecked = _why_unchecked(host, result)
    return HostEvidence(
        name=host,
        node=node_name(host, variables),
        pool=_text_or_none(variables.get("gpu_pool")),
        rack=_text_or_none(variables.get("gpu_rack")),
        checked=checked,
        why_unchecked=why_unchecked,
        staged=variables.get(options["datasets_from"]) or [],
    )


def as_variables(hosts: list[HostEvidence]) -> dict[str, HostVariables]:
    """For comparing hosts with their pools. Each health result is under the name CHECKED."""
    return {host.name: {CHECKED: host.checked or {}, "gpu_pool": host.pool} for host in hosts}


def _first_that_ran(variables: HostVariables, registered: list[str]) -> AnsibleData:
    for name in registered:
        result: AnsibleData | None = variables.get(name)
        if result and not result.get("skipped"):
            return result
    return {}


def _why_unchecked(host: str, result: AnsibleData) -> list[Finding]:
    findings = findings_of(host, result)
    if findings:
        return findings
    message = f"The health of {host} is not known."
    return [Finding("not_checked", message, "Run the audit playbook on it.", "warning", host)]


def _text_or_none(value: object) -> str | None:
    """YAML reads a rack such as 12 as a number."""
    if value is None or value == "":
        return None
    return str(value)
