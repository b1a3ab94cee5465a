"""Gathers the report's evidence, and writes the report."""

from __future__ import annotations

import time
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import TypeVar

from ...module_utils._capacity import counts
from ...module_utils._capacity.capacity import Capacity, capacity, read_snapshot
from ...module_utils._common.findings import Finding, FleetError, as_dicts, errors, from_dicts
from ...module_utils._common.foreign import KubeObject
from ...module_utils._common.module import request
from ...module_utils._common.text import utc
from ...module_utils._history.protocol import NodeHistory
from ...module_utils._kube.api import Api
from ...module_utils._kube.labels import LabelResult, label_nodes
from ...module_utils._supervisor import status
from .._burn import history as burn_history
from .._burn import results as burn_results
from .._capacity import cost
from .._common.fleet import Fleet
from .._common.orchestrator import ask_orchestrator
from .._history.reading import read_histories
from .._nccl import results as nccl_results
from .._nccl.check_folder import CheckFolder
from .._rdma import results as rdma_results
from .._supervisor.out_hosts import out_hosts
from . import terminal
from .closed import closed_hosts
from .content import report_of
from .evidence import Evidence, HostEvidence, host_evidence
from .files import ReportFiles
from .health import health_in, out_in
from .left_out import last_audits
from .options import FleetReportOptions
from .results import Closed, FleetReportResult, Report

_FREE_COUNT_SCOPE = "gpu-free-count"
_HOST_NOT_READ = ("unreachable", "module_failed")
_GAPS_SHOWN = 8  # in the failure message; the report has them all
_LATEST_EVENTS = 20  # of each host's history

Part = TypeVar("Part")


def require_sound_prices(options: FleetReportOptions) -> None:
    """Raises FleetError for a cost or a price that no fleet could make sense of."""
    cost.checked({"num_gpus": 0, "gpu_tdp_watts": 0, **options["cost"]})
    _require_not_negative("gpu_hour_price", options["gpu_hour_price"])
    _require_not_negative("checkpoint_seconds", options["checkpoint_seconds"])


def _require_not_negative(option: str, value: float | None) -> None:
    if value is not None and value < 0:
        raise FleetError("bad_option", f"{option} is {value}.", "Give 0 or more.")


@dataclass(frozen=True)
class _Cluster:
    """The defaults are those of a cluster that was not read."""

    capacity: Capacity | None = None
    labels: dict[str, dict[str, str]] = field(default_factory=dict)  # by GPU Node
    labelled: LabelResult | None = None  # None unless the free counts were labelled
    nodes: dict[str, KubeObject] = field(default_factory=dict)  # as slim as the snapshot's


