"""Keeps new pods off the Nodes that probes have named, until they pass again."""

from __future__ import annotations

from ...module_utils._common.findings import Finding, FleetError, Json
from ...module_utils._common.text import some
from ...module_utils._kube.api import Api, ApiError
from ...module_utils._kube.kinds import NODE
from ...module_utils._kube.nodes import has_gpus

LABEL = "gpu.quarantine"
TAINT = "gpufleet.ops/quarantine"  # its value is what the failed check required

_STRICTNESS = {"any": 0, "rdma": 1, "gdrdma": 2}
_TRIES = 5


def failed_requirement(node: Json) -> str | None:
    return next(
        (
            taint.get("value", "")
            for taint in node.get("spec", {}).get("taints", [])
            if taint["key"] == TAINT
        ),
        None,
    )


def plan(
    nodes: dict[str, Json], bad: list[str], good: list[str], most_percent: float, require: str
) -> tuple[dict[str, bool], Finding | None]:
    """Whether each Node that must change goes in or comes out, and the reason if none may go in."""
    inside = {
        name: failed
        for name, node in nodes.items()
        if (failed := failed_requirement(node)) is not None
    }
    changes = {
        name: False
        for name in good
        if name in inside and _STRICTNESS[require] >= _STRICTNESS.get(inside[name], 0)
    }
    entering = [name for name in bad if name in nodes and name not in inside]
    total, fleet = len(inside) - len(changes) + len(entering), sum(map(has_gpus, nodes.values()))
    if entering and total * 100 > most_percent * fleet:
        message = (
            f"{some(entering)} stayed in service: {total} of the {fleet} GPU Nodes would be in quarantine, "
            f"and at most {most_percent:g}% may."
        )
        fix = "Look for a fault that they share, or raise max_quarantine_percent."
        return changes, Finding("quarantine_refused", message, fix)
    return {**changes, **dict.fromkeys(entering, True)}, None


def move(api: Api, name: str, require: str, *, inside: bool) -> None:
    # Taints are one value to the API server, so the version guards against losing someone else's new one.
    ours = {"key": TAINT, "value": require, "effect": "NoSchedule"}
    for tries_left in reversed(range(_TRIES)):
        node = api.get(NODE, name)
        if node is None:
            raise FleetError(
                "node_not_found", f"The Node {name} is gone.", "None, if it was removed on purpose."
            )
        others = [taint for taint in node["spec"].get("taints", []) if taint["key"] != TAINT]
        metadata = {
            "resourceVersion": node["metadata"]["resourceVersion"],
            "labels": {LABEL: "nccl" if inside else None},
        }
        try:
            api.merge(
                NODE,
                name,
                {"metadata": metadata, "spec": {"taints": [*others, ours] if inside else others}},
            )
        except ApiError as error:
            if error.status != 409 or not tries_left:
                raise
        else:
            return
