"""Whether there are nodes for a gang: ever, and now."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ..._common.findings import Finding
from ..._common.foreign import KubeObject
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
from ..gang import Gang, Role, gpus_first
from ..metadata import name_of
from ..workload import DATASET_LABEL
from .datasets import dataset_findings


def node_findings(gang: Gang, cluster: Cluster) -> Iterator[Finding]:
    """An error if the gang can never be placed, and a warning if it must wait."""
    obstacles = []
    for role in gang.roles:
        obstacle = _obstacle(role, cluster)
        if obstacle and obstacle not in obstacles:
            obstacles.append(obstacle)
    if obstacles:
        yield from obstacles
        return

    yield from dataset_findings(gang, cluster.nodes)
    shortage = _shortage(gang, cluster)
    if shortage:
        yield shortage


def _shortage(gang: Gang, cluster: Cluster) -> Finding | None:
    """Why the nodes cannot take all of the pods at once."""
    allowed_domains = [cluster.nodes]
    if gang.hard_tier:
        allowed_domains = domains(cluster.hypernodes, cluster.nodes, gang.hard_tier)
    has_pods = f"{gang.name} has {count(gang.size, 'pod')}"

    in_cluster = gang.places(cluster.nodes, cluster.allocatable)
    if in_cluster < gang.size:
        message = (
            f"{has_pods}, and the nodes that it may use could hold {in_cluster} if they were empty."
        )
        return Finding("gang_too_big", message, "Make it smaller, or widen its node selector.")

    in_one_domain = _most_places(gang, allowed_domains, cluster.allocatable)
    if in_one_domain < gang.size:
        message = (
            f"{has_pods}, and no HyperNode up to tier {gang.hard_tier} "
            f"could hold more than {in_one_domain}."
        )
        fix = "Raise highest_tier, or make the topology soft."
        return Finding("gang_exceeds_topology", message, fix)

    now = _most_places(gang, allowed_domains, cluster.free)
    if now < gang.size:
        message = f"{has_pods}, and {_room_now(gang, now, cluster.nodes)}."
        fix = "Wait for other jobs; the audit playbook shows what holds the GPUs."
        return Finding("no_room_now", message, fix, "warning")
    return None


def _most_places(
    gang: Gang, allowed_domains: list[list[KubeObject]], room: Mapping[str, Amounts]
) -> int:
    return max((gang.places(nodes, room) for nodes in allowed_domains), default=0)


def _room_now(gang: Gang, places: int, nodes: list[KubeObject]) -> str:
    text = f"there is room for {places} now"
    if gang.hard_tier:
        text = f"there is room in one HyperNode for {places} now"
    closed = []
    for node in nodes:
        if not is_open(node) and gang.may_use(node):
            closed.append(name_of(node))
    if closed:
        text += f"; {some(closed, 3)} cannot take pods"
    return text


def _obstacle(role: Role, cluster: Cluster) -> Finding | None:
    """Why no node could take even one such pod."""
    selected = [node for node in cluster.nodes if selects(role.spec, node)]
    if not selected:
        return _why_unmatched(role.spec, cluster.nodes)

    large_enough = []
    for node in selected:
        if room_for(role.request, cluster.allocatable[name_of(node)]):
            large_enough.append(node)
    if not large_enough:
        return _why_too_large(role, selected, cluster.allocatable)

    if any(map(role.may_use, large_enough)):
        return None
    taints = untolerated(role.spec, large_enough[0])
    taint = next(taint for taint in taints if not is_passing(taint))
    message = (
        f"Every node that fits has a taint that the pods do not tolerate, such as {taint['key']}."
    )
    return Finding("taint_not_tolerated", message, "Add it to tolerations.")


def _why_unmatched(spec: KubeObject, nodes: list[KubeObject]) -> Finding:
    """Narrows the nodes a label at a time, and names the label that leaves none."""
    requirements = _label_requirements(spec)
    # One that no node meets is the likeliest slip, so it comes first.
    requirements.sort(key=lambda requirement: bool(_meeting(requirement, nodes)))

    no_node = "No node"
    for requirement in requirements:
        remaining = _meeting(requirement, nodes)
        if not remaining:
            return _unmet(requirement, nodes, no_node)
        nodes = remaining
        no_node = "No node that matches the other labels"
    return Finding("no_node_matches", "No node matches the pods' node affinity.", "Correct it.")


def _label_requirements(spec: KubeObject) -> list[KubeObject]:
    """Those that a node must meet. Of several affinity terms any one will do, so none is listed."""
    requirements = []
    for key, value in spec.get("nodeSelector", {}).items():
        requirements.append({"key": key, "operator": "In", "values": [value]})
    terms = required_terms(spec) or []
    if len(terms) == 1:
        requirements += terms[0].get("matchExpressions", [])
    return requirements


def _meeting(requirement: KubeObject, nodes: list[KubeObject]) -> list[KubeObject]:
    return [node for node in nodes if holds(requirement, labels_of(node))]


def _unmet(requirement: KubeObject, nodes: list[KubeObject], no_node: str) -> Finding:
    """`no_node` is how the message starts."""
    key = requirement["key"]
    if key.startswith(DATASET_LABEL):
        message = f"{no_node} has the dataset {key.removeprefix(DATASET_LABEL)}."
        return Finding("dataset_missing", message, "Stage it there, or correct its name.")

    asked = f"a fitting {key}"
    if requirement["operator"] == "In":
        asked = f"{key}={'|'.join(requirement['values'])}"
    values = {labels[key] for labels in map(labels_of, nodes) if key in labels}
    seen = "none has that label"
    if values:
        seen = f"the values there are {some(sorted(values))}"
    fix = "Correct the node selector, or run the label playbook."
    return Finding("no_node_matches", f"{no_node} has {asked}; {seen}.", fix)


def _why_too_large(
    role: Role, nodes: list[KubeObject], allocatable: Mapping[str, Amounts]
) -> Finding:
    slices = _offered_slices(nodes)
    for resource in gpus_first(role.request):
        needed = role.request[resource]
        most = max(allocatable[name_of(node)].get(resource, 0) for node in nodes)
        involves_mig = bool(slices) or not resource.startswith(GPU)
        if not most and is_gpu(resource) and involves_mig:
            offered = some(slices) or "no MIG slices"
            message = f"The pods ask for {resource}, and the selected nodes offer {offered}."
            fix = "Set mig_profile, and the resource follows the nodes' strategy."
            return Finding("mig_strategy", message, fix)
        if needed > most:
            message = (
                f"A pod needs {shown(needed)} {resource}, "
                f"and no selected node has more than {shown(most)}."
            )
            fix = "Ask for less, select other nodes, or check their device plugin."
            return Finding("pod_too_big", message, fix)
    message = "No selected node has all that a pod needs at once."
    return Finding("pod_too_big", message, "Ask for less.")


def _offered_slices(nodes: list[KubeObject]) -> list[str]:
    slices = set()
    for node in nodes:
        for profile, resource in mig.offers(node).items():
            slices.add(f"{profile} as {resource}")
    return sorted(slices)
