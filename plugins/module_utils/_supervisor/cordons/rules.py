"""Whether a Node is closed to a run, and how a playbook says so. Nothing here does anything."""

from __future__ import annotations

from collections.abc import Mapping

from ..._common.findings import Finding
from ..._common.foreign import KubeObject
from ..._common.text import some
from ..._kube import cordon
from ..placement import MOST_USERS_NAMED
from .protocol import Closed, Rules

PUT_BACK = "Put it back with node_maintenance (state: in) when the work on it is done."

_MEND = "Mend it and pass the check that it failed, as the repair playbook does."


def closed_to_run(node: KubeObject, rules: Rules) -> Closed | None:
    closure = cordon.why_closed(_without_ignored_quarantines(node, rules))
    if closure is None:
        return None
    if closure.kind == "out":
        return Closed(phrase=closure.phrase, fix=PUT_BACK)
    if closure.kind == "quarantined":
        return Closed(phrase=closure.phrase, fix=_MEND)

    is_for_ignored_quarantine = cordon.has_our_cordon(node) and cordon.why_closed(node) != closure
    if rules["ignore_cordons"] or is_for_ignored_quarantine:
        return None
    fix = (
        f"Run `kubectl uncordon {node['metadata']['name']}` when it may be used again. "
        "If the cordon is there to keep the Node for this run, set ignore_cordons: true."
    )
    return Closed(phrase=closure.phrase, fix=fix)


def in_use(pods: list[str]) -> Closed:
    return Closed(phrase=f"in use by {some(pods, MOST_USERS_NAMED)}", fix="Wait for their end.")


def refusals(run: str, hosts: list[str], closed: Mapping[str, Closed]) -> list[Finding]:
    """An error for each of the run's declared hosts that is closed."""
    findings = []
    for host in hosts:
        if host in closed:
            message = f"The run {run} was not launched, as {host} is {closed[host]['phrase']}."
            fix = f"{closed[host]['fix']} Or give the run another host."
            findings.append(Finding("node_closed", message, fix, host=host))
    return findings


def closed_spares(spares: list[str], closed: Mapping[str, Closed]) -> list[Finding]:
    findings = []
    for host in spares:
        if host in closed:
            message = f"The spare {host} is not used while it is {closed[host]['phrase']}."
            findings.append(Finding("node_closed", message, closed[host]["fix"], "warning", host))
    return findings


def closed_under_ranks(run: str, host: str, closed: Closed) -> Finding:
    message = (
        f"{host} is {closed['phrase']}. {run} trains on there, "
        "but after a crash it would need a spare, or wait."
    )
    return Finding("node_closed", message, closed["fix"], "warning", host)


def _without_ignored_quarantines(node: KubeObject, rules: Rules) -> KubeObject:
    ignored = []
    if rules["ignore_nccl_check"]:
        ignored.append(cordon.QUARANTINE_TAINT)
    if rules["ignore_burn_check"]:
        ignored.append(f"{cordon.QUARANTINE_TAINT}-burn")
    spec = node.get("spec", {})
    taints = [taint for taint in spec.get("taints") or [] if taint["key"] not in ignored]
    return {**node, "spec": {**spec, "taints": taints}}
