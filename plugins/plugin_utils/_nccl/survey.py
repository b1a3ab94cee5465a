"""Looks at the hosts and their Nodes before a check, to see which can be probed."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

from ...module_utils._common.findings import Finding, errors
from ...module_utils._common.foreign import KubeObject
from ...module_utils._gpu.hardware import HardwareFacts
from ...module_utils._kube import dra
from ...module_utils._kube.api import Api, in_parallel
from ...module_utils._kube.busy import FEW_NODES, GpuHolders
from ...module_utils._kube.kinds import NODE
from .._common.fleet import Fleet, findings_of
from .._gpu.host_health import check_health
from . import eligibility
from .options import NcclOptions
from .outcome import Target
from .records import machine_of

_LEAST_HEALTH_SECONDS = 60  # a short timeout for the probe must not cut the health check short


@dataclass
class Survey:
    """Each host is among the targets or has an obstacle, never both."""

    targets: list[Target] = field(default_factory=list)
    obstacles: dict[str, Finding] = field(default_factory=dict)  # by host, why it is not probed
    health: dict[str, list[Finding]] = field(default_factory=dict)  # by host
    facts: dict[str, HardwareFacts] = field(default_factory=dict)  # by host, if it showed its GPUs
    machines: dict[str, str] = field(default_factory=dict)  # by host, if it showed its GPUs
    doubts: dict[str, Finding] = field(default_factory=dict)  # by target, why it may yet be busy


def survey(hosts: list[str], fleet: Fleet, api: Api | None, options: NcclOptions) -> Survey:
    uses_pods = options["launcher"] == "kubernetes"
    nodes: dict[str, KubeObject] = {}
    by_dra: set[str] = set()
    holders = None
    if api:
        names = [fleet.node_name(host) for host in hosts]
        if uses_pods:
            nodes = nodes_for_pods(api, names)
            by_dra = dra.nodes_with_gpus(api)
        holders = GpuHolders(api, names)

    found = Survey()
    timeout = max(options["timeout"], _LEAST_HEALTH_SECONDS)
    for host, result in check_health(fleet, hosts, timeout).items():
        found.health[host] = findings_of(host, result)
        facts: HardwareFacts | None = result.get("hardware")
        if not facts or not facts["gpus"]:
            found.obstacles[host] = why_no_gpus(host, found.health[host])
            continue
        found.facts[host] = facts
        found.machines[host] = machine_of(facts)

        node_name = fleet.node_name(host)
        held_by = holders.on(node_name) if holders else []
        obstacle = eligibility.obstacle_on_host(host, facts, held_by)
        if obstacle is None and uses_pods:
            obstacle = eligibility.obstacle_in_cluster(node_name, nodes, by_dra, options)
        if obstacle:
            found.obstacles[host] = obstacle.on(host)
            continue

        doubt = holders.doubt_about(node_name) if holders else None
        if doubt:
            found.doubts[host] = doubt.on(host)
        variables = fleet.host_variables(host, "gpu_rack", "gpu_address")
        target = eligibility.target_of(host, node_name, facts, variables, options)
        if uses_pods:
            target = eligibility.as_pod(target, nodes[node_name], options)
        found.targets.append(target)
    return found


def nodes_by_name(api: Api) -> dict[str, KubeObject]:
    return {node["metadata"]["name"]: node for node in api.each(NODE)}


def nodes_named(api: Api, names: Collection[str]) -> dict[str, KubeObject]:
    """Those that exist, and perhaps others. Work in batches must not list the fleet for each."""
    if len(names) > FEW_NODES:
        return nodes_by_name(api)
    found = in_parallel(lambda name: api.get(NODE, name), names)
    return {node["metadata"]["name"]: node for node in found if node}


def nodes_for_pods(api: Api, names: Collection[str]) -> dict[str, KubeObject]:
    """All Nodes if one of these is missing, as its finding suggests a similar name."""
    nodes = nodes_named(api, names)
    if all(name in nodes for name in names):
        return nodes
    return nodes_by_name(api)


def why_no_gpus(host: str, health: list[Finding]) -> Finding:
    faults = errors(health)
    if faults:
        return faults[0]
    return Finding("no_gpus", f"{host} has no working GPU.", "See gpu_health_info.", host=host)
