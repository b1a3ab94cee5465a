"""The GPU nodes and what is on them, slim enough for thousands."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from .._common.findings import Finding
from .._common.foreign import KubeObject
from .._kube import cordon, gke, holds
from .._kube.nodes import has_gpus, is_ready
from .._kube.placement import ONE_POD, REQUIRED, allocatable_of, labels_of, untolerated
from .._kube.pods import GPU
from .._kube.quantity import MILLI
from .._kube.requests import Amounts, is_gpu, requests_of, total
from .._scheduling import mig
from .._scheduling.gang import GROUP_NAME
from .claims import Ledger

# What one of a GPU resource is on a node. nvidia.com/gpu can be any of the three.
Unit = Literal["whole", "mig", "time_sliced"]
NodeState = Literal["available", "not_ready", "cordoned", "tainted"]

GPU_TOLERATION = {"key": GPU, "operator": "Exists"}
BEING_DELETED = "is being deleted"

_GANG_LABELS = (
    "jobset.sigs.k8s.io/jobset-name",
    "training.kubeflow.org/job-name",
    "scheduling.x-k8s.io/pod-group",
    "kueue.x-k8s.io/pod-group-name",
    "leaderworkerset.sigs.k8s.io/group-key",
)


@dataclass(eq=False)
class Pod:
    namespace: str
    name: str
    node: str | None  # None while it waits for one
    request: Amounts  # with its place among the node's pods
    claimed: dict[str, int]  # the GPUs that it has or wants by DRA, perhaps together with others
    placement: KubeObject  # the part of its spec that says where it may go
    labels: dict[str, str]
    gang: str | None  # as namespace/name
    pinned: str | None  # why it cannot be moved, if that is so
    unmodelled: str | None  # a constraint of its own that the planner does not follow
    has_claims: bool  # for GPUs or anything else
    has_anti_affinity: bool
    has_controller: bool  # which would start it again after an eviction
    waits_because: str | None  # what the scheduler says, if it has no node

    @property
    def title(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def gpus(self) -> dict[str, int]:
        return total([gpu_counts(self.request), self.claimed])

    @classmethod
    def of(cls, pod: KubeObject, claimed: dict[str, int]) -> Pod:
        metadata = pod["metadata"]
        spec = pod["spec"]
        owners = metadata.get("ownerReferences", ())
        return cls(
            namespace=metadata["namespace"],
            name=metadata["name"],
            node=spec.get("nodeName"),
            request={**requests_of(spec), **ONE_POD},
            claimed=claimed,
            placement=_placement(spec),
            labels=labels_of(pod),
            gang=_gang_of(pod),
            pinned=_why_pinned(pod),
            unmodelled=_unmodelled_constraint(spec),
            has_claims=bool(spec.get("resourceClaims")),
            has_anti_affinity=bool(_required(spec, "podAntiAffinity")),
            has_controller=any(owner.get("controller") for owner in owners),
            waits_because=_why_waiting(pod),
        )


@dataclass(eq=False)
class Node:
    name: str
    manifest: KubeObject  # only its name, labels, spec and why it is out
    allocatable: Amounts
    units: dict[str, Unit]  # by GPU resource
    state: NodeState
    uses_dra: bool
    pods: list[Pod] = field(default_factory=list)
    claimed: Amounts = field(default_factory=dict)  # by DRA, and in no pod's request
    lone_claims: dict[str, dict[str, int]] = field(default_factory=dict)  # those without a pod

    @property
    def labels(self) -> dict[str, str]:
        return labels_of(self.manifest)

    def used(self) -> Amounts:
        requests = [pod.request for pod in self.pods]
        return total([*requests, self.claimed])

    def free(self) -> Amounts:
        """Below 0 where the pods hold more than the node now has."""
        free = dict(self.allocatable)
        for resource, amount in self.used().items():
            free[resource] = free.get(resource, 0) - amount
        return free

    @classmethod
    def of(cls, node: KubeObject, tolerations: list[KubeObject], ledger: Ledger) -> Node:
        name = node["metadata"]["name"]
        allocatable = allocatable_of(node)
        # Where the device plugin runs too, both offer the same GPUs.
        for resource, amount in _as_amounts(ledger.allocatable_on(name), node).items():
            allocatable[resource] = max(allocatable.get(resource, 0), amount)
        metadata: KubeObject = {"name": name, "labels": labels_of(node)}
        annotations = node["metadata"].get("annotations") or {}
        if cordon.OUT in annotations:
            metadata["annotations"] = {cordon.OUT: annotations[cordon.OUT]}
        return cls(
            name=name,
            manifest={"metadata": metadata, "spec": node.get("spec", {})},
            allocatable=allocatable,
            units=_units(node, allocatable),
            state=_state(node, tolerations),
            uses_dra=ledger.knows(name),
        )


@dataclass
class Snapshot:
    nodes: list[Node]
    pending: list[Pod]  # those that want GPUs
    gang_sizes: Counter[str]  # with the members that are on nodes without GPUs
    findings: list[Finding] = field(default_factory=list)  # about what could not be seen

    @classmethod
    def of(
        cls,
        nodes: Iterable[KubeObject],
        pods: Iterable[KubeObject],
        tolerations: list[KubeObject],
        ledger: Ledger,
    ) -> Snapshot:
        """Both are read once, as they come, and no whole object is kept."""
        gpu_nodes = {}
        for manifest in nodes:
            if has_gpus(manifest) or ledger.knows(manifest["metadata"]["name"]):
                node = Node.of(manifest, tolerations, ledger)
                gpu_nodes[node.name] = node

        pending = []
        gang_sizes: Counter[str] = Counter()
        for manifest in pods:
            if manifest.get("status", {}).get("phase") in ("Succeeded", "Failed"):
                continue
            gang = _gang_of(manifest)
            if gang:
                gang_sizes[gang] += 1
            node_name = manifest["spec"].get("nodeName")
            if node_name in gpu_nodes:
                gpu_nodes[node_name].pods.append(Pod.of(manifest, ledger.enter(manifest)))
            elif not node_name and not manifest["metadata"].get("deletionTimestamp"):
                pod = Pod.of(manifest, ledger.enter(manifest))
                if pod.gpus:
                    pending.append(pod)

        for node in gpu_nodes.values():
            node.claimed = _as_amounts(ledger.used_on(node.name), node.manifest)
            node.lone_claims = ledger.without_pods_on(node.name)
        return cls(list(gpu_nodes.values()), pending, gang_sizes)


def gpu_counts(amounts: Amounts) -> dict[str, int]:
    """The GPU resources alone, in ones and not in thousandths."""
    counts = {}
    for resource, amount in amounts.items():
        if is_gpu(resource):
            counts[resource] = amount // MILLI
    return counts


def unit_by_name(resource: str) -> Unit:
    """What the resource is, unless a node's labels say otherwise."""
    if resource.endswith(".shared"):
        return "time_sliced"
    if "/mig-" in resource:
        return "mig"
    return "whole"


