"""Which hosts take no new work, and why."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ...module_utils._common.findings import Finding
from ...module_utils._common.foreign import KubeObject
from ...module_utils._kube import cordon
from ...module_utils._kube.placement import labels_of
from .._nccl import quarantine
from .results import Closed


def closed_hosts(
    out: Mapping[str, Closed], nodes: Mapping[str, KubeObject], host_of_node: Mapping[str, str]
) -> dict[str, Closed]:
    """`out` is the orchestrator's list. A Node that the inventory lacks has its own name."""
    closed = {}
    for name, node in nodes.items():
        why = _why_closed(node)
        if why:
            closed[host_of_node.get(name, name)] = why
    return {**closed, **out}


def findings_of_out(closed: Mapping[str, Closed]) -> Iterator[Finding]:
    for host, why in closed.items():
        if why["kind"] == "out":
            message = f"{host} is out for maintenance ({why['reason']})."
            fix = "Put it back with the repair playbook, or with node_maintenance and state: in."
            yield Finding("node_out", message, fix, "info", host)


def _why_closed(node: KubeObject) -> Closed | None:
    closure = cordon.why_closed(node)
    if closure is None:
        return None
    reason = None  # Kubernetes keeps none for a cordon
    if closure.kind == "out":
        reason = cordon.out_reason(node)
    elif closure.kind == "quarantined":
        checks = quarantine.modules_in(labels_of(node).get(quarantine.LABEL, ""))
        reason = f"failed {' and '.join(checks)}"
    return Closed(kind=closure.kind, reason=reason, since=None)
