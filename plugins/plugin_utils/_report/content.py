"""What the report says, from its evidence. Nothing here reads or writes anything."""

from __future__ import annotations

import posixpath
from collections import defaultdict

from ...module_utils._common.findings import as_dicts, from_dicts
from ...module_utils._gpu.hardware import Gpu
from ...module_utils._scheduling.workload import DATASET_LABEL
from ...module_utils._supervisor.status import RunStatus
from .._burn.history import last_verdict
from .._capacity.cost import cents
from .._gpu.fleet_health import FleetHealth, health_of_fleet
from .._nccl import results as nccl_results
from .._rdma import results as rdma_results
from .evidence import CHECKED, Evidence, HostEvidence, as_variables
from .findings import findings_in
from .fleet_cost import fleet_cost
from .options import FleetReportOptions, Power
from .results import (
    DatasetRow,
    FleetCost,
    HostRow,
    NcclHost,
    NcclPair,
    NcclSection,
    RdmaPort,
    RdmaSection,
    Report,
    RunRow,
)
from .waste import losses_of

_DIGEST_DIGITS = 12  # enough to tell a dataset's versions apart

_Copies = dict[str, dict[str, str]]  # by dataset, the digest that each Node or host has


def report_of(evidence: Evidence, options: FleetReportOptions, generated: str) -> Report:
    health = health_of_fleet(as_variables(evidence.hosts), CHECKED)
    hosts = [_host_row(host, health, options["power"]) for host in evidence.hosts]
    datasets = _dataset_rows(evidence)
    findings = findings_in(evidence, from_dicts(health["findings"]), datasets)
    cost = fleet_cost(hosts, evidence.capacity, options)
    return Report(
        generated=generated,
        title=options["title"],
        findings=as_dicts(findings),
        capacity=evidence.capacity,
        hosts=hosts,
        burn={host: last_verdict(record) for host, record in evidence.burns.items()},
        nccl=_nccl_section(evidence.nccl),
        rdma=_rdma_section(evidence.rdma),
        closed=evidence.closed,
        history=evidence.history,
        left_out=evidence.left_out,
        datasets=datasets,
        runs=[_run_row(run, cost, options["checkpoint_seconds"]) for run in evidence.runs],
        cost=cost,
    )


def _host_row(host: HostEvidence, health: FleetHealth, power: Power) -> HostRow:
    row = HostRow(
        name=host.name,
        node=host.node,
        pool=host.pool,
        rack=host.rack,
        health="unknown",
        model=None,
        gpus=0,
        busy_gpus=0,
        watts=None,
    )
    if not host.checked:
        return row
    row["health"] = host.checked["health"]
    if host.name in health["revised"]:
        row["health"] = health["revised"][host.name]["health"]
    gpus = host.checked["hardware"]["gpus"]
    if gpus:
        row["model"] = gpus[0]["name"]
        row["gpus"] = len(gpus)
        row["busy_gpus"] = sum(bool(gpu["processes"]) for gpu in gpus)
        row["watts"] = _watts(gpus, power)
    return row


def _watts(gpus: list[Gpu], power: Power) -> float | None:
    """None unless every GPU reports its power."""
    total: float = 0
    for gpu in gpus:
        watts = gpu["power_limit_w"] if power == "limit" else gpu["power_draw_w"]
        if watts is None:
            return None
        total += watts
    return total


def _run_row(run: RunStatus, cost: FleetCost | None, checkpoint_seconds: float) -> RunRow:
    losses = losses_of(run, checkpoint_seconds)
    lost_cost = None
    if cost:
        lost_cost = cents(losses["lost_gpu_hours"] * cost["gpu_hour_price"])
    return {**run, **losses, "lost_cost": lost_cost}


def _nccl_section(check: nccl_results.Report | None) -> NcclSection | None:
    if not check:
        return None
    hosts = {}
    for host, result in check["hosts"].items():
        hosts[host] = NcclHost(
            verdict=result["verdict"], transport=result["transport"], busbw_gbs=result["busbw_gbs"]
        )
    return NcclSection(
        started=check["started"],
        overall=check["overall"],
        hosts=hosts,
        pairs=_pairs(check["trials"]),
    )


def _pairs(trials: list[nccl_results.TrialRecord]) -> list[NcclPair]:
    """A pair that was tried more than once has its last result. One adapter's does not count."""
    latest = {}
    for trial in trials:
        if len(trial["hosts"]) == 2 and not trial["hca"]:
            hosts = sorted(trial["hosts"])
            pair = NcclPair(hosts=hosts, passed=trial["passed"], busbw_gbs=trial["busbw_gbs"])
            latest[tuple(hosts)] = pair
    return list(latest.values())


def _rdma_section(check: rdma_results.Report | None) -> RdmaSection | None:
    if not check:
        return None
    ports = []
    for host, result in check["hosts"].items():
        for port in result["ports"]:
            row = RdmaPort(
                host=host,
                port=port["port"],
                send_gbit=port["send_gbit"],
                receive_gbit=port["receive_gbit"],
            )
            ports.append(row)
    return RdmaSection(started=check["started"], ports=ports)


def _dataset_rows(evidence: Evidence) -> list[DatasetRow]:
    """From the Nodes' labels or, without a cluster, from this playbook's staging."""
    if evidence.labels:
        everyone = list(evidence.labels)
        copies = _labelled_copies(evidence.labels)
    else:
        everyone = [host.name for host in evidence.hosts]
        copies = _staged_copies(evidence.hosts)

    rows = []
    for name, digests in sorted(copies.items()):
        versions = defaultdict(list)
        for holder, digest in digests.items():
            versions[digest[:_DIGEST_DIGITS]].append(holder)
        without = [each for each in everyone if each not in digests]
        rows.append(DatasetRow(name=name, versions=dict(versions), without=without))
    return rows


def _labelled_copies(labels_by_node: dict[str, dict[str, str]]) -> _Copies:
    copies: _Copies = defaultdict(dict)
    for node, labels in labels_by_node.items():
        for key, digest in labels.items():
            if key.startswith(DATASET_LABEL):
                copies[key.removeprefix(DATASET_LABEL)][node] = digest
    return copies


def _staged_copies(hosts: list[HostEvidence]) -> _Copies:
    copies: _Copies = defaultdict(dict)
    for host in hosts:
        for staged in host.staged:
            if "digest" in staged:
                name = posixpath.basename(staged["dest"])
                _algorithm, _colon, digest = staged["digest"].partition(":")
                copies[name][host.name] = digest
    return copies
