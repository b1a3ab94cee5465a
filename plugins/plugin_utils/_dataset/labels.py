"""The Node labels that say which version of a dataset a machine has."""

from __future__ import annotations

import os
from dataclasses import replace

from ...module_utils._common.findings import FleetError, Json, as_dicts, errors, failure
from ...module_utils._gpu.labels import legal_value
from ...module_utils._kube.labels import label_nodes
from ...module_utils._scheduling.workload import DATASET_LABEL, DATASET_SCOPE
from .._common.fleet import Fleet

_DIGITS = 32


def label_hosts(
    options: Json,
    fleet: Fleet,
    results: dict[str, Json],
    found: dict[str, Json],
    *,
    check_mode: bool,
) -> None:
    """Brings the labels in line with what each host has, and adds to its result what came of that."""
    api = fleet.optional_cluster(options) if options["label"] else None
    if not api:
        return
    name = legal_value(options["name"] or os.path.basename(os.path.normpath(options["dest"])))
    host_of = {fleet.node_name(host): host for host in results}
    wanted = {node: _labels(name, results[host], found.get(host)) for node, host in host_of.items()}
    try:
        nodes = {node: labels for node, labels in wanted.items() if labels is not None}
        outcome = label_nodes(api, nodes, DATASET_SCOPE + name, adopt=False, check_mode=check_mode)
    except FleetError as error:
        outcome = {"changed_nodes": [], "findings": [error.finding.on(node) for node in nodes]}
    for node in outcome["changed_nodes"]:
        results[host_of[node]]["changed"] = True
    for finding in outcome["findings"]:
        result = results[host_of[finding.host]]
        # A host that is no Node has its data all the same.
        mine = [
            replace(
                finding,
                host=host_of[finding.host],
                severity="warning" if finding.code == "node_not_found" else "error",
            )
        ]
        if not result.get("failed"):
            result.update(
                failure(mine) if errors(mine) else {"findings": result["findings"] + as_dicts(mine)}
            )


def _labels(name: str, result: Json, found: Json | None) -> dict[str, str] | None:
    """None leaves them as they are."""
    if "digest" in result and found:
        digest = result["digest"].partition(":")[2][:_DIGITS]
        # The second shows when a machine has been swapped under its Node's name.
        return {DATASET_LABEL + name: digest, f"machine.{DATASET_LABEL}{name}": found["machine_id"]}
    if found is None:
        return None if result.get("failed") or "msg" in result else {}
    return None if found["held"] and not found["held"]["damaged"] else {}
