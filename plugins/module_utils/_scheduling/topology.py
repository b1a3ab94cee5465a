"""HyperNodes: one for each rack, under one spine."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from .._common.findings import Finding, FleetError
from .._common.foreign import KubeObject
from .._common.text import count, some
from .._kube.api import Api, all_if_installed, in_parallel
from .._kube.kinds import CLUSTER_RUNTIME, HYPERNODE, POD, RUNTIME
from .._kube.nodes import nodes_not_found
from .._kube.placement import labels_of
from .._kube.reconcile import (
    Change,
    Changes,
    Reconciled,
    combined,
    is_ours,
    reconcile,
    remove,
    require_ours,
)
from .._kube.requests import UNFINISHED
from .cluster import Cluster
from .domains import domains, own_nodes
from .gang import GROUP_NAME, Gang
from .jobs.pod_groups import unfinished_groups
from .metadata import annotations_of, by_name, name_of, names_of
from .options import Racks, TopologyOptions
from .runtime import gang_of_runtime
from .scheduler_features import lacking

_FABRIC = "gpufleet.ops/fabric"
_RACK_TIER = 1
_SPINE_TIER = 2


class TopologyResult(Changes):
    hypernodes: list[KubeObject]  # the spine last
    findings: list[Finding]


class _KnownGang(NamedTuple):
    """A gang in the cluster, or one that a runtime would start."""

    title: str
    gang: Gang
    on_nodes: set[str]  # where its pods already are


def ensure_topology(api: Api, options: TopologyOptions, *, check_mode: bool) -> TopologyResult:
    """Makes the fabric's HyperNodes match the racks. It refuses before it changes any."""
    fabric = options["name"]
    adopt = options["adopt"]
    wanted: dict[str, KubeObject] = {}
    if options["state"] == "present":
        wanted = by_name(hypernodes_of(options["nodes"], fabric))
    cluster = Cluster(api, options)
    live = by_name(cluster.hypernodes)

    stale = []
    others = []  # those of other fabrics and other people
    for name, hypernode in live.items():
        if name in wanted:
            continue
        if is_ours(hypernode) and labels_of(hypernode).get(_FABRIC) == fabric:
            stale.append(hypernode)
        else:
            others.append(hypernode)

    differing = [name for name in wanted if _differs(wanted[name], live.get(name))]
    for name in differing:
        if name in live:
            require_ours(HYPERNODE, live[name], adopt=adopt)
    if differing:
        _require_no_overlap(others, cluster, options["nodes"])
    if (differing or stale) and not options["force"]:
        _require_gangs_to_fit(api, cluster, [*others, *wanted.values()])

    def apply(manifest: KubeObject) -> Reconciled:
        now = live.get(name_of(manifest))
        return reconcile(api, HYPERNODE, manifest, now, adopt=adopt, check_mode=check_mode)

    applied = []
    if wanted:
        *racks, spine = wanted.values()
        applied = [*in_parallel(apply, racks), apply(spine)]
    hypernodes = [each["object"] for each in applied]
    changes: list[Change] = list(applied)
    for hypernode in stale:
        changes.append(remove(api, HYPERNODE, hypernode, adopt=adopt, check_mode=check_mode))
    return {**combined(changes), "hypernodes": hypernodes, "findings": _warnings(options, cluster)}


def hypernodes_of(racks: Racks, fabric: str) -> list[KubeObject]:
    """The manifests: the racks first, as the spine names them."""
    _require_racks(racks)
    nodes_by_hypernode = defaultdict(list)
    spellings: dict[str, str] = {}  # the first rack that got each name
    for node, rack in sorted(racks.items()):
        in_name = re.sub("[^a-z0-9]+", "-", str(rack).lower()).strip("-")
        name = f"{fabric}-{in_name}"
        first_spelling = spellings.setdefault(name, str(rack))
        if not in_name or first_spelling != str(rack):
            message = (
                f"The rack {rack!r} cannot be told from {first_spelling!r} "
                "as the name of a HyperNode."
            )
            fix = "Name racks with distinct Latin letters and digits."
            raise FleetError("bad_option", message, fix)
        nodes_by_hypernode[name].append(node)

    rack_names = sorted(nodes_by_hypernode)
    hypernodes = []
    for name in rack_names:
        hypernodes.append(_hypernode(name, fabric, _RACK_TIER, "Node", nodes_by_hypernode[name]))
    hypernodes.append(_hypernode(fabric, fabric, _SPINE_TIER, "HyperNode", rack_names))
    return hypernodes


