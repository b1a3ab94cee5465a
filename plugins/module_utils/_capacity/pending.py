"""Who waits for GPUs."""

from __future__ import annotations

from collections import defaultdict
from typing import TypedDict

from .._common.foreign import KubeObject
from .._kube.quantity import in_milli
from .._kube.requests import total
from .._scheduling.jobs.explain import schedulers_word
from .snapshot import Pod, gpu_counts


class PendingPod(TypedDict):
    name: str
    namespace: str
    gpus: dict[str, int]  # by resource name
    gang: str | None  # as namespace/name; None if it is in none
    reason: str | None  # None until the scheduler has said why


class PendingGang(TypedDict):
    name: str  # as namespace/name
    queue: str | None  # None for a gang that has no PodGroup
    pods: int  # how many must start together
    gpus: dict[str, int]  # of all its pods, by resource name
    reason: str | None  # None until the scheduler has said why


def pending_pod(pod: Pod) -> PendingPod:
    return PendingPod(
        name=pod.name,
        namespace=pod.namespace,
        gpus=pod.gpus,
        gang=pod.gang,
        reason=pod.waits_because,
    )


def pending_gangs(pod_groups: dict[str, KubeObject], pending: list[Pod]) -> list[PendingGang]:
    """First those that have a PodGroup, then those that only their pods' labels show."""
    members = defaultdict(list)
    for pod in pending:
        if pod.gang:
            members[pod.gang].append(pod)

    gangs = []
    for name, group in pod_groups.items():
        pods = members.pop(name, [])
        # It may have no pods yet, as their controller waits for the queue to admit it.
        phase = group.get("status", {}).get("phase", "Pending")
        if pods or phase in ("Pending", "Inqueue"):
            gang = _from_pod_group(name, group, pods)
            if gang["gpus"]:
                gangs.append(gang)
    for name, pods in members.items():
        gangs.append(_from_pods(name, pods))
    return gangs


def _from_pod_group(name: str, group: KubeObject, pods: list[Pod]) -> PendingGang:
    spec = group.get("spec", {})
    gpus = gpu_counts(in_milli(spec.get("minResources")))
    if not gpus:
        gpus = total(pod.gpus for pod in pods)
    return PendingGang(
        name=name,
        queue=spec.get("queue", "default"),
        pods=spec.get("minMember", 1),
        gpus=gpus,
        reason=schedulers_word([], group, []),
    )


def _from_pods(name: str, pods: list[Pod]) -> PendingGang:
    gpus = total(pod.gpus for pod in pods)
    reason = pods[-1].waits_because
    return PendingGang(name=name, queue=None, pods=len(pods), gpus=gpus, reason=reason)
