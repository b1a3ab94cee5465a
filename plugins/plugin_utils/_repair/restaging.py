"""Gives repaired hosts what the roles datasets and gpu_node give, and touches no other host."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import cast

from ...module_utils._common.findings import Finding, FleetError, from_dicts
from ...module_utils._common.foreign import AnsibleData
from ...module_utils._gpu.health.protocol import HealthResult
from ...module_utils._gpu.labels import inventory_labels, labels_if_fully_read
from ...module_utils._gpu.mig.rollout import MigOptions, Rollout
from ...module_utils._gpu.smi_output import gpu_processes
from ...module_utils._kube.api import Api
from ...module_utils._kube.labels import label_nodes
from .._common.fleet import Fleet
from .._dataset.options import DatasetStageOptions
from .._dataset.stager import Display
from .._dataset.staging import Staging
from .._nccl.survey import nodes_for_pods

Findings = dict[str, list[Finding]]  # by host


def restage_datasets(
    fleet: Fleet, hosts: list[str], cluster: AnsibleData, display: Display
) -> Findings:
    findings: Findings = defaultdict(list)
    for options, sharing in _transfers(fleet, hosts):
        try:
            valid = fleet.validated("dataset_stage", {**cluster, **options})
            staging = Staging(
                cast(DatasetStageOptions, valid),
                fleet.with_hosts(sharing),
                display,
                check_mode=False,
            )
            for host, result in staging.run().items():
                findings[host] += from_dicts(result["findings"])
        except FleetError as error:
            for host in sharing:
                findings[host].append(error.finding)
    return findings


def _transfers(fleet: Fleet, hosts: list[str]) -> list[tuple[AnsibleData, list[str]]]:
    """The options of each dataset, with the hosts that declare it alike."""
    transfers: dict[str, tuple[AnsibleData, list[str]]] = {}
    for host in hosts:
        given = fleet.host_variables(host, "datasets_list", "gpufleet_datasets", "gpufleet_staging")
        declared = given["datasets_list"]
        if declared is None:
            declared = given["gpufleet_datasets"] or []
        for dataset in declared:
            options = {**(given["gpufleet_staging"] or {}), **dataset}
            _options, sharing = transfers.setdefault(repr(options), (options, []))
            if host not in sharing:
                sharing.append(host)
    return list(transfers.values())


def apply_mig_layouts(fleet: Fleet, api: Api, health: Mapping[str, HealthResult]) -> Findings:
    """For the hosts in `health` that have a gpu_mig_config."""
    layouts = {}
    busy = {}
    for host, result in health.items():
        layout = fleet.host_variables(host, "gpu_mig_config")["gpu_mig_config"]
        if layout:
            layouts[fleet.node_name(host)] = layout
            busy[fleet.node_name(host)] = gpu_processes(result["hardware"])
    findings = []
    for node, layout in layouts.items():  # one by one, as a rollout stops at its first failure
        given = {"adopt": _adopts(fleet), **fleet.settings("gpufleet_mig")}
        given.update(nodes={node: layout}, busy={node: busy[node]})
        options = cast(MigOptions, fleet.validated("mig_config", given))
        result_of_node = Rollout(api, options).run(check_mode=False)
        findings += [finding.on(node) for finding in result_of_node["findings"]]
    return _by_host(fleet, list(health), findings)


def label_hardware(fleet: Fleet, api: Api, health: Mapping[str, HealthResult]) -> Findings:
    """A host whose GPUs could not all be read keeps the labels that it has."""
    labels = {}
    for host, result in health.items():
        of_hardware = labels_if_fully_read(result["hardware"])
        if of_hardware is None:
            continue
        given = fleet.host_variables(host, "gpu_role", "gpu_pool", "gpu_rack")
        of_inventory = inventory_labels(
            role=given["gpu_role"], pool=given["gpu_pool"], rack=given["gpu_rack"]
        )
        labels[host] = {**of_hardware, **of_inventory}
    return _label(fleet, api, labels, "gpu")


def label_health(fleet: Fleet, api: Api, health: Mapping[str, HealthResult]) -> Findings:
    labels = {host: {"gpu.health": result["health"]} for host, result in health.items()}
    return _label(fleet, api, labels, "gpu-health")


def _label(
    fleet: Fleet, api: Api, labels: Mapping[str, Mapping[str, object]], scope: str
) -> Findings:
    by_node = {fleet.node_name(host): of_host for host, of_host in labels.items()}
    live = {name: node["metadata"] for name, node in nodes_for_pods(api, by_node).items()}
    result = label_nodes(api, by_node, scope, adopt=_adopts(fleet), check_mode=False, live=live)
    return _by_host(fleet, list(labels), result["findings"])


def _adopts(fleet: Fleet) -> bool:
    given = fleet.host_variables(fleet.me, "gpufleet_adopt")["gpufleet_adopt"] or False
    options: AnsibleData = {"nodes": {}, "scope": "gpu", "adopt": given}
    return bool(fleet.validated("node_labels", options)["adopt"])  # from -e it comes as text


def _by_host(fleet: Fleet, hosts: list[str], about_nodes: list[Finding]) -> Findings:
    findings = {}
    for host in hosts:
        node = fleet.node_name(host)
        findings[host] = [finding for finding in about_nodes if finding.host == node]
    return findings
