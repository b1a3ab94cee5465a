"""What a teardown removes of maintenance."""

from __future__ import annotations

from typing import NamedTuple

from ...module_utils._common.findings import Finding
from ...module_utils._common.text import some
from ...module_utils._kube import cordon
from ...module_utils._kube.api import Api, in_parallel
from .._common.fleet import Fleet
from .._nccl.survey import nodes_by_name
from .._supervisor.out_hosts import mark_in, out_hosts


class Removed(NamedTuple):
    removed: list[str]
    findings: list[Finding]  # warnings


def forget_maintenance(
    fleet: Fleet, api: Api | None, hosts: list[str], *, check_mode: bool
) -> Removed:
    """Clears the orchestrator's list, and the Nodes' annotations, cordons and marker pods.

    Unlike `put_back`, it writes no history and nothing on a host. Raises FleetError.
    """
    out = set(out_hosts(fleet, hosts))
    findings = []
    if api:
        nodes = nodes_by_name(api)
        with_nodes = [host for host in hosts if fleet.node_name(host) in nodes]

        def unmark(host: str) -> cordon.Update:
            return cordon.set_out(api, fleet.node_name(host), None, check_mode=check_mode)

        for host, update in zip(with_nodes, in_parallel(unmark, with_nodes)):
            findings += [finding.on(host) for finding in update.findings]
            if update.changed:
                out.add(host)
    if not out:
        return Removed([], findings)

    if not check_mode:
        mark_in(fleet, out)
    names = some(sorted(out))
    message = f"The maintenance of {names} is forgotten, so they may take pods again."
    fix = "Cordon them if they should not."
    findings.append(Finding("maintenance_lifted", message, fix, "warning"))
    return Removed([f"the maintenance of {names}"], findings)
