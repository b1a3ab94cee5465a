"""Looks at the hosts and their Nodes before a check, to see which can be probed."""

from __future__ import annotations

from dataclasses import dataclass, field

from ...module_utils._common.findings import Finding, Json, errors
from ...module_utils._kube.api import Api
from ...module_utils._kube.kinds import NODE
from ...module_utils._kube.nodes import node_not_found
from ...module_utils._kube.requests import gpu_pods
from .._common.fleet import Fleet, findings_of
from .._gpu.host_health import check_health
from . import eligibility
from .outcome import Target
from .records import machine_of


@dataclass
class Survey:
    targets: list[Target] = field(default_factory=list)
    obstacles: dict[str, list[Finding]] = field(default_factory=dict)
    health: dict[str, list[Finding]] = field(default_factory=dict)
    machines: dict[str, str] = field(default_factory=dict)


def survey(hosts: list[str], fleet: Fleet, api: Api | None, options: Json) -> Survey:
    as_pods, found = options["launcher"] == "kubernetes", Survey()
    nodes = {node["metadata"]["name"]: node for node in api.each(NODE)} if api and as_pods else {}
    holders = gpu_pods(api) if api else {}
    for host, checked in check_health(fleet, hosts, max(options["timeout"], 60)).items():
        name, facts = fleet.node_name(host), checked.get("hardware", {})
        found.health[host] = findings_of(host, checked)
        if not facts.get("gpus"):
            found.obstacles[host] = errors(found.health[host])[:1] or [_no_gpus(host)]
            continue
        found.machines[host] = machine_of(facts)
        obstacle = eligibility.obstacle_on_host(host, facts, holders.get(name, []))
        if as_pods and not obstacle:
            obstacle = (
                eligibility.obstacle_in_cluster(host, nodes[name])
                if name in nodes
                else node_not_found(name, nodes)
            )
        if obstacle:
            found.obstacles[host] = [obstacle.on(host)]
            continue
        target = eligibility.target_of(
            host, name, facts, fleet.host_variables(host, "gpu_rack", "gpu_address"), options
        )
        found.targets.append(
            eligibility.as_pod(target, nodes[name], options) if as_pods else target
        )
    return found


def _no_gpus(host: str) -> Finding:
    return Finding("no_gpus", f"{host} has no working GPU.", "See gpu_health_info.", host=host)
