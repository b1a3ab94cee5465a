"""Keeps new pods off the Nodes that probes have named, until they pass again."""

from __future__ import annotations

from http import HTTPStatus
from typing import NamedTuple

from ...module_utils._common.findings import Finding, FleetError
from ...module_utils._common.foreign import KubeObject
from ...module_utils._common.text import some
from ...module_utils._kube.api import Api, ApiError
from ...module_utils._kube.kinds import NODE
from ...module_utils._kube.nodes import has_gpus
from .options import Requirement

LABEL = "gpu.quarantine"
TAINT = "gpufleet.ops/quarantine"  # its value is what the failed check required

_STRICTNESS = {"any": 0, "rdma": 1, "gdrdma": 2}
_TRIES = 5


class Plan(NamedTuple):
    changes: dict[str, bool]  # by Node: True if it goes in, False if it comes out
    refusal: Finding | None  # why no Node may go in


def failed_requirement(node: KubeObject) -> str | None:
    """What the check required that put this Node in quarantine; None if it is not in it."""
    for taint in node.get("spec", {}).get("taints", []):
        if taint["key"] == TAINT:
            return str(taint.get("value", ""))
    return None


def plan(
    nodes: dict[str, KubeObject],
    bad: list[str],
    good: list[str],
    most_percent: float,
    require: Requirement,
) -> Plan:
    """Bad Nodes go in, unless that makes too many. Good ones come out after as strict a check."""
    in_quarantine = {}  # with what each had failed
    for name, node in nodes.items():
        requirement = failed_requirement(node)
        if requirement is not None:
            in_quarantine[name] = requirement

    leaving = []
    for name in good:
        if name in in_quarantine and _is_as_strict(require, in_quarantine[name]):
            leaving.append(name)
    entering = []
    for name in bad:
        if name in nodes and name not in in_quarantine:
            entering.append(name)

    changes = dict.fromkeys(leaving, False)
    afterwards = len(in_quarantine) - len(leaving) + len(entering)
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


def move(api: Api, name: str, require: str, *, inside: bool) -> None:
    """Puts the Node in quarantine or takes it out. Its other taints stay as they are."""
    for tries_left in reversed(range(_TRIES)):
        node = api.get(NODE, name)
        if node is None:
            fix = "None, if it was removed on purpose."
            raise FleetError("node_not_found", f"The Node {name} is gone.", fix)
        try:
            api.merge(NODE, name, _patch(node, require, inside=inside))
            return
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT or not tries_left:
                raise


def _is_as_strict(require: Requirement, earlier: str) -> bool:
    return _STRICTNESS[require] >= _STRICTNESS.get(earlier, 0)


def _patch(node: KubeObject, require: str, *, inside: bool) -> KubeObject:
    taints = [taint for taint in node["spec"].get("taints", []) if taint["key"] != TAINT]
    label = None  # which removes it
    if inside:
        label = "nccl"
        taints.append({"key": TAINT, "value": require, "effect": "NoSchedule"})
    # The taints are one value to the API server. The version guards another writer's new one.
    metadata = {"resourceVersion": node["metadata"]["resourceVersion"], "labels": {LABEL: label}}
    return {"metadata": metadata, "spec": {"taints": taints}}
