"""Whether Volcano and the queue will take a gang."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ..._common.findings import Finding, Severity, worst_first
from ..._common.foreign import KubeObject
from ..._common.text import some
from ..._kube.placement import labels_of
from ..._kube.pods import GPU
from ..._kube.quantity import in_milli, shown
from ..._kube.requests import is_gpu
from ..cluster import Cluster
from ..gang import Gang, Role, gpus_first
from ..metadata import name_of
from ..queue import ROOT_QUEUE, children_of
from ..scheduler_features import Needs, lacking
from ..workload import PACKED

_DEFAULT_SCHEDULER = "default-scheduler"


def volcano_findings(gang: Gang, cluster: Cluster, subject: str) -> list[Finding]:
    """What the gang relies on and Volcano lacks. `subject` reads as "the job x"."""
    if gang.queue is None:
        return []

    findings = []
    if any(map(_has_default_scheduler, gang.roles)):
        message = (
            f"The pods of {subject} name no scheduler, "
            "so the default one would ignore the gang and the queue."
        )
        fix = "Set schedulerName: volcano in the runtime's pod."
        findings.append(Finding("gang_bypassed", message, fix))

    needs: Needs = {}
    if gang.size > 1:
        needs["gang"] = "error"
    if gang.topology:
        severity: Severity = "error" if gang.hard_tier else "warning"
        needs["topology"] = severity
        if not cluster.hypernodes:
            findings.append(_topology_missing(subject, severity))
    gpu_resource = next(filter(is_gpu, gang.request), GPU)
    if _relies_on_packing(gang, gpu_resource, cluster):
        needs["gpu_packing"] = "warning"
    return findings + lacking(cluster.volcano, needs, subject, gpu_resource)


def queue_findings(gang: Gang, queues: Mapping[str, KubeObject]) -> Iterator[Finding]:
    """`queues` are all of the cluster's, by name."""
    if gang.queue is None:
        return
    if gang.queue not in queues:
        message = f"There is no queue {gang.queue}; the queues are {some(queues) or 'none'}."
        fix = "Declare it in gpufleet_queues, or correct the name."
        yield Finding("queue_missing", message, fix)
        return

    state = queues[gang.queue].get("status", {}).get("state", "Open")
    if state != "Open":
        message = f"The queue {gang.queue} is {state}."
        yield Finding("queue_closed", message, "Open it with state: open, or use another.")

    children = children_of(gang.queue, queues.values())
    if children:
        message = (
            f"The queue {gang.queue} is the parent of {some(children)}, and only a leaf runs jobs."
        )
        yield Finding("queue_not_leaf", message, "Use one of those.")

    over_capability: list[Finding] = []
    for queue in _with_ancestors(gang.queue, queues):
        over_capability += _capability_findings(gang, queue)
    if over_capability:
        yield worst_first(over_capability)[0]


def _has_default_scheduler(role: Role) -> bool:
    scheduler: str = role.spec.get("schedulerName", _DEFAULT_SCHEDULER)
    return scheduler == _DEFAULT_SCHEDULER


def _topology_missing(subject: str, severity: Severity) -> Finding:
    message = (
        f"The cluster has no HyperNodes for the topology of {subject}: "
        "Volcano 1.13 leaves its pods Pending, and later versions place them anywhere."
    )
    fix = "Set gpu_rack and gpufleet_topology: true, or leave topology out."
    return Finding("topology_missing", message, fix, severity)


def _relies_on_packing(gang: Gang, resource: str, cluster: Cluster) -> bool:
    """A pod that fills the largest node has nothing to share it with."""
    largest_node = max((room.get(resource, 0) for room in cluster.allocatable.values()), default=0)
    for role in gang.roles:
        if PACKED in labels_of(role.template) and role.request.get(resource, 0) < largest_node:
            return True
    return False


def _with_ancestors(name: str, queues: Mapping[str, KubeObject]) -> list[KubeObject]:
    """Without the root, whose capability is the cluster's, which the nodes are checked for."""
    found: dict[str, KubeObject] = {}
    while name in queues and name != ROOT_QUEUE and name not in found:
        found[name] = queues[name]
        name = queues[name].get("spec", {}).get("parent", "")
    return list(found.values())


def _capability_findings(gang: Gang, queue: KubeObject) -> Iterator[Finding]:
    name = name_of(queue)
    allocated = in_milli(queue.get("status", {}).get("allocated"))
    capability = in_milli(queue.get("spec", {}).get("capability"))
    for resource in gpus_first(capability):
        allowed = capability[resource]
        held = allocated.get(resource, 0)
        needed = gang.request.get(resource, 0)
        asks = f"{gang.name} needs {shown(needed)} {resource}"
        if needed > allowed:
            message = f"{asks}, and the queue {name} allows {shown(allowed)} in all."
            fix = "Raise the queue's capability, or make the job smaller."
            yield Finding("gang_exceeds_queue", message, fix)
        elif needed and needed + held > allowed:
            message = (
                f"{asks}, and other jobs hold {shown(held)} "
                f"of the {shown(allowed)} that the queue {name} allows."
            )
            fix = "Wait for them, or raise the queue's capability."
            yield Finding("queue_full", message, fix, "warning")
