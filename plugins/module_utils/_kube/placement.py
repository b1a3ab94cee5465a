"""Where the scheduler would allow a pod. A `spec` is a pod's, or that of a pod template."""

from __future__ import annotations

from collections.abc import Mapping

from .._common.foreign import KubeObject
from .nodes import is_ready
from .quantity import MILLI, in_milli
from .requests import Amounts

ONE_POD: Amounts = {"pods": MILLI}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def labels_of(thing: KubeObject) -> dict[str, str]:
    return thing.get("metadata", {}).get("labels") or {}


def allocatable_of(node: KubeObject) -> Amounts:
    return in_milli(node.get("status", {}).get("allocatable"))


def is_open(node: KubeObject) -> bool:
    """Ready, and not cordoned."""
    return is_ready(node) and not node.get("spec", {}).get("unschedulable")


def selects(spec: KubeObject, node: KubeObject) -> bool:
    """By the pod's node selector and required node affinity."""
    labels = labels_of(node)
    if not _has_labels(spec.get("nodeSelector"), labels):
        return False
    terms = required_terms(spec)
    if terms is None:
        return True
    return any(_term_holds(term, labels, node["metadata"]["name"]) for term in terms)


def required_terms(spec: KubeObject) -> list[KubeObject] | None:
    """The terms of the required node affinity, of which one must hold. None if there is none."""
    affinity = spec.get("affinity") or {}
    required = affinity.get("nodeAffinity", {}).get(REQUIRED)
    if not required:
        return None
    return list(required["nodeSelectorTerms"])


def selector_holds(selector: KubeObject, labels: Mapping[str, str]) -> bool:
    """For a LabelSelector. An empty one selects everything."""
    if not _has_labels(selector.get("matchLabels"), labels):
        return False
    return _all_hold(selector.get("matchExpressions") or [], labels)


def holds(requirement: KubeObject, labels: Mapping[str, str]) -> bool:
    """For one item of matchExpressions or matchFields."""
    operator = requirement["operator"]
    value = labels.get(requirement["key"])
    values = requirement.get("values") or []
    if operator == "In":
        return value in values
    if operator == "NotIn":
        return value not in values
    if operator == "Exists":
        return value is not None
    if operator in ("Gt", "Lt"):
        return _comparison_holds(operator, value, values)
    return value is None  # DoesNotExist


def untolerated(spec: KubeObject, node: KubeObject) -> list[KubeObject]:
    """The taints that keep the pod off."""
    taints = []
    for taint in node.get("spec", {}).get("taints") or []:
        if taint["effect"] == "PreferNoSchedule":
            continue
        tolerations = spec.get("tolerations") or []
        if not any(_tolerates(toleration, taint) for toleration in tolerations):
            taints.append(taint)
    return taints


def is_passing(taint: KubeObject) -> bool:
    """Kubernetes sets and lifts these itself, with a node's condition."""
    return bool(taint["key"].startswith("node.kubernetes.io/"))


def room_for(request: Amounts, room: Amounts) -> int:
    """How many such pods fit."""
    needed = {**request, **ONE_POD}
    fitting = min(room.get(resource, 0) // amount for resource, amount in needed.items())
    return max(fitting, 0)


def _has_labels(wanted: Mapping[str, str] | None, labels: Mapping[str, str]) -> bool:
    if not wanted:
        return True
    return all(labels.get(key) == value for key, value in wanted.items())


def _all_hold(requirements: list[KubeObject], labels: Mapping[str, str]) -> bool:
    return all(holds(requirement, labels) for requirement in requirements)


def _comparison_holds(operator: str, value: str | None, values: list[str]) -> bool:
    if value is None or not values:
        return False
    try:
        number = int(value)
        bound = int(values[0])
    except ValueError:
        return False
    if operator == "Gt":
        return number > bound
    return number < bound


def _term_holds(term: KubeObject, labels: Mapping[str, str], node: str) -> bool:
    on_labels = term.get("matchExpressions") or []
    on_fields = term.get("matchFields") or []
    if not on_labels and not on_fields:
        return False  # unlike an empty selector, an empty term selects nothing
    return _all_hold(on_fields, {"metadata.name": node}) and _all_hold(on_labels, labels)


def _tolerates(toleration: KubeObject, taint: KubeObject) -> bool:
    # An empty effect or key stands for any.
    if toleration.get("effect", "") not in ("", taint["effect"]):
        return False
    if toleration.get("key", "") not in ("", taint["key"]):
        return False
    if toleration.get("operator") == "Exists":
        return True
    return bool(toleration.get("value", "") == taint.get("value", ""))