class Audit:
    """One task of fleet_report. A part that cannot be read leaves the others in the report."""

    def __init__(self, options: FleetReportOptions, fleet: Fleet, *, check_mode: bool) -> None:
        require_sound_prices(options)
        self._options = options
        self._fleet = fleet
        self._check_mode = check_mode
        self._files = ReportFiles(options["output_dir"])
        self._gaps: list[Finding] = []

    def run(self) -> FleetReportResult:
        """Raises FleetError for a wrong option, and OSError if the report cannot be written."""
        cluster = self._unless_unreadable(self._read_cluster)
        if cluster is None:
            cluster = _Cluster()
        evidence = self._evidence(cluster)
        now = utc(time.time())
        report = report_of(evidence, self._options, now)

        gaps = self._gaps_in(report)
        result = FleetReportResult(
            changed=False,
            lines=terminal.lines(report),
            health=health_in(report),
            gaps=as_dicts(gaps),
            failure_message=_failure_message(gaps, evidence, out_in(report)),
            findings=[],
        )
        if cluster.labelled:
            result["changed"] = cluster.labelled["changed"]
            result["diff"] = cluster.labelled["diff"]
        if not self._check_mode:
            self._write(report, result)
        return result

    def _evidence(self, cluster: _Cluster) -> Evidence:
        hosts = []
        for host, variables in self._fleet.play_hosts().items():
            hosts.append(host_evidence(host, variables, self._options))
        nccl = self._unless_unreadable(lambda: self._latest_report("nccl", nccl_results.Report))
        rdma = self._unless_unreadable(lambda: self._latest_report("rdma", rdma_results.Report))
        burns = self._unless_unreadable(lambda: self._read_burns(hosts))
        runs = self._unless_unreadable(self._read_runs)

        node_of = {host.name: host.node for host in hosts}
        left_out = self._hosts_left_out(node_of)
        for host in left_out:
            node_of[host] = self._fleet.node_name(host)
        out = None
        history = None
        if runs is not None:  # an orchestrator that has not answered is not waited for again
            out = self._unless_unreadable(lambda: self._read_out_hosts(list(node_of)))
            history = self._unless_unreadable(lambda: self._read_histories(hosts))
        host_of_node = {node: host for host, node in node_of.items()}
        closed = closed_hosts(out or {}, cluster.nodes, host_of_node)
        out_nodes = {node_of.get(host, host) for host in closed if closed[host]["kind"] == "out"}
        return Evidence(
            hosts=hosts,
            capacity=cluster.capacity,
            labels=cluster.labels,
            nccl=nccl,
            runs=runs or [],
            gaps=self._gaps,
            failed=sorted(self._fleet.failed()),
            rdma=rdma,
            burns=burns or {},
            out_nodes=out_nodes,
            closed=closed,
            left_out=last_audits(left_out, self._files.earlier()) if left_out else {},
            history=history or {},
        )

    def _hosts_left_out(self, in_play: Container[str]) -> list[str]:
        everyone = [*self._fleet.group("gpu_nodes"), *self._fleet.group("gpu_spares")]
        return [host for host in dict.fromkeys(everyone) if host not in in_play]

    def _read_histories(self, hosts: list[HostEvidence]) -> dict[str, NodeHistory]:
        found = read_histories(self._fleet, [host.name for host in hosts], _LATEST_EVENTS)
        self._gaps += found["findings"]
        return found["histories"]

    def _read_out_hosts(self, hosts: list[str]) -> dict[str, Closed]:
        out = {}
        for host, record in out_hosts(self._fleet, hosts).items():
            out[host] = Closed(kind="out", reason=record["reason"], since=record["since"])
        return out

    def _unless_unreadable(self, read: Callable[[], Part]) -> Part | None:
        """None, with a gap that says why, if `read` meets any fault but a wrong option."""
        try:
            return read()
        except FleetError as error:
            if error.finding.code == "bad_option":
                raise
            self._gaps.append(error.finding)
            return None

    def _read_cluster(self) -> _Cluster:
        api = self._fleet.optional_cluster(self._options)
        if not api:
            return _Cluster()
        snapshot = read_snapshot(api, self._options)
        self._gaps += snapshot.findings
        found = capacity(api, snapshot, self._options)
        labelled = None
        # A playbook that has been stopped, by a refused inventory for one, changes nothing more.
        if self._options["free_count_label"] and self._fleet.batch:
            labelled = self._label_free_counts(api, found)
        labels = {node.name: node.labels for node in snapshot.nodes}
        nodes = {node.name: node.manifest for node in snapshot.nodes}
        return _Cluster(found, labels, labelled, nodes)

    def _label_free_counts(self, api: Api, found: Capacity) -> LabelResult:
        labelled = label_nodes(
            api,
            counts.free_count_labels(found["nodes"]),
            _FREE_COUNT_SCOPE,
            adopt=self._options["adopt"],
            check_mode=self._check_mode,
        )
        self._gaps += labelled["findings"]
        return labelled

    def _latest_report(self, check: str, shape: type[Part]) -> Part | None:
        settings = {**self._fleet.output_dir(check), **self._fleet.settings(f"gpufleet_{check}")}
        return CheckFolder(check, settings.get("output_dir")).read_latest(shape)

    def _read_burns(self, hosts: list[HostEvidence]) -> dict[str, burn_results.Record]:
        records = burn_history.records()
        if not records:
            return {}  # and no host's identity is worked out
        burns = {}
        for host in hosts:
            record = records.get(self._fleet.identity(host.name))
            facts = host.checked["hardware"] if host.checked else None
            if record and burn_history.holds_for(record, facts):
                burns[host.name] = record
        return burns

    def _read_runs(self) -> list[status.RunStatus] | None:
        answer = ask_orchestrator(self._fleet, request(status.all_runs))
        self._gaps += answer.findings
        if answer.reply is None:
            return None
        return answer.reply["runs"]

    def _gaps_in(self, report: Report) -> list[Finding]:
        """The hosts that could not be read, and then the other parts."""
        gaps = []
        for finding in from_dicts(report["findings"]):
            if finding.code in _HOST_NOT_READ:
                gaps.append(finding)
        return list(dict.fromkeys([*gaps, *self._gaps]))

    def _write(self, report: Report, result: FleetReportResult) -> None:
        """Writes the files, and names them in `result`."""
        files = self._files
        files.write(report)
        result["html"] = str(files.html)
        result["json"] = str(files.json)
        result["metrics"] = str(files.metrics)
        result["lines"].append(f"Metrics: {files.metrics}")
        result["lines"] += [f"HTML: {files.html}", f"JSON: {files.json}"]


def _failure_message(gaps: list[Finding], evidence: Evidence, out: set[str]) -> str:
    """Hosts that failed earlier have had their message. If all did, the play has failed already.

    A host that is out may well be off.
    """
    failed = set(evidence.failed)
    if all(host.name in failed for host in evidence.hosts):
        return ""
    excused = failed | out
    news = [gap for gap in errors(gaps) if gap.host not in excused]
    return "\n".join(map(str, news[:_GAPS_SHOWN]))
