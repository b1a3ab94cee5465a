"""Keeps new pods off the Nodes that probes have named, until they pass again.

A cordon does that. Kubernetes lets every DaemonSet through one, so the driver and the device
plugins come back after a reboot. No taint would do: the GPU and Network Operators tolerate only
nvidia.com/gpu, as users' GPU pods do too. Our taint only marks the Node, and makes it the last
choice if someone lifts the cordon.

The NCCL check and the burn check each have a taint, and lift only that. The cordon is shared with
maintenance, and _kube/cordon.py sets and lifts it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ...module_utils._common.findings import Finding, FleetError
from ...module_utils._common.foreign import KubeObject
from ...module_utils._common.text import some
from ...module_utils._kube import cordon
from ...module_utils._kube.api import Api
from ...module_utils._kube.nodes import has_gpus
from .results import CheckName
from .survey import nodes_by_name, nodes_named

LABEL = "gpu.quarantine"  # its value is nccl, burn or nccl-burn
TAINT = cordon.QUARANTINE_TAINT
# A taint's value is what the failed check required: its `require`, or its `device`.
TAINTS: dict[CheckName, str] = {"nccl": TAINT, "burn": f"{TAINT}-burn"}
MODULES: dict[CheckName, str] = {"nccl": "nccl_check", "burn": "gpu_burn_check"}

_EFFECT = "PreferNoSchedule"  # earlier releases wrote NoSchedule, and did not cordon
_STRICTNESS = {"any": 0, "rdma": 1, "gdrdma": 2, "cpu": 0, "cuda": 1}


class Plan(NamedTuple):
    changes: dict[str, bool]  # by Node: True if it goes in, False if it comes out
    refusal: Finding | None  # why no Node may go in


class Verdicts(NamedTuple):
    check: CheckName
    require: str
    bad: list[str]  # the hosts whose hardware it has proved bad
    good: list[str]  # those that it has cleared


@dataclass
class Enforced:
    # By host whose Node has moved, whether it is in this check's quarantine now.
    moved: dict[str, bool] = field(default_factory=dict)
    findings: list[tuple[str, Finding]] = field(default_factory=list)  # each after its host
    news: list[str] = field(default_factory=list)  # lines for the user


def enforce(
    api: Api,
    node_of: Mapping[str, str],
    verdicts: Verdicts,
    most_percent: float,
    *,
    check_mode: bool,
) -> Enforced:
    """Acts on one check's verdicts. `node_of` has each host that took part."""
    check = verdicts.check
    host_of = {node: host for host, node in node_of.items()}
    # The limit on quarantines is a share of all Nodes.
    nodes = nodes_by_name(api) if verdicts.bad else nodes_named(api, host_of)
    bad = [node_of[host] for host in verdicts.bad]
    good = [node_of[host] for host in verdicts.good]
    changes, refusal = plan(nodes, bad, good, most_percent, verdicts.require, check)
    done = Enforced()
    if refusal:
        for host in verdicts.bad:
            done.findings.append((host, refusal.on(host)))

    staying = [nodes[node] for node in host_of if node in nodes and node not in changes]
    for node, finding in renew(api, staying, check, check_mode=check_mode).items():
        host = host_of[node]
        done.findings.append((host, finding.on(host)))
        if finding.severity != "error":
            done.moved[host] = True

    for node, inside in changes.items():
        host = host_of[node]
        try:
            update = move(api, node, verdicts.require, check, inside=inside, check_mode=check_mode)
        except FleetError as error:
            done.findings.append((host, error.finding.on(host)))
            continue
        done.moved[host] = inside
        done.findings += [(host, finding.on(host)) for finding in update.findings]
        done.news.append(_news(nodes[node], check, inside=inside))
    return done


def failed_checks(node: KubeObject) -> list[CheckName]:
    """Those that hold this Node in quarantine."""
    return [check for check in TAINTS if _taint_of(node, check)]


def modules_in(label: str) -> list[str]:
    """Those that a Node with this value of LABEL has to pass."""
    named = [module for check, module in MODULES.items() if check in label.split("-")]
    return named or [MODULES["nccl"]]


def failed_requirement(node: KubeObject, check: CheckName = "nccl") -> str | None:
    """What this check required when it put the Node in quarantine; None if it has not."""
    taint = _taint_of(node, check)
    if taint is None:
        return None
    return str(taint.get("value", ""))