def _as_amounts(devices: dict[str, int], node: KubeObject) -> Amounts:
    """DRA's devices under this node's names: by the single strategy, a slice is nvidia.com/gpu."""
    amounts: Amounts = {}
    for resource, number in devices.items():
        name = resource
        if mig.is_slice(resource):
            name = mig.offers(node).get(mig.profile_in(resource), resource)
        amounts[name] = amounts.get(name, 0) + number * MILLI
    return amounts


def _units(node: KubeObject, allocatable: Amounts) -> dict[str, Unit]:
    labels = labels_of(node)
    mig_resources = set(mig.offers(node).values())
    # The device plugin either offers shares as NAME.shared, or lets them pass under NAME itself.
    renames_shares = any(allocatable[name] for name in allocatable if name.endswith(".shared"))

    units: dict[str, Unit] = {}
    for resource in filter(is_gpu, allocatable):
        unit = unit_by_name(resource)
        if _is_labelled_as_shared(resource, labels) and not renames_shares:
            unit = "time_sliced"
        elif unit == "whole" and resource in mig_resources:
            unit = "mig"
        units[resource] = unit
    return units


def _is_labelled_as_shared(resource: str, labels: dict[str, str]) -> bool:
    if "/mig-" in resource:
        return _has_replicas(resource, labels)
    if gke.clients_per_gpu(labels) > 1:
        return True
    return labels.get(mig.PRODUCT, "").endswith("-SHARED") or _has_replicas(GPU, labels)


