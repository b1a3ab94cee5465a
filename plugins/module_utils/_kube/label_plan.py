"""Decides what to do to one Node's labels.

The API server records who set each label, so a scope is a field manager and needs no bookkeeping of ours.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from .._common.findings import Finding, Json
from .api import MANAGER

_NAME = r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
_KEY = re.compile(rf"((?=[^/]{{1,253}}/){_DNS_LABEL}(\.{_DNS_LABEL})*/)?{_NAME}")
_VALUE = re.compile(f"({_NAME})?")


@dataclass(frozen=True)
class LabelPlan:
    before: dict[str, str]  # the labels in question, as they are
    after: dict[str, str]
    claimed: dict[
        str, str
    ]  # what to apply: `after`, less the labels that others set to the same value
    findings: list[Finding]

    @property
    def changes(self) -> bool:
        return self.before != self.after


def manager_of(scope: str) -> str:
    return f"{MANAGER}/labels/{scope}"


def plan_labels(metadata: Json, labels: Json, scope: str, *, adopt: bool) -> LabelPlan:
    node, live = metadata["name"], metadata.get("labels") or {}
    ours, theirs = _owners(metadata, manager_of(scope))
    wanted = {str(key): label_text(value) for key, value in labels.items() if value is not None}
    before = {
        key: value
        for key, value in live.items()
        if key in wanted or (key in ours and key not in theirs)
    }
    after, claimed, findings = {}, {}, []
    for key, value in wanted.items():
        foreign = key in live and (key in theirs or key not in ours)
        if not (_KEY.fullmatch(key) and _VALUE.fullmatch(value)):
            findings.append(_illegal(node, key, value))
        elif foreign and live[key] != value and not adopt:
            findings.append(_not_ours(node, key, live[key], value, theirs.get(key, "someone else")))
        else:
            after[key] = value
            if live.get(key) != value or key in ours:
                claimed[key] = value
            continue
        # A label that cannot be set keeps the value that it has.
        if key in live:
            after[key] = live[key]
            if key in ours:
                claimed[key] = live[key]
    return LabelPlan(before, after, claimed, findings)


def _owners(metadata: Json, manager: str) -> tuple[set[str], dict[str, str]]:
    ours: set[str] = set()
    theirs: dict[str, str] = {}
    for entry in metadata.get("managedFields") or []:
        keys = [
            field[2:]
            for field in entry.get("fieldsV1", {}).get("f:metadata", {}).get("f:labels", {})
        ]
        if entry.get("manager") == manager:
            ours.update(keys)
        else:
            theirs.update(dict.fromkeys(keys, entry.get("manager", "someone else")))
    return ours, theirs


def label_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _illegal(node: str, key: str, value: str) -> Finding:
    fix = "Use at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end."
    return Finding(
        "label_illegal",
        f"{key}={value!r} for {node} is not a legal Kubernetes label.",
        fix,
        host=node,
    )


def _not_ours(node: str, key: str, seen: str, wanted: str, owner: str) -> Finding:
    message = f"{node} has {key}={seen}, set by {owner}; it should be {wanted}."
    fix = f"Set adopt (gpufleet_adopt) to true to take it over, or remove it: `kubectl label node {node} {key}-`."
    return Finding("label_not_ours", message, fix, host=node)
