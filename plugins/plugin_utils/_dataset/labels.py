"""The Node labels that say which version of a dataset a machine has."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace

from ...module_utils._common.findings import Finding, FleetError
from ...module_utils._common.foreign import KubeObject
from ...module_utils._dataset.checksums import hex_of
from ...module_utils._gpu.labels import legal_value
from ...module_utils._kube.api import Api
from ...module_utils._kube.labels import label_nodes, metadata_by_name
from ...module_utils._scheduling.workload import DATASET_LABEL, DATASET_SCOPE
from .._common.fleet import Fleet
from .hosts import Hosts, mark_failed
from .options import DatasetStageOptions
from .results import DatasetStageResult

_DIGEST_DIGITS = 32


@dataclass
class _Cluster:
    api: Api | None
    nodes: dict[str, KubeObject] | None = None  # their metadata, once they are listed


class Labeller:
    """It lists a cluster's Nodes once for all datasets, and again only after a change."""

    def __init__(self, fleet: Fleet, *, check_mode: bool) -> None:
        self._fleet = fleet
        self._check_mode = check_mode
        self._clusters: dict[tuple[str | None, str | None], _Cluster] = {}

    def forget_nodes(self) -> None:
        for cluster in self._clusters.values():
            cluster.nodes = None

    def label(self, options: DatasetStageOptions, hosts: Hosts) -> None:
        """Makes the labels say what each host has, and adds the outcome to its result."""
        if not options["label"]:
            return
        cluster = self._cluster_of(options)
        if not cluster.api:
            return
        name = legal_value(options["name"] or os.path.basename(hosts.dest))
        host_of_node = {self._fleet.node_name(host): host for host in hosts.results}
        wanted = {}
        for node, host in host_of_node.items():
            labels = _wanted_labels(name, hosts, host)
            if labels is not None:
                wanted[node] = labels

        has_changed = any(result["changed"] for result in hosts.results.values())
        try:
            if cluster.nodes is None or (has_changed and not self._check_mode):
                cluster.nodes = metadata_by_name(cluster.api)  # a transfer may have taken hours
            outcome = label_nodes(
                cluster.api,
                wanted,
                DATASET_SCOPE + name,
                adopt=False,
                check_mode=self._check_mode,
                live=cluster.nodes,
            )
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

    def _cluster_of(self, options: DatasetStageOptions) -> _Cluster:
        key = (options["kubeconfig"], options["context"])
        if key not in self._clusters:
            self._clusters[key] = _Cluster(self._fleet.optional_cluster(options))
        return self._clusters[key]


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