def _has_replicas(resource: str, labels: dict[str, str]) -> bool:
    return labels.get(f"{resource}.replicas", "1") not in ("0", "1")


def _state(node: KubeObject, tolerations: list[KubeObject]) -> NodeState:
    if not is_ready(node):
        return "not_ready"
    if node.get("spec", {}).get("unschedulable"):
        return "cordoned"
    if untolerated({"tolerations": [GPU_TOLERATION, *tolerations]}, node):
        return "tainted"
    return "available"


def _required(spec: KubeObject, kind_of_affinity: str) -> object:
    """What the pod requires, and not only prefers, of this kind. None if nothing."""
    affinity = spec.get("affinity")
    if not affinity:
        return None
    return affinity.get(kind_of_affinity, {}).get(REQUIRED)


def _placement(spec: KubeObject) -> KubeObject:
    placement: KubeObject = {}
    for key in ("nodeSelector", "tolerations"):
        if key in spec:
            placement[key] = spec[key]
    node_affinity = _required(spec, "nodeAffinity")
    if node_affinity:
        placement["affinity"] = {"nodeAffinity": {REQUIRED: node_affinity}}
    return placement


def _gang_of(pod: KubeObject) -> str | None:
    metadata = pod["metadata"]
    annotations = metadata.get("annotations") or {}
    if annotations.get(GROUP_NAME):
        return f"{metadata['namespace']}/{annotations[GROUP_NAME]}"
    labels = labels_of(pod)
    for key in _GANG_LABELS:
        if labels.get(key):
            return f"{metadata['namespace']}/{labels[key]}"
    return None


def _why_pinned(pod: KubeObject) -> str | None:
    metadata = pod["metadata"]
    annotations = metadata.get("annotations") or {}
    owner_kinds = [owner.get("kind") for owner in metadata.get("ownerReferences", ())]
    if "DaemonSet" in owner_kinds or "kubernetes.io/config.mirror" in annotations:
        return "belongs to its node"
    if holds.LABEL in labels_of(pod):
        return "holds a supervised run's GPUs"
    if metadata.get("deletionTimestamp"):
        return BEING_DELETED
    if annotations.get("cluster-autoscaler.kubernetes.io/safe-to-evict") == "false":
        return "is marked as not safe to evict"
    return None


def _unmodelled_constraint(spec: KubeObject) -> str | None:
    if _required(spec, "podAffinity") or _required(spec, "podAntiAffinity"):
        return "pod affinity"
    for spread in spec.get("topologySpreadConstraints", ()):
        if spread.get("whenUnsatisfiable") == "DoNotSchedule":
            return "a topology spread"
    for container in spec["containers"]:
        for port in container.get("ports", ()):
            if port.get("hostPort"):
                return "a host port"
    for volume in spec.get("volumes", ()):
        if "persistentVolumeClaim" in volume:
            return "a volume claim"
    if spec.get("resourceClaims"):
        return "a resource claim"
    return None


def _why_waiting(pod: KubeObject) -> str | None:
    if pod["spec"].get("nodeName"):
        return None
    for condition in pod.get("status", {}).get("conditions") or []:
        if condition["type"] == "PodScheduled":
            message: str | None = condition.get("message")
            return message
    return None
