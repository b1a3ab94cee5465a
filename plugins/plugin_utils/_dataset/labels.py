"""The Node labels that say which version of a dataset a machine has."""

from __future__ import annotations

import os
from dataclasses import replace

from ...module_utils._common.findings import Finding, FleetError
from ...module_utils._dataset.checksums import hex_of
from ...module_utils._gpu.labels import legal_value
from ...module_utils._kube.labels import label_nodes
from ...module_utils._scheduling.workload import DATASET_LABEL, DATASET_SCOPE
from .hosts import Hosts, mark_failed
from .options import DatasetStageOptions
from .results import DatasetStageResult

_DIGEST_DIGITS = 32


def label_hosts(options: DatasetStageOptions, hosts: Hosts, *, check_mode: bool) -> None:
    """Brings the labels in line with what each host has, and adds the outcome to its result."""
    if not options["label"]:
        return
    api = hosts.fleet.optional_cluster(options)
    if not api:
        return
    name = legal_value(options["name"] or os.path.basename(hosts.dest))
    host_of_node = {hosts.fleet.node_name(host): host for host in hosts.results}
    wanted = {}
    for node, host in host_of_node.items():
        labels = _wanted_labels(name, hosts, host)
        if labels is not None:
            wanted[node] = labels

    try:
        outcome = label_nodes(api, wanted, DATASET_SCOPE + name, adopt=False, check_mode=check_mode)
        changed_nodes = outcome["changed_nodes"]
        findings = outcome["findings"]
    except FleetError as error:
        changed_nodes = []
        findings = [error.finding.on(node) for node in wanted]

    for node in changed_nodes:
        hosts.results[host_of_node[node]]["changed"] = True
    for finding in findings:
        assert finding.host  # the Node's name
        host = host_of_node[finding.host]
        _add_finding(hosts.results[host], finding.on(host))


def _wanted_labels(name: str, hosts: Hosts, host: str) -> dict[str, str] | None:
    """None leaves the labels as they are, and an empty mapping removes them."""
    if host in hosts.lacking:
        return {}
    result = hosts.results[host]
    inspection = hosts.inspections.get(host)
    if inspection is None:
        # Only a host that failed or was busy has a message. From any other, it was removed.
        if "msg" in result:
            return None
        return {}
    if "digest" in result:
        return {
            DATASET_LABEL + name: hex_of(result["digest"])[:_DIGEST_DIGITS],
            # This shows when a machine has been swapped under its Node's name.
            f"machine.{DATASET_LABEL}{name}": inspection["machine_id"],
        }
    held = inspection["held"]
    if held and not held["damaged"]:  # it still has its earlier version
        return None
    return {}


def _add_finding(result: DatasetStageResult, finding: Finding) -> None:
    if result.get("failed"):
        return
    if finding.code == "node_not_found":  # a host that is no Node has its data all the same
        result["findings"].append(finding.as_warning().as_dict())
    else:
        mark_failed(result, [replace(finding, severity="error")])
