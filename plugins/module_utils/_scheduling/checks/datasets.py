"""Whether the nodes that a gang may use have the same, current copies of its datasets."""

from __future__ import annotations

from collections.abc import Iterator

from ..._common.findings import Finding
from ..._common.foreign import KubeObject
from ..._common.text import some
from ..._kube.placement import labels_of, required_terms
from ..gang import Gang
from ..metadata import name_of
from ..workload import DATASET_LABEL

_FIX = "Run the stage playbook on all of them."


def dataset_findings(gang: Gang, nodes: list[KubeObject]) -> Iterator[Finding]:
    """Only warnings, as the pods may never land on the nodes in doubt."""
    usable = list(filter(gang.may_use, nodes))
    for label in _dataset_labels(gang):
        dataset = label.removeprefix(DATASET_LABEL)
        versions = {labels[label] for labels in map(labels_of, usable) if label in labels}
        if len(versions) > 1:
            message = f"The nodes have different versions of {dataset}."
            yield Finding("datasets_differ", message, _FIX, "warning")

        swapped = [name_of(node) for node in usable if _is_swapped(node, label)]
        if swapped:
            message = f"The machine behind {some(swapped)} has changed since {dataset} was staged."
            yield Finding("dataset_stale", message, _FIX, "warning")


def _dataset_labels(gang: Gang) -> list[str]:
    labels = set()
    for role in gang.roles:
        for term in required_terms(role.spec) or []:
            for requirement in term.get("matchExpressions", []):
                if requirement["key"].startswith(DATASET_LABEL):
                    labels.add(requirement["key"])
    return sorted(labels)


def _is_swapped(node: KubeObject, dataset_label: str) -> bool:
    staged_on = labels_of(node).get(f"machine.{dataset_label}")
    machine = node.get("status", {}).get("nodeInfo", {}).get("machineID")
    if not staged_on or not machine:
        return False
    return bool(staged_on != machine)
