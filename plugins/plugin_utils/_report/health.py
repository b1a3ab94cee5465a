"""Which hosts count as healthy: those whose own check passed, and that no error names.

A host's own check cannot see that its Node is NotReady or missing, or that it failed the NCCL,
RDMA or burn check. Such a host is `in_error`. One that was taken out is `out`, whatever its health.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ...module_utils._common.findings import FindingDict
from .._gpu.fleet_health import tally
from .results import Report

IN_ERROR = "in_error"
OUT = "out"

HostsByHealth = dict[str, list[str]]  # under each of STATES, and in a report under OUT too

STATES = ("healthy", "degraded", "unhealthy", IN_ERROR, "unknown")
_PASSED_OWN_CHECK = ("healthy", "degraded")


def health_in(report: Report) -> HostsByHealth:
    """The play's hosts. A Node in error is counted too if it is none of them, by its own name."""
    named = named_by_errors(report["findings"])
    out = out_in(report)
    own_health = {}
    in_error = set()
    for host in report["hosts"]:
        if host["name"] in out:
            continue
        own_health[host["name"]] = host["health"]
        if host["name"] in named or host["node"] in named:
            in_error.add(host["name"])
    by_health = hosts_by_health(own_health, in_error)
    by_health[OUT] = [host["name"] for host in report["hosts"] if host["name"] in out]

    if report["capacity"]:
        in_play = {host["node"] for host in report["hosts"]}
        for node in report["capacity"]["nodes"]:
            if node["name"] in named and node["name"] not in in_play and node["name"] not in out:
                by_health[IN_ERROR].append(node["name"])
    return by_health


def out_in(report: Report) -> set[str]:
    """The hosts that were taken out on purpose."""
    return {host for host, why in report.get("closed", {}).items() if why["kind"] == OUT}


def hosts_by_health(own_health: Mapping[str, str], in_error: set[str]) -> HostsByHealth:
    """`own_health` has what each host's own check said, or `unknown`."""
    by_health: HostsByHealth = {state: [] for state in STATES}
    for host, health in own_health.items():
        if health in _PASSED_OWN_CHECK and host in in_error:
            by_health[IN_ERROR].append(host)
        else:
            by_health[health].append(host)
    return by_health


def named_by_errors(findings: Iterable[FindingDict]) -> set[str]:
    """Inventory names and Node names alike, as a finding may have either."""
    names = set()
    for finding in findings:
        if finding["severity"] == "error" and finding["host"]:
            names.add(finding["host"])
    return names


def health_line(by_health: HostsByHealth) -> str:
    """As `15 healthy, 1 in error (gpu10)`."""
    return tally({state.replace("_", " "): hosts for state, hosts in by_health.items()})
