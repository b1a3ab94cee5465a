"""Decides what to do to one Node's labels.

The API server records who set each label. So a scope is a field manager, and we keep no books.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from .._common.findings import Finding
from .._common.foreign import KubeObject
from .api import MANAGER

_NAME = r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
_PREFIX = rf"(?=[^/]{{1,253}}/){_DNS_LABEL}(\.{_DNS_LABEL})*/"
_KEY = re.compile(f"({_PREFIX})?{_NAME}")
_VALUE = re.compile(f"({_NAME})?")
_UNKNOWN_MANAGER = "someone else"


@dataclass(frozen=True)
class LabelPlan:
    before: dict[str, str]  # the labels in question, as they are
    after: dict[str, str]
    claimed: dict[str, str]  # what to apply: `after`, less what only others set to the same value
    findings: list[Finding]

    @property
    def changes(self) -> bool:
        return self.before != self.after


@dataclass(frozen=True)
class _Owners:
    """A label can be both ours and theirs, or neither."""

    ours: set[str]
    theirs: dict[str, str]  # each with the name of its field manager

    def is_only_ours(self, key: str) -> bool:
        return key in self.ours and key not in self.theirs


def manager_of(scope: str) -> str:
    return f"{MANAGER}/labels/{scope}"


def plan_labels(
    metadata: KubeObject, labels: Mapping[str, object], scope: str, *, adopt: bool
) -> LabelPlan:
    """Makes `labels` all that the Node has in this scope. A value of None counts as no label.

    A label that cannot be set keeps the value that it has, and gets a finding.
    """
    node = metadata["name"]
    live = metadata.get("labels") or {}
    owners = _owners(metadata, manager_of(scope))
    wanted = _as_text(labels)

    after = {}
    findings = []
    for key, value in wanted.items():
        differs = key in live and live[key] != value
        if not (_KEY.fullmatch(key) and _VALUE.fullmatch(value)):
            findings.append(_illegal(node, key, value))
            if key in live:
                after[key] = live[key]
        elif differs and not owners.is_only_ours(key) and not adopt:
            owner = owners.theirs.get(key, _UNKNOWN_MANAGER)
            findings.append(_not_ours(node, key, live[key], value, owner))
            after[key] = live[key]
        else:
            after[key] = value

    before = {}
    for key, value in live.items():
        if key in wanted or owners.is_only_ours(key):
            before[key] = value

    claimed = {}
    for key, value in after.items():
        if key in owners.ours or live.get(key) != value:
            claimed[key] = value
    return LabelPlan(before, after, claimed, findings)


def label_text(value: object) -> str:
    """A value from YAML, as a label has it."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value)


def _as_text(labels: Mapping[str, object]) -> dict[str, str]:
    texts = {}
    for key, value in labels.items():
        if value is not None:
            texts[str(key)] = label_text(value)
    return texts


def _owners(metadata: KubeObject, our_manager: str) -> _Owners:
    owners = _Owners(ours=set(), theirs={})
    for entry in metadata.get("managedFields") or []:
        manager = entry.get("manager", _UNKNOWN_MANAGER)
        fields = entry.get("fieldsV1", {}).get("f:metadata", {}).get("f:labels", {})
        for field in fields:
            key = field.removeprefix("f:")
            if manager == our_manager:
                owners.ours.add(key)
            else:
                owners.theirs[key] = manager
    return owners


def _illegal(node: str, key: str, value: str) -> Finding:
    message = f"{key}={value!r} for {node} is not a legal Kubernetes label."
    fix = "Use at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end."
    return Finding("label_illegal", message, fix, host=node)


def _not_ours(node: str, key: str, seen: str, wanted: str, owner: str) -> Finding:
    message = f"{node} has {key}={seen}, set by {owner}; it should be {wanted}."
    fix = (
        "Set adopt (gpufleet_adopt) to true to take it over, "
        f"or remove it: `kubectl label node {node} {key}-`."
    )
    return Finding("label_not_ours", message, fix, host=node)
