"""Why a Node is closed to new work, and whose cordon closes it.

A quarantine and maintenance each leave a mark on the Node, and share one cordon. It comes with the
first mark and goes with the last. A cordon that someone else has set, or relies on, never goes.
"""

from __future__ import annotations

from collections.abc import Callable
from http import HTTPStatus
from typing import Literal, NamedTuple

from .._common.findings import Finding, FleetError
from .._common.foreign import KubeObject
from . import cordon_marker
from .api import MANAGER, Api, ApiError
from .cordon_drainers import drainer_of
from .kinds import NODE
from .patch import merged

OUT = "gpufleet.ops/out"  # an annotation: why node_maintenance has taken the Node out
QUARANTINE_TAINT = "gpufleet.ops/quarantine"  # each check's taint begins so

_OUR_CORDON = "gpufleet.ops/cordoned"  # an annotation: the Node was open before we closed it
_MARKER = "gpufleet.ops/cordon-marker"  # an annotation: our cordon came with this marker pod
_TRIES = 5


class Closure(NamedTuple):
    kind: Literal["out", "quarantined", "cordoned"]
    phrase: str  # completes "node3 is …"


QUARANTINED = Closure("quarantined", "in quarantine")
CORDONED = Closure("cordoned", "cordoned")


class Update(NamedTuple):
    changed: bool
    closure: Closure | None  # why the Node is closed afterwards
    findings: list[Finding]  # none is an error


def why_closed(node: KubeObject) -> Closure | None:
    """None if the Node is open. One that is out or in quarantine is closed, cordon or not."""
    reason = out_reason(node)
    if reason is not None:
        return Closure("out", out_phrase(reason))
    if _is_quarantined(node):
        return QUARANTINED
    if _is_cordoned(node):
        return CORDONED
    return None


def out_phrase(reason: str) -> str:
    """Completes "node3 is …"."""
    return f"out for maintenance ({reason})"


def out_reason(node: KubeObject) -> str | None:
    """None unless the Node is out for maintenance."""
    return _annotations(node).get(OUT)


def has_our_cordon(node: KubeObject) -> bool:
    """Whether we set it. Someone may have begun a drain since."""
    if _OUR_CORDON not in _annotations(node):
        return False
    # The annotation outlasts our cordon if someone lifts that, and later sets their own.
    for entry in node["metadata"].get("managedFields", []):
        has_set_it = "f:unschedulable" in entry.get("fieldsV1", {}).get("f:spec", {})
        if has_set_it and entry.get("manager") != MANAGER:
            return False
    return True


def set_out(api: Api, name: str, reason: str | None, *, check_mode: bool = False) -> Update:
    """Marks the Node as out for this reason. None takes the mark off."""
    patch = {"metadata": {"annotations": {OUT: reason}}}
    return update(api, name, lambda _node: patch, check_mode=check_mode)


def update(
    api: Api, name: str, marks: Callable[[KubeObject], KubeObject], *, check_mode: bool = False
) -> Update:
    """Applies the merge patch that `marks` gives for the Node, and the cordon that follows from it.

    Both are one write, so an interruption leaves both or neither.
    """
    tries_left = _TRIES
    while True:
        node = api.get(NODE, name)
        if node is None:
            fix = "None, if it was removed on purpose."
            raise FleetError("node_not_found", f"The Node {name} is gone.", fix)
        try:
            return _update(api, node, marks(node), check_mode=check_mode)
        except ApiError as error:
            if error.status == HTTPStatus.FORBIDDEN and not _is_cordoned(node):
                cordon_marker.remove(api, name)  # its cordon has not come
            tries_left -= 1
            if error.status != HTTPStatus.CONFLICT or not tries_left:
                raise


def _update(api: Api, node: KubeObject, marks: KubeObject, *, check_mode: bool) -> Update:
    name = node["metadata"]["name"]
    annotations: dict[str, str | None] = {}
    spec: KubeObject = {}
    findings = []

    is_held = _is_held(merged(node, marks))
    if is_held and not _is_cordoned(node):
        spec["unschedulable"] = True
        annotations = {_OUR_CORDON: "true", _MARKER: None}
        try:
            if not check_mode:
                annotations[_MARKER] = cordon_marker.create(api, node)
        except ApiError as error:
            findings.append(_drain_unseen(name, error.finding))
    elif not is_held:
        annotations = {_OUR_CORDON: None, _MARKER: None}
        # Marks that were removed by hand leave the cordon to whoever did that.
        if _is_held(node) and _is_cordoned(node):
            claim = _claim_of_others(api, node)
            if claim:
                findings.append(_cordon_left(name, claim))
            else:
                spec["unschedulable"] = None

    patch = {"metadata": {}, "spec": {}, **marks}
    patch["metadata"] = {**patch["metadata"], "annotations": {**_annotations(marks), **annotations}}
    patch["spec"] = {**patch["spec"], **spec}
    after = merged(node, patch)
    changed = _essence(after) != _essence(node)
    if changed and not check_mode:
        # All was decided on this version, and the taints are one value to the API server.
        patch["metadata"]["resourceVersion"] = node["metadata"]["resourceVersion"]
        api.merge(NODE, name, patch)
    if not is_held and not check_mode:
        cordon_marker.remove(api, name)  # last, or a second try would take this for a drain
    return Update(changed, why_closed(after), findings)


def _claim_of_others(api: Api, node: KubeObject) -> str | None:
    """Why the cordon is not ours to lift. None if it is."""
    if not has_our_cordon(node):
        return "someone else has cordoned it"

    # A drain sends no request for a Node that is cordoned already.
    drainer = drainer_of(node)
    if drainer:
        return f"it has {drainer}"
    marker = _annotations(node).get(_MARKER)
    if marker and not cordon_marker.is_there(api, node["metadata"]["name"]):
        return f"someone seems to have drained it: the pod {marker} is gone"
    return None


def _cordon_left(name: str, claim: str) -> Finding:
    message = f"{name} stays cordoned, as {claim}."
    fix = f"When their work is done, run `kubectl uncordon {name}`."
    return Finding("cordon_left", message, fix, "warning")


def _drain_unseen(name: str, refusal: Finding) -> Finding:
    message = f"A drain of {name} will go unseen, as it has no marker pod. {refusal.message}"
    fix = (
        f"Whoever drains it can keep the cordon with `kubectl annotate node {name} {_OUR_CORDON}-`."
    )
    return Finding("drain_unseen", message, fix, "info")


def _essence(node: KubeObject) -> tuple[object, ...]:
    """All that an update may change."""
    labels = node["metadata"].get("labels") or {}
    return _annotations(node), labels, _taints(node), _is_cordoned(node)


def _is_held(node: KubeObject) -> bool:
    return out_reason(node) is not None or _is_quarantined(node)


def _is_quarantined(node: KubeObject) -> bool:
    return any(taint["key"].startswith(QUARANTINE_TAINT) for taint in _taints(node))


def _is_cordoned(node: KubeObject) -> bool:
    return bool(node.get("spec", {}).get("unschedulable"))


def _taints(node: KubeObject) -> list[KubeObject]:
    return node.get("spec", {}).get("taints") or []


def _annotations(node: KubeObject) -> dict[str, str]:
    return node.get("metadata", {}).get("annotations") or {}
