"""Whether there are nodes for a gang: ever, and now."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ..._common.findings import Finding, Json
from ..._common.text import count, some
from ..._kube.placement import (
    holds,
    is_open,
    is_passing,
    labels_of,
    required_terms,
    room_for,
    selects,
    untolerated,
)
from ..._kube.pods import GPU
from ..._kube.quantity import shown
from ..._kube.requests import Amounts, is_gpu
from .. import mig
from ..cluster import Cluster
from ..domains import domains
from ..gang import Gang, Role
from ..workload import DATASET_LABEL


def node_findings(gang: Gang, cluster: Cluster) -> Iterator[Finding]:
    if obstacles := [finding for role in gang.roles if (finding := _obstacle(role, cluster))]:
        yield from dict.fromkeys(obstacles)
        return
    yield from _dataset_doubts(gang, cluster.nodes)
    areas = (
        domains(cluster.hypernodes, cluster.nodes, gang.hard_tier)
        if gang.hard_tier
        else {"": cluster.nodes}
    )
    pods = f"{gang.name} has {count(gang.size, 'pod')}"
    if (ever := gang.places(cluster.nodes, cluster.allocatable)) < gang.size:
        message = f"{pods}, and the nodes that it may use could hold {ever} if they were empty."
        yield Finding("gang_too_big", message, "Make it smaller, or widen its node selector.")
    elif (ever := _most(gang, areas, cluster.allocatable)) < gang.size:
        message = (
            f"{pods}, and no HyperNode up to tier {gang.hard_tier} could hold more than {ever}."
        )
        yield Finding(
            "gang_exceeds_topology", message, "Raise highest_tier, or make the topology soft."
        )
    elif (now := _most(gang, areas, cluster.free)) < gang.size:
        away = [
            n["metadata"]["name"]
            for n in cluster.nodes
            if not is_open(n) and any(r.may_use(n) for r in gang.roles)
        ]
        within = " in one HyperNode" if gang.hard_tier else ""
        absent = f"; {some(away, 3)} cannot take pods" if away else ""
        message = f"{pods}, and there is room{within} for {now} now{absent}."
        fix = "Wait for other jobs; the audit playbook shows what holds the GPUs."
        yield Finding("no_room_now", message, fix, "warning")


def _most(gang: Gang, areas: dict[str, list[Json]], room: Mapping[str, Amounts]) -> int:
    return max((gang.places(nodes, room) for nodes in areas.values()), default=0)


def _obstacle(role: Role, cluster: Cluster) -> Finding | None:
    """Why no node could take even one such pod."""
    selected = [node for node in cluster.nodes if selects(role.spec, node)]
    if not selected:
        return _unmatched(role.spec, cluster.nodes)
    offering = [
        node
        for node in selected
        if room_for(role.request, cluster.allocatable[node["metadata"]["name"]])
    ]
    if not offering:
        return _too_large(role, selected, cluster.allocatable)
    if not any(map(role.may_use, offering)):
        taint = next(each for each in untolerated(role.spec, offering[0]) if not is_passing(each))
        message = f"Every node that fits has a taint that the pods do not tolerate, such as {taint['key']}."
        return Finding("taint_not_tolerated", message, "Add it to tolerations.")
    return None


def _unmatched(spec: Json, nodes: list[Json]) -> Finding:
    """Narrows the nodes a label at a time, and names the one that leaves none."""
    wanted = [
        {"key": key, "operator": "In", "values": [value]}
        for key, value in spec.get("nodeSelector", {}).items()
    ]
    terms = required_terms(spec) or []
    wanted += terms[0].get("matchExpressions", []) if len(terms) == 1 else []
    wanted.sort(
        key=lambda each: any(holds(each, labels_of(node)) for node in nodes)
    )  # first, one that no node has
    among = ""
    for requirement in wanted:
        key, left = (
            requirement["key"],
            [node for node in nodes if holds(requirement, labels_of(node))],
        )
        if not left and key.startswith(DATASET_LABEL):
            message = f"No node{among} has the dataset {key[len(DATASET_LABEL) :]}."
            return Finding("dataset_missing", message, "Stage it there, or correct its name.")
        if not left:
            values = sorted({labels_of(node)[key] for node in nodes if key in labels_of(node)})
            asked = (
                f"{key}={'|'.join(requirement['values'])}"
                if requirement["operator"] == "In"
                else f"a fitting {key}"
            )
            seen = f"the values there are {some(values)}" if values else "none has that label"
            fix = "Correct the node selector, or run the label playbook."
            return Finding("no_node_matches", f"No node{among} has {asked}; {seen}.", fix)
        nodes, among = left, " that matches the other labels"
    return Finding("no_node_matches", "No node matches the pods' node affinity.", "Correct it.")


def _too_large(role: Role, nodes: list[Json], allocatable: Mapping[str, Amounts]) -> Finding:
    rooms = [allocatable[node["metadata"]["name"]] for node in nodes]
    for resource in sorted(role.request, key=lambda each: not is_gpu(each)):
        needed, most = role.request[resource], max(room.get(resource, 0) for room in rooms)
        slices = sorted(
            {f"{profile} as {name}" for node in nodes for profile, name in mig.offers(node).items()}
        )
        if not most and is_gpu(resource) and (slices or not resource.startswith(GPU)):
            message = f"The pods ask for {resource}, and the selected nodes offer {some(slices) or 'no MIG slices'}."
            return Finding(
                "mig_strategy",
                message,
                "Set mig_profile, and the resource follows the nodes' strategy.",
            )
        if needed > most:
            message = f"A pod needs {shown(needed)} {resource}, and no selected node has more than {shown(most)}."
            return Finding(
                "pod_too_big",
                message,
                "Ask for less, select other nodes, or check their device plugin.",
            )
    return Finding(
        "pod_too_big", "No selected node has all that a pod needs at once.", "Ask for less."
    )


def _dataset_doubts(gang: Gang, nodes: list[Json]) -> Iterator[Finding]:
    usable = [node for node in nodes if any(role.may_use(node) for role in gang.roles)]
    terms = [term for role in gang.roles for term in required_terms(role.spec) or []]
    keys = {each["key"] for term in terms for each in term.get("matchExpressions", [])}
    for key in sorted(key for key in keys if key.startswith(DATASET_LABEL)):
        name, fix = key[len(DATASET_LABEL) :], "Run the stage playbook on all of them."
        if len({labels_of(node).get(key) for node in usable} - {None}) > 1:
            yield Finding(
                "datasets_differ", f"The nodes have different versions of {name}.", fix, "warning"
            )
        if swapped := [node["metadata"]["name"] for node in usable if _is_swapped(node, key)]:
            message = f"The machine behind {some(swapped)} has changed since {name} was staged."
            yield Finding("dataset_stale", message, fix, "warning")


def _is_swapped(node: Json, key: str) -> bool:
    then, now = (
        labels_of(node).get(f"machine.{key}"),
        node.get("status", {}).get("nodeInfo", {}).get("machineID"),
    )
    return bool(then and now and then != now)
