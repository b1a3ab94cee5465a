"""The report as metrics.prom, for node_exporter's textfile collector."""

from __future__ import annotations

import calendar
import time
from collections import Counter

from ...module_utils._capacity.capacity import Capacity
from ...module_utils._common.findings import Finding, from_dicts
from ...module_utils._common.prometheus import Samples
from ...module_utils._common.text import ISO_8601
from ...module_utils._supervisor.run_metrics import add_run
from . import metric_names as names
from .health import STATES, hosts_by_health
from .left_out import audits_in
from .results import HostRow, LastAudit, NcclSection, RdmaSection, Report

_BYTES_A_GB = 1e9
_BYTES_A_GBIT = 1e9 / 8
_LONGEST_REASON = 200  # characters; the report has all of it
_PASSED = {"pass": 1, "fail": 0}  # any other verdict says neither


def render(report: Report) -> str:
    samples = Samples()
    generated = _seconds(report["generated"])
    samples.add(names.AUDITED, generated)
    samples.add(names.LEFT_OUT, len(report.get("left_out", {})))
    _add_hosts(samples, report)
    _add_closed(samples, report)
    if report["nccl"]:
        _add_nccl(samples, report["nccl"])
    rdma = report.get("rdma")
    if rdma:
        _add_rdma(samples, rdma)
    if report["capacity"]:
        _add_capacity(samples, report["capacity"])
    for run in report["runs"]:
        add_run(samples, run, "audit", generated)
    return samples.text()


def _add_hosts(samples: Samples, report: Report) -> None:
    """A host that was left out is as its last audit found it, with what this one adds."""
    audits: dict[str, LastAudit | None] = {**report.get("left_out", {}), **audits_in(report)}
    own_health = dict.fromkeys(audits, "unknown")
    known = [audit for audit in audits.values() if audit]
    for audit in known:
        own_health[audit["host"]["name"]] = audit["host"]["health"]
        _add_host(samples, audit["host"], audit["generated"])

    findings = _findings_by_host_name(report, known)
    kinds = Counter((finding.host, finding.code, finding.severity) for finding in findings)
    for labels, number in kinds.items():
        samples.add(names.FINDINGS, number, *labels)

    in_error = {host for host, _code, severity in kinds if host and severity == "error"}
    for health, hosts in hosts_by_health(own_health, in_error).items():
        for host in hosts:
            for state in STATES:
                samples.add(names.HEALTH, state == health, host, state)

    for finding in findings:
        if finding.code == "repeat_offender":
            samples.add(names.REPEAT_OFFENDER, 1, finding.host)
    for host in report.get("history", {}):
        samples.add(names.REPEAT_OFFENDER, 0, host)  # an offender keeps its 1


def _findings_by_host_name(report: Report, audits: list[LastAudit]) -> list[Finding]:
    """Each once. One that names a Node gets its host's name, so that series can be joined."""
    findings = from_dicts(report["findings"])
    host_named: dict[str, str] = {}
    for audit in audits:
        findings += from_dicts(audit["findings"])
        row = audit["host"]
        host_named.setdefault(row["node"], row["name"])
        host_named[row["name"]] = row["name"]
    renamed = []
    for finding in findings:
        renamed.append(finding.on(host_named.get(finding.host or "", finding.host)))
    return list(dict.fromkeys(renamed))


def _add_host(samples: Samples, row: HostRow, generated: str) -> None:
    host = row["name"]
    samples.add(names.HOST_INFO, 1, host, row["node"], row["pool"], row["rack"], row["model"])
    samples.add(names.HOST_AUDITED, _seconds(generated), host)
    if row["model"]:  # else its GPUs could not be read, or it has none and a finding says so
        samples.add(names.GPUS, row["gpus"], host)
        samples.add(names.BUSY_GPUS, row["busy_gpus"], host)


def _add_closed(samples: Samples, report: Report) -> None:
    for host, why in report.get("closed", {}).items():
        reason = (why["reason"] or "")[:_LONGEST_REASON]
        samples.add(names.CLOSED, 1, host, why["kind"], reason)
        samples.add(names.OUT_SINCE, why["since"], host)


def _add_nccl(samples: Samples, nccl: NcclSection) -> None:
    samples.add(names.NCCL_CHECKED, _seconds(nccl["started"]))
    for host, result in nccl["hosts"].items():
        samples.add(names.NCCL_PASSED, _PASSED.get(result["verdict"]), host)
        rate = _times(result.get("busbw_gbs"), _BYTES_A_GB)
        samples.add(names.NCCL_BANDWIDTH, rate, host, result["transport"])


def _add_rdma(samples: Samples, rdma: RdmaSection) -> None:
    samples.add(names.RDMA_CHECKED, _seconds(rdma["started"]))
    for port in rdma["ports"]:
        rates = {"send": port["send_gbit"], "receive": port["receive_gbit"]}
        for direction, gbit in rates.items():
            rate = _times(gbit, _BYTES_A_GBIT)
            samples.add(names.RDMA_BANDWIDTH, rate, port["host"], port["port"], direction)


def _add_capacity(samples: Samples, capacity: Capacity) -> None:
    for pool in capacity["pools"]:
        for total in pool["totals"]:
            labels = (pool["name"], total["resource"], total["unit"])
            samples.add(names.POOL_GPUS, total["used"], *labels, "used")
            samples.add(names.POOL_GPUS, total["free"], *labels, "free")
            samples.add(names.POOL_GPUS, total["unavailable"], *labels, "unavailable")
        fragmentation = pool["fragmentation"]
        samples.add(names.POOL_STRANDED, fragmentation["stranded_gpus"], pool["name"])
        samples.add(names.POOL_EMPTY, fragmentation["empty_nodes"], pool["name"])
        samples.add(names.POOL_FRAGMENTATION, fragmentation["ratio"], pool["name"])
    samples.add(names.FRAGMENTATION, capacity["fragmentation"]["ratio"])
    samples.add(names.PENDING_PODS, len(capacity["pending"]))


def _times(amount: float | None, factor: float) -> float | None:
    if amount is None:
        return None
    return amount * factor


def _seconds(utc: str) -> int:
    return calendar.timegm(time.strptime(utc, ISO_8601))
