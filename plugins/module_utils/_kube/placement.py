"""Where the scheduler would allow a pod."""

from __future__ import annotations

from collections.abc import Mapping

from .._common.findings import Json
from .nodes import is_ready
from .quantity import in_milli
from .requests import Amounts

ONE_POD = {"pods": 1000}


def labels_of(thing: Json) -> dict[str, str]:
    return thing.get("metadata", {}).get("labels") or {}


def allocatable_of(node: Json) -> Amounts:
    return in_milli(node.get("status", {}).get("allocatable"))


def is_open(node: Json) -> bool:
    return is_ready(node) and not node.get("spec", {}).get("unschedulable")


def selects(spec: Json, node: Json) -> bool:
    """By the pod's node selector and required node affinity."""
    labels = labels_of(node)
    if any(labels.get(key) != value for key, value in (spec.get("nodeSelector") or {}).items()):
        return False
    terms = required_terms(spec)
    return terms is None or any(
        _term_holds(term, labels, node["metadata"]["name"]) for term in terms
    )


def required_terms(spec: Json) -> list[Json] | None:
    required = (
        (spec.get("affinity") or {})
        .get("nodeAffinity", {})
        .get("requiredDuringSchedulingIgnoredDuringExecution")
    )
    return list(required["nodeSelectorTerms"]) if required else None


def selector_holds(selector: Json, labels: Mapping[str, str]) -> bool:
    """A LabelSelector."""
    exact = all(
        labels.get(key) == value for key, value in (selector.get("matchLabels") or {}).items()
    )
    return exact and all(holds(each, labels) for each in selector.get("matchExpressions") or [])


def holds(requirement: Json, labels: Mapping[str, str]) -> bool:
    operator, value, values = (
        requirement["operator"],
        labels.get(requirement["key"]),
        requirement.get("values") or [],
    )
    if operator in ("Gt", "Lt"):
        try:
            return (
                int(value or "") > int(values[0])
                if operator == "Gt"
                else int(value or "") < int(values[0])
            )
        except (ValueError, IndexError):
            return False
    truth = {"In": value in values, "NotIn": value not in values, "Exists": value is not None}
    return bool(truth.get(operator, value is None))


def untolerated(spec: Json, node: Json) -> list[Json]:
    """The taints that keep the pod off."""
    taints = [
        each
        for each in node.get("spec", {}).get("taints") or []
        if each["effect"] != "PreferNoSchedule"
    ]
    return [
        taint
        for taint in taints
        if not any(_tolerates(each, taint) for each in spec.get("tolerations") or [])
    ]


def is_passing(taint: Json) -> bool:
    """Kubernetes sets and lifts these itself, with a node's condition."""
    return bool(taint["key"].startswith("node.kubernetes.io/"))


def room_for(request: Amounts, room: Amounts) -> int:
    """How many such pods fit."""
    return max(
        min(room.get(name, 0) // number for name, number in {**request, **ONE_POD}.items()), 0
    )


def _term_holds(term: Json, labels: Mapping[str, str], name: str) -> bool:
    on_labels, on_fields = term.get("matchExpressions") or [], term.get("matchFields") or []
    by_name = all(holds(each, {"metadata.name": name}) for each in on_fields)
    return (
        bool(on_labels or on_fields) and by_name and all(holds(each, labels) for each in on_labels)
    )


def _tolerates(toleration: Json, taint: Json) -> bool:
    return (
        toleration.get("effect", "") in ("", taint["effect"])
        and toleration.get("key", "") in ("", taint["key"])
        and (
            toleration.get("operator") == "Exists"
            or toleration.get("value", "") == taint.get("value", "")
        )
    )
