"""Whether Volcano and the queue will take a gang."""

from __future__ import annotations

from collections.abc import Iterator

from ..._common.findings import Finding, Json, Severity, worst_first
from ..._common.text import some
from ..._kube.placement import labels_of
from ..._kube.pods import GPU
from ..._kube.quantity import in_milli, shown
from ..._kube.requests import is_gpu
from .. import scheduler_config
from ..cluster import Cluster
from ..gang import Gang
from ..workload import PACKED


def volcano_findings(gang: Gang, cluster: Cluster, subject: str) -> list[Finding]:
    if gang.queue is None:
        return []
    findings, needs = [], dict[str, Severity]()
    if any(
        role.spec.get("schedulerName", "default-scheduler") == "default-scheduler"
        for role in gang.roles
    ):
        message = f"The pods of {subject} name no scheduler, so the default one would ignore the gang and the queue."
        findings.append(
            Finding("gang_bypassed", message, "Set schedulerName: volcano in the runtime's pod.")
        )
    if gang.size > 1:
        needs["gang"] = "error"
    if gang.topology:
        needs["topology"] = "error" if gang.hard_tier else "warning"
        if not cluster.hypernodes:
            message = (
                f"The cluster has no HyperNodes for the topology of {subject}: "
                "Volcano 1.13 leaves its pods Pending, and later versions place them anywhere."
            )
            fix = "Set gpu_rack and gpufleet_topology: true, or leave topology out."
            findings.append(Finding("topology_missing", message, fix, needs["topology"]))
    resource = next(filter(is_gpu, gang.request), GPU)
    per_node = max((room.get(resource, 0) for room in cluster.allocatable.values()), default=0)
    if any(
        PACKED in labels_of(role.template) and role.request.get(resource, 0) < per_node
        for role in gang.roles
    ):
        needs["gpu_packing"] = "warning"
    return findings + scheduler_config.lacking(cluster.volcano, needs, subject, resource)


def queue_findings(gang: Gang, queues: dict[str, Json]) -> Iterator[Finding]:
    if gang.queue is None:
        return
    if gang.queue not in queues:
        message = f"There is no queue {gang.queue}; the queues are {some(queues) or 'none'}."
        yield Finding(
            "queue_missing", message, "Declare it in gpufleet_queues, or correct the name."
        )
        return
    if (state := queues[gang.queue].get("status", {}).get("state", "Open")) != "Open":
        yield Finding(
            "queue_closed",
            f"The queue {gang.queue} is {state}.",
            "Open it with state: open, or use another.",
        )
    if children := [
        name for name, each in queues.items() if each.get("spec", {}).get("parent") == gang.queue
    ]:
        message = (
            f"The queue {gang.queue} is the parent of {some(children)}, and only a leaf runs jobs."
        )
        yield Finding("queue_not_leaf", message, "Use one of those.")
    limits = [finding for queue in _lineage(gang.queue, queues) for finding in _limits(gang, queue)]
    yield from worst_first(limits)[:1]


def _lineage(name: str, queues: dict[str, Json]) -> list[Json]:
    """The root's capability is the cluster's, which the nodes are checked for."""
    names: list[str] = []
    while name in queues and name != "root" and name not in names:
        names.append(name)
        name = queues[name].get("spec", {}).get("parent", "")
    return [queues[each] for each in names]


def _limits(gang: Gang, queue: Json) -> Iterator[Finding]:
    name, held = queue["metadata"]["name"], in_milli(queue.get("status", {}).get("allocated"))
    capability = in_milli(queue.get("spec", {}).get("capability"))
    for resource in sorted(capability, key=lambda each: not is_gpu(each)):
        cap, needed = capability[resource], gang.request.get(resource, 0)
        asks = f"{gang.name} needs {shown(needed)} {resource}"
        if needed > cap:
            message = f"{asks}, and the queue {name} allows {shown(cap)} in all."
            yield Finding(
                "gang_exceeds_queue",
                message,
                "Raise the queue's capability, or make the job smaller.",
            )
        elif needed and needed + held.get(resource, 0) > cap:
            message = f"{asks}, and other jobs hold {shown(held[resource])} of the {shown(cap)} that the queue {name} allows."
            yield Finding(
                "queue_full", message, "Wait for them, or raise the queue's capability.", "warning"
            )
