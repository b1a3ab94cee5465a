"""The GPU nodes and what is on them, slim enough for thousands."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from .._common.findings import Json
from .._kube.nodes import has_gpus, is_ready
from .._kube.placement import ONE_POD, allocatable_of, labels_of, untolerated
from .._kube.pods import GPU
from .._kube.requests import Amounts, is_gpu, requests_of, total
from .._scheduling import mig
from .._scheduling.gang import GROUP_NAME
from .._supervisor.placeholder import LABEL as PLACEHOLDER

GPU_TOLERATION = {"key": GPU, "operator": "Exists"}
LEAVING = "is being deleted"

_GANG_LABELS = (
    "jobset.sigs.k8s.io/jobset-name",
    "training.kubeflow.org/job-name",
    "scheduling.x-k8s.io/pod-group",
    "kueue.x-k8s.io/pod-group-name",
    "leaderworkerset.sigs.k8s.io/group-key",
)
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@dataclass(eq=False)
class Pod:
    namespace: str
    name: str
    node: str | None
    request: Amounts  # with its place among the node's pods
    placing: Json  # the part of its spec that says where it may go
    labels: dict[str, str]
    gang: str | None
    pinned: str | None  # why it cannot be moved, if that is so
    unmodelled: str | None  # a constraint of its own that the planner does not follow
    repels: bool
    has_controller: bool
    waits_because: str | None

    @property
    def title(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def gpus(self) -> dict[str, int]:
        return whole_gpus(self.request)

    @classmethod
    def of(cls, pod: Json) -> Pod:
        metadata, spec, labels = pod["metadata"], pod["spec"], labels_of(pod)
        annotations, affinity = metadata.get("annotations") or {}, spec.get("affinity") or {}
        placing = {key: spec[key] for key in ("nodeSelector", "tolerations") if key in spec}
        placing["affinity"] = {
            "nodeAffinity": {_REQUIRED: affinity.get("nodeAffinity", {}).get(_REQUIRED)}
        }
        conditions = [] if spec.get("nodeName") else pod.get("status", {}).get("conditions") or []
        return cls(
            namespace=metadata["namespace"],
            name=metadata["name"],
            node=spec.get("nodeName"),
            request={**requests_of(spec), **ONE_POD},
            placing=placing,
            labels=labels,
            gang=_gang_of(metadata),
            pinned=_pinned(metadata, annotations),
            unmodelled=_unmodelled(spec, affinity),
            repels=bool(affinity.get("podAntiAffinity", {}).get(_REQUIRED)),
            has_controller=any(
                owner.get("controller") for owner in metadata.get("ownerReferences", ())
            ),
            waits_because=next(
                (each.get("message") for each in conditions if each["type"] == "PodScheduled"), None
            ),
        )


@dataclass(eq=False)
class Node:
    name: str
    manifest: Json  # only its name, labels and spec
    allocatable: Amounts
    units: dict[str, str]  # for each GPU resource: whole, mig or time_sliced
    state: str
    pods: list[Pod] = field(default_factory=list)

    @property
    def labels(self) -> dict[str, str]:
        return labels_of(self.manifest)

    def used(self) -> Amounts:
        return total(pod.request for pod in self.pods)

    def free(self) -> Amounts:
        used = self.used()
        return {
            name: self.allocatable.get(name, 0) - used.get(name, 0)
            for name in {*self.allocatable, *used}
        }

    @classmethod
    def of(cls, node: Json, tolerations: list[Json]) -> Node:
        allocatable, labels, spec = allocatable_of(node), labels_of(node), node.get("spec", {})
        slices = set(mig.offers(node).values())
        shared = labels.get(mig.PRODUCT, "").endswith("-SHARED") or labels.get(
            "nvidia.com/gpu.replicas", "1"
        ) not in (
            "0",
            "1",
        )
        renamed = any(name.endswith(".shared") for name, number in allocatable.items() if number)
        units = {}
        for name in filter(is_gpu, allocatable):
            sliced = (
                labels.get(f"{name}.replicas", "1") not in ("0", "1") if "/mig-" in name else shared
            )
            in_time = name.endswith(".shared") or (sliced and not renamed)
            units[name] = (
                "time_sliced"
                if in_time
                else "mig"
                if name in slices or "/mig-" in name
                else "whole"
            )
        faults = {
            "not_ready": not is_ready(node),
            "cordoned": spec.get("unschedulable"),
            "tainted": untolerated({"tolerations": [GPU_TOLERATION, *tolerations]}, node),
        }
        state = next((name for name, applies in faults.items() if applies), "available")
        manifest = {"metadata": {"name": node["metadata"]["name"], "labels": labels}, "spec": spec}
        return cls(node["metadata"]["name"], manifest, allocatable, units, state)


@dataclass
class Snapshot:
    nodes: list[Node]
    pending: list[Pod]  # those that want GPUs
    gang_sizes: Counter[str]  # with the members that are on other nodes

    @classmethod
    def of(cls, nodes: Iterable[Json], pods: Iterable[Json], tolerations: list[Json]) -> Snapshot:
        """Both are read once, as they come."""
        by_name = {
            node["metadata"]["name"]: Node.of(node, tolerations) for node in nodes if has_gpus(node)
        }
        pending, gang_sizes = [], Counter[str]()
        for each in pods:
            name = each["spec"].get("nodeName")
            if each.get("status", {}).get("phase") in ("Succeeded", "Failed"):
                continue
            gang_sizes[_gang_of(each["metadata"]) or ""] += 1
            if name and name not in by_name:
                continue
            pod = Pod.of(each)
            if name:
                by_name[name].pods.append(pod)
            elif pod.gpus and not each["metadata"].get("deletionTimestamp"):
                pending.append(pod)
        return cls(list(by_name.values()), pending, gang_sizes)


def whole_gpus(amounts: Amounts) -> dict[str, int]:
    return {name: number // 1000 for name, number in amounts.items() if is_gpu(name)}


def _gang_of(metadata: Json) -> str | None:
    names = (
        (metadata.get("annotations") or {}).get(GROUP_NAME),
        *map((metadata.get("labels") or {}).get, _GANG_LABELS),
    )
    return next((f"{metadata['namespace']}/{name}" for name in names if name), None)


def _pinned(metadata: Json, annotations: Json) -> str | None:
    owners = {owner.get("kind") for owner in metadata.get("ownerReferences", ())}
    reasons = {
        "belongs to its node": "DaemonSet" in owners
        or "kubernetes.io/config.mirror" in annotations,
        "holds a supervised run's GPUs": PLACEHOLDER in (metadata.get("labels") or {}),
        LEAVING: metadata.get("deletionTimestamp"),
        "is marked as not safe to evict": annotations.get(
            "cluster-autoscaler.kubernetes.io/safe-to-evict"
        )
        == "false",
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def _unmodelled(spec: Json, affinity: Json) -> str | None:
    spreads = spec.get("topologySpreadConstraints", ())
    constraints = {
        "pod affinity": any(
            affinity.get(kind, {}).get(_REQUIRED) for kind in ("podAffinity", "podAntiAffinity")
        ),
        "a topology spread": any(
            each.get("whenUnsatisfiable") == "DoNotSchedule" for each in spreads
        ),
        "a host port": any(
            port.get("hostPort") for each in spec["containers"] for port in each.get("ports", ())
        ),
        "a volume claim": any("persistentVolumeClaim" in each for each in spec.get("volumes", ())),
        "a resource claim": spec.get("resourceClaims"),
    }
    return next((name for name, applies in constraints.items() if applies), None)
