"""HyperNodes: one for each rack, under one spine."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from .._common.findings import Finding, FleetError, Json
from .._common.text import count, some
from .._kube.api import Api, all_if_installed
from .._kube.kinds import CLUSTER_RUNTIME, HYPERNODE, POD, POD_GROUP, RUNTIME
from .._kube.nodes import node_not_found
from .._kube.placement import labels_of
from .._kube.reconcile import combined, is_ours, reconcile, remove, require_ours
from .._kube.requests import UNFINISHED
from . import scheduler_config
from .cluster import Cluster
from .domains import domains, nodes_under
from .gang import GROUP_NAME, Gang
from .runtime import gang_of_runtime

_FABRIC = "gpufleet.ops/fabric"


def ensure_topology(api: Api, options: Json, *, check_mode: bool) -> Json:
    cluster, present = Cluster(api, options), options["state"] == "present"
    wanted = (
        {
            each["metadata"]["name"]: each
            for each in hypernodes_of(options["nodes"], options["name"])
        }
        if present
        else {}
    )
    live = {each["metadata"]["name"]: each for each in cluster.hypernodes}
    stale = [
        each for name, each in live.items() if name not in wanted and _is_in(each, options["name"])
    ]
    others = [each for name, each in live.items() if name not in wanted and each not in stale]
    differing = [name for name, each in wanted.items() if _shape(each) != _shape(live.get(name))]
    for name in differing:
        if name in live:
            require_ours(HYPERNODE, live[name], adopt=options["adopt"])
    if differing:
        _require_no_overlap(others, cluster, options["nodes"])
    is_judged = (differing or stale) and not options["force"]
    if is_judged and (broken := list(_broken_gangs(api, cluster, [*others, *wanted.values()]))):
        fix = (
            "Correct gpu_rack, allow them a higher tier, wait for them to end, or set force: true."
        )
        raise FleetError(
            "gang_would_not_fit", f"With these racks, {some(broken, 4)} would no longer fit.", fix
        )
    how = {"adopt": options["adopt"], "check_mode": check_mode}
    applied = [
        reconcile(api, HYPERNODE, each, live.get(name), **how) for name, each in wanted.items()
    ]
    removed = [remove(api, HYPERNODE, each, **how) for each in stale]
    unknown = [name for name in options["nodes"] if present and name not in cluster.allocatable]
    findings: list[Finding] = [
        node_not_found(name, cluster.allocatable).as_warning() for name in unknown
    ]
    findings += scheduler_config.lacking(
        cluster.volcano, {"topology": "warning"} if present else {}, "the topology"
    )
    return {
        **combined([*applied, *removed]),
        "hypernodes": [each["object"] for each in applied],
        "findings": findings,
    }


def hypernodes_of(racks: Json, fabric: str) -> list[Json]:
    """The racks first, as the spine names them."""
    if (
        rackless := [node for node, rack in racks.items() if rack in (None, "")]
        if racks
        else ["any node"]
    ):
        raise FleetError(
            "bad_option",
            f"There is no rack for {some(rackless)}.",
            "Set gpu_rack for every GPU node.",
        )
    members, spelling = defaultdict(list), dict[str, str]()
    for node, rack in sorted(racks.items()):
        name = f"{fabric}-{re.sub('[^a-z0-9]+', '-', str(rack).lower()).strip('-')}"
        if spelling.setdefault(name, str(rack)) != str(rack) or name.endswith("-"):
            message = f"The rack {rack!r} cannot be told from {spelling[name]!r} as the name of a HyperNode."
            raise FleetError(
                "bad_option", message, "Name racks with distinct Latin letters and digits."
            )
        members[name].append(node)
    leaves = [_hypernode(name, fabric, 1, "Node", nodes) for name, nodes in sorted(members.items())]
    return [*leaves, _hypernode(fabric, fabric, 2, "HyperNode", sorted(members))]


def fits(gang: Gang, bound_to: set[str], hypernodes: list[Json], cluster: Cluster) -> bool:
    """On empty nodes. Pods that are running cannot move."""
    return any(
        bound_to <= {node["metadata"]["name"] for node in nodes}
        and gang.places(nodes, cluster.allocatable) >= gang.size
        for nodes in domains(hypernodes, cluster.nodes, gang.hard_tier or 1).values()
    )


def _hypernode(name: str, fabric: str, tier: int, kind: str, members: list[str]) -> Json:
    listed = [{"type": kind, "selector": {"exactMatch": {"name": member}}} for member in members]
    return HYPERNODE.manifest(
        {"name": name, "labels": {_FABRIC: fabric}}, spec={"tier": tier, "members": listed}
    )


def _shape(hypernode: Json | None) -> object:
    return hypernode and (hypernode["spec"]["tier"], hypernode["spec"].get("members"))


def _is_in(hypernode: Json, fabric: str) -> bool:
    return is_ours(hypernode) and labels_of(hypernode).get(_FABRIC) == fabric


def _require_no_overlap(others: list[Json], cluster: Cluster, racks: Json) -> None:
    ours = [node for node in cluster.nodes if node["metadata"]["name"] in racks]
    for other in others:
        if shared := [node["metadata"]["name"] for node in nodes_under(other, [], ours)]:
            message = f"The HyperNode {other['metadata']['name']} already has {some(shared)}."
            raise FleetError(
                "topology_overlaps", message, "Keep that topology and leave ours off, or remove it."
            )


def _broken_gangs(api: Api, cluster: Cluster, after: list[Json]) -> Iterator[str]:
    for title, gang, bound_to in _bound_gangs(api):
        if (
            gang.hard_tier
            and fits(gang, bound_to, cluster.hypernodes, cluster)
            and not fits(gang, bound_to, after, cluster)
        ):
            yield f"{title} ({count(gang.size, 'pod')})"


def _bound_gangs(api: Api) -> Iterator[tuple[str, Gang, set[str]]]:
    for group in api.each(POD_GROUP):
        if (
            group.get("spec", {}).get("networkTopology")
            and group.get("status", {}).get("phase") != "Completed"
        ):
            name, namespace = group["metadata"]["name"], group["metadata"]["namespace"]
            pods = api.each(POD, namespace, fieldSelector=UNFINISHED)
            own = [
                pod
                for pod in pods
                if (pod["metadata"].get("annotations") or {}).get(GROUP_NAME) == name
            ]
            bound_to = {pod["spec"]["nodeName"] for pod in own if pod["spec"].get("nodeName")}
            yield (
                f"the gang {namespace}/{name}",
                Gang.of_pods(name, namespace, own, group),
                bound_to,
            )
    for kind in (CLUSTER_RUNTIME, RUNTIME):
        for runtime in all_if_installed(api, kind):
            yield f"the runtime {runtime['metadata']['name']}", gang_of_runtime(runtime), set()
