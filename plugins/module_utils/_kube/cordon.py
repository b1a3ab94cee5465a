"""Why a Node is closed to new work, and whose cordon closes it."""

from __future__ import annotations

from typing import Literal, NamedTuple

from .._common.foreign import KubeObject

OUT = "gpufleet.ops/out"  # an annotation: why node_maintenance has taken the Node out
QUARANTINE_TAINT = "gpufleet.ops/quarantine"  # each check's taint begins so


class Closure(NamedTuple):
    kind: Literal["out", "quarantined", "cordoned"]
    phrase: str  # completes "node3 is …"


def why_closed(node: KubeObject) -> Closure | None:
    """None if the Node is open. One that is out or in quarantine is closed, cordon or not."""
    reason = _annotations(node).get(OUT)
    if reason is not None:
        return Closure("out", f"out for maintenance ({reason})")
    if _is_quarantined(node):
        return Closure("quarantined", "in quarantine")
    if node.get("spec", {}).get("unschedulable"):
        return Closure("cordoned", "cordoned")
    return None


def _is_quarantined(node: KubeObject) -> bool:
    taints = node.get("spec", {}).get("taints") or []
    return any(taint["key"].startswith(QUARANTINE_TAINT) for taint in taints)


def _annotations(node: KubeObject) -> dict[str, str]:
    return node.get("metadata", {}).get("annotations") or {}
