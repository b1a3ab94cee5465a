"""The supervisor's requests to the API server. Each may block, so each is made in a thread."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from ..._common.findings import Finding, FleetError
from ..._common.foreign import KubeObject
from ..._kube import holds
from ..._kube.api import Api
from ..._kube.busy import GpuHolders
from ..._kube.config import Whereabouts
from ..._kube.cordon import why_closed
from ..._kube.holds import HoldOptions
from ..._kube.kinds import NODE, POD
from .. import placeholder
from .protocol import Closed, ClusterView
from .rules import closed_to_run

_FROM_ITS_CACHE = "0"  # as resourceVersion; the API server then spares its etcd


class Look(NamedTuple):
    """What the cluster says of a run's hosts."""

    closed: dict[str, Closed]
    cordoned: set[str]  # the closed ones, and those whose cordon the run ignores
    evicted: set[str]  # of these, those whose placeholder pod is ending by an eviction


def connect(access: Whereabouts) -> Api:
    api = Api.of(access)
    if api.whereabouts()["server"] != access["server"]:
        message = "The orchestrator's kubeconfig leads to another server than the playbook's."
        raise FleetError("kubeconfig_invalid", message, "Give both the same.")
    return api


def look(api: Api, view: ClusterView, closed_before: Collection[str]) -> Look:
    """While no Node is cordoned this is one request with an empty answer, whatever the fleet."""
    cordoned = api.each(
        NODE, fieldSelector="spec.unschedulable=true", resourceVersion=_FROM_ITS_CACHE
    )
    nodes: dict[str, KubeObject | None] = {node["metadata"]["name"]: node for node in cordoned}

    seen = Look({}, set(), set())
    for host, name in view["nodes"].items():
        # One that is out or in quarantine stays closed if someone lifts its cordon.
        if host in closed_before and name not in nodes:
            nodes[name] = api.get(NODE, name)
        node = nodes.get(name)
        if node is None or why_closed(node) is None:
            continue
        seen.cordoned.add(host)
        closed = closed_to_run(node, view["rules"])
        if closed:
            seen.closed[host] = closed

    if seen.cordoned and view["placeholder"]:
        evicted = _nodes_with_evicted_placeholder(api, view["placeholder"]["namespace"])
        seen.evicted.update(host for host in seen.cordoned if view["nodes"][host] in evicted)
    return seen


def gpu_pods(api: Api, node: str) -> list[str]:
    """Those that have taken the Node's GPUs. Placeholders are none."""
    return GpuHolders(api, [node], ignoring=holds.LABEL).on(node)


def hold(api: Api, run: str, node: str, folder: str, options: HoldOptions) -> list[Finding]:
    """Gives the Node a placeholder pod. Returns what could not be done."""
    _changed, findings = placeholder.hold(api, run, {node: folder}, options)
    return findings


def _nodes_with_evicted_placeholder(api: Api, namespace: str) -> set[str]:
    nodes = set()
    for pod in api.each(POD, namespace, labelSelector=holds.OURS, resourceVersion=_FROM_ITS_CACHE):
        if holds.is_being_evicted(pod):
            nodes.add(holds.node_of(pod["spec"]))
    return nodes