def plan(
    nodes: dict[str, KubeObject],
    bad: list[str],
    good: list[str],
    most_percent: float,
    require: str,
    check: CheckName = "nccl",
) -> Plan:
    """Bad Nodes go in, unless that makes too many. Good ones come out after as strict a check."""
    held_by = {name: set(failed_checks(node)) for name, node in nodes.items()}
    changes = {}
    for name in good:
        earlier = failed_requirement(nodes.get(name, {}), check)
        if earlier is not None and is_as_strict(require, earlier):
            changes[name] = False
            held_by[name].remove(check)
    entering = []
    for name in bad:
        if name not in nodes or check in held_by[name]:
            continue
        if held_by[name]:
            changes[name] = True  # it is out of service already, so this costs the cluster nothing
        else:
            entering.append(name)

    afterwards = sum(map(bool, held_by.values())) + len(entering)
    gpu_nodes = sum(has_gpus(node) for node in nodes.values())
    if entering and afterwards * 100 > most_percent * gpu_nodes:
        message = (
            f"{some(entering)} stayed in service: {afterwards} of the {gpu_nodes} GPU Nodes "
            f"would be in quarantine, and at most {most_percent:g}% may."
        )
        fix = "Look for a fault that they share, or raise max_quarantine_percent."
        return Plan(changes, Finding("quarantine_refused", message, fix))
    changes.update(dict.fromkeys(entering, True))
    return Plan(changes, None)


def move(
    api: Api,
    name: str,
    require: str,
    check: CheckName = "nccl",
    *,
    inside: bool,
    check_mode: bool = False,
) -> cordon.Update:
    """Puts the Node in this check's quarantine or takes it out. Others' taints and cordons stay."""

    def marks(node: KubeObject) -> KubeObject:
        return _marks(node, require, check, inside=inside)

    return cordon.update(api, name, marks, check_mode=check_mode)


def renew(
    api: Api, nodes: Iterable[KubeObject], check: CheckName = "nccl", *, check_mode: bool
) -> dict[str, Finding]:
    """Cordons those that are in quarantine without one. By Node, a warning, or what went wrong."""
    findings = {}
    for node in nodes:
        flaw = _flaw_of(node, check)
        if flaw is None:
            continue
        name = node["metadata"]["name"]
        findings[name] = flaw
        try:
            if not check_mode:
                move(api, name, failed_requirement(node, check) or "", check, inside=True)
        except FleetError as error:
            findings[name] = error.finding
    return findings


def _news(node: KubeObject, check: CheckName, *, inside: bool) -> str:
    name = node["metadata"]["name"]
    if inside:
        return f"{name} is now in quarantine."
    others = [MODULES[other] for other in failed_checks(node) if other != check]
    if others:
        return f"{name} has passed, and stays in quarantine until it passes {some(others)} too."
    if cordon.out_reason(node) is not None:
        return f"{name} has left quarantine, and stays cordoned for its maintenance."
    return f"{name} is out of quarantine."


def _flaw_of(node: KubeObject, check: CheckName) -> Finding | None:
    taint = _taint_of(node, check)
    if taint is None:
        return None
    name = node["metadata"]["name"]
    if taint.get("effect") != _EFFECT:
        message = (
            f"The quarantine taint of {name} kept its DaemonSets from starting. "
            "A cordon takes its place."
        )
        return Finding("quarantine_renewed", message, "Check it again once they run.", "warning")
    if not node["spec"].get("unschedulable"):
        message = f"{name} is in quarantine, and someone had uncordoned it. It gets a new cordon."
        fix = (
            f"To let it out without a pass, first run `kubectl taint node {name} {taint['key']}-`."
        )
        return Finding("quarantine_renewed", message, fix, "warning")
    return None


def _taint_of(node: KubeObject, check: CheckName) -> KubeObject | None:
    taints: list[KubeObject] = node.get("spec", {}).get("taints") or []
    return next((taint for taint in taints if taint["key"] == TAINTS[check]), None)


def is_as_strict(require: str, earlier: str) -> bool:
    return _STRICTNESS[require] >= _STRICTNESS.get(earlier, 0)


def _marks(node: KubeObject, require: str, check: CheckName, *, inside: bool) -> KubeObject:
    """A merge patch, in which None removes a key."""
    key = TAINTS[check]
    taints = [taint for taint in node["spec"].get("taints", []) if taint["key"] != key]
    if inside:
        taints.append({"key": key, "value": require, "effect": _EFFECT})
    spec = {"taints": taints}
    held_by = failed_checks({"spec": spec})
    return {"metadata": {"labels": {LABEL: "-".join(held_by) or None}}, "spec": spec}