def _require_racks(racks: Racks) -> None:
    fix = "Set gpu_rack for every GPU node."
    if not racks:
        raise FleetError("bad_option", "There is no rack for any node.", fix)
    rackless = [node for node, rack in racks.items() if rack in (None, "")]
    if rackless:
        raise FleetError("bad_option", f"There is no rack for {some(rackless)}.", fix)


def _hypernode(
    name: str, fabric: str, tier: int, member_kind: str, member_names: list[str]
) -> KubeObject:
    members = []
    for member in member_names:
        members.append({"type": member_kind, "selector": {"exactMatch": {"name": member}}})
    metadata = {"name": name, "labels": {_FABRIC: fabric}}
    return HYPERNODE.manifest(metadata, spec={"tier": tier, "members": members})


def _differs(wanted: KubeObject, live: KubeObject | None) -> bool:
    """In what decides where a gang may lie."""
    if live is None:
        return True
    return any(wanted["spec"][field] != live["spec"].get(field) for field in ("tier", "members"))


def _warnings(options: TopologyOptions, cluster: Cluster) -> list[Finding]:
    if options["state"] == "absent":
        return []
    missing = nodes_not_found(options["nodes"], cluster.allocatable)
    findings = [finding.as_warning() for finding in missing]
    return findings + lacking(cluster.volcano, {"topology": "warning"}, "the topology")


def _require_no_overlap(
    others: list[KubeObject], cluster: Cluster, node_names: Collection[str]
) -> None:
    our_nodes = by_name(node for node in cluster.nodes if name_of(node) in node_names)
    for other in others:
        shared = names_of(own_nodes(other, our_nodes))
        if shared:
            message = f"The HyperNode {name_of(other)} already has {some(shared)}."
            fix = "Keep that topology and leave ours off, or remove it."
            raise FleetError("topology_overlaps", message, fix)


def _require_gangs_to_fit(api: Api, cluster: Cluster, hypernodes_after: list[KubeObject]) -> None:
    """Only those that fit today count."""
    broken = []
    for known in _known_gangs(api):
        fits_today = _fits(known, cluster.hypernodes, cluster)
        if fits_today and not _fits(known, hypernodes_after, cluster):
            broken.append(f"{known.title} ({count(known.gang.size, 'pod')})")
    if broken:
        message = f"With these racks, {some(broken, 4)} would no longer fit."
        fix = (
            "Correct gpu_rack, allow them a higher tier, wait for them to end, or set force: true."
        )
        raise FleetError("gang_would_not_fit", message, fix)


def _fits(known: _KnownGang, hypernodes: list[KubeObject], cluster: Cluster) -> bool:
    """Whether the topology allows it, on empty nodes. Pods that are running cannot move."""
    gang = known.gang
    if not gang.hard_tier:
        return True
    for nodes in domains(hypernodes, cluster.nodes, gang.hard_tier):
        has_its_pods = known.on_nodes.issubset(names_of(nodes))
        if has_its_pods and gang.places(nodes, cluster.allocatable) >= gang.size:
            return True
    return False


def _known_gangs(api: Api) -> Iterator[_KnownGang]:
    for group in unfinished_groups(api):
        if group.live.get("spec", {}).get("networkTopology") and not group.is_over:
            yield _gang_of_group(api, group.live)
    for kind in (CLUSTER_RUNTIME, RUNTIME):
        for runtime in all_if_installed(api, kind):
            yield _KnownGang(f"the runtime {name_of(runtime)}", gang_of_runtime(runtime), set())


def _gang_of_group(api: Api, group: KubeObject) -> _KnownGang:
    name = name_of(group)
    namespace = group["metadata"]["namespace"]
    pods = []
    on_nodes = set()
    for pod in api.each(POD, namespace, fieldSelector=UNFINISHED):
        if annotations_of(pod).get(GROUP_NAME) != name:
            continue
        pods.append(pod)
        if pod["spec"].get("nodeName"):
            on_nodes.add(pod["spec"]["nodeName"])
    gang = Gang.of_pods(name, namespace, pods, group)
    return _KnownGang(f"the gang {namespace}/{name}", gang, on_nodes)
