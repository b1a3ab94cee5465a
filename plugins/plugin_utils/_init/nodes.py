"""What a GPU Node says about itself, in the words of whoever set up its cluster."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

from ...module_utils._common.foreign import KubeObject
from ...module_utils._gpu.labels import legal_value
from ...module_utils._kube import gke
from ...module_utils._kube.label_plan import manager_of
from ...module_utils._kube.placement import allocatable_of, labels_of
from ...module_utils._kube.pods import GPU
from ...module_utils._kube.quantity import MILLI, in_milli
from ...module_utils._kube.requests import is_gpu
from ...module_utils._scheduling.domains import own_nodes
from ...module_utils._scheduling.metadata import by_name
from .._gpu.node_hosts import host_variables
from .survey import Survey

# How pods get the GPUs. "none": nothing offers them, as the device plugin is down or missing.
Offer = Literal["whole", "mig", "shared", "dra", "none"]

CLIQUE = "nvidia.com/gpu.clique"  # the GPUs that multi-node NVLink joins

# In each list the first label that a Node has counts.
_POOL_LABELS = (
    "gpu.pool",
    "karpenter.sh/nodepool",
    "sagemaker.amazonaws.com/instance-group-name",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
)
_RACK_LABELS = (
    CLIQUE,
    "topology.k8s.aws/ultraserver-id",
    "accelerator.topograph.run/domain",
    "network.topology.nvidia.com/accelerator",
    "fabric.topograph.run/tier-0",
    "network.topology.nvidia.com/leaf",
    "topology.k8s.aws/network-node-layer-4",  # the last layer is the nearest
    "topology.k8s.aws/network-node-layer-3",
    "cloud.google.com/gce-topology-subblock",
    "topology.kubernetes.io/rack",
    "topology.rook.io/rack",
)
_COUNT_LABELS = (
    "nvidia.com/gpu.count",
    "karpenter.k8s.aws/instance-gpu-count",
    "eks.amazonaws.com/instance-gpu-count",
)
_HARDWARE_LABELS = ("gpu.vendor", "gpu.model", "gpu.mem", "gpu.count", "gpu.mig", "gpu.rdma")
_NO_CLIQUE = re.compile(r"[0-]+\.\d+")  # an NVSwitch that reaches no other host has no cluster UUID
_RACK_TIER = 1
# Ansible gives these names a meaning of their own.
_RESERVED_NAMES = ("all", "localhost", "orchestrator", "ungrouped")


@dataclass(frozen=True)
class Origin:
    """A value, and where in the cluster it was found."""

    value: str
    source: str


@dataclass(frozen=True)
class GpuNode:
    name: str
    address: str
    model: str | None
    offer: Offer
    cards: int | None  # None if what the Node counts is not cards
    pool: Origin
    rack: Origin | None
    role: str | None
    manifest: KubeObject

    @property
    def host(self) -> str:
        """Its name in the inventory. No Node's name has an underscore."""
        if self.name in _RESERVED_NAMES:
            return f"node_{self.name}"
        return self.name

    @property
    def labels(self) -> dict[str, str]:
        return labels_of(self.manifest)

    @property
    def has_foreign_labels(self) -> bool:
        """Whether it has the labels of our label playbook, which has never been here."""
        entries = self.manifest["metadata"].get("managedFields", [])
        if any(entry.get("manager") == manager_of("gpu") for entry in entries):
            return False
        return any(key in self.labels for key in _HARDWARE_LABELS)

    def allocatable(self, resource: str) -> int:
        return allocatable_of(self.manifest).get(resource, 0) // MILLI


def gpu_nodes(found: Survey, address_type: str) -> list[GpuNode]:
    """In the order in which people count: gpu2 before gpu10."""
    racks = _racks_of_hypernodes(found)
    nodes = []
    for manifest in found.gpu_nodes:
        variables = host_variables(manifest, address_type)
        name = variables["k8s_node_name"]
        labels = labels_of(manifest)
        model = variables.get("gpu_model")
        offer = _offer(manifest, variables.get("gpu_mig"), has_dra=name in found.dra_nodes)
        node = GpuNode(
            name=name,
            address=variables["ansible_host"],
            model=model,
            offer=offer,
            cards=_cards(manifest, offer),
            pool=_first_label(labels, _POOL_LABELS) or _pool_by_hardware(model, offer),
            rack=_rack(labels, racks.get(name)),
            role=variables.get("gpu_role"),
            manifest=manifest,
        )
        nodes.append(node)
    return sorted(nodes, key=lambda node: natural_order(node.name))


def natural_order(name: str) -> str:
    """A sort key."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def clique_of(labels: dict[str, str]) -> str | None:
    clique = labels.get(CLIQUE)
    if not clique or _NO_CLIQUE.fullmatch(clique):
        return None
    return clique


def _offer(manifest: KubeObject, mig_mode: str | None, *, has_dra: bool) -> Offer:
    resources = [name for name, amount in allocatable_of(manifest).items() if amount]
    gpus = list(filter(is_gpu, resources))
    if not gpus:
        return "dra" if has_dra else "none"
    if mig_mode in ("enabled", "mixed"):
        return "mig"

    labels = labels_of(manifest)
    is_shared = (
        GPU not in gpus  # renamed, as to nvidia.com/gpu.shared
        or labels.get("nvidia.com/gpu.replicas", "1") not in ("0", "1")
        or gke.clients_per_gpu(labels) > 1
    )
    return "shared" if is_shared else "whole"


def _cards(manifest: KubeObject, offer: Offer) -> int | None:
    if offer == "mig":
        return None  # the labels count slices, or only the cards that have none
    counted = _first_label(labels_of(manifest), _COUNT_LABELS)
    if counted and counted.value.isdecimal():
        return int(counted.value) or None
    if offer != "whole":
        return None
    # The capacity still counts a card that the device plugin has marked as unhealthy.
    status = manifest["status"]
    capacity = in_milli({**status["allocatable"], **status.get("capacity", {})})
    return capacity[GPU] // MILLI


def _pool_by_hardware(model: str | None, offer: Offer) -> Origin:
    name = legal_value(model or "").lower() or "gpu"
    if offer in ("mig", "shared"):
        name = legal_value(f"{name}-{offer}")
    return Origin(name, "the GPUs' model")


def _rack(labels: dict[str, str], hypernode: str | None) -> Origin | None:
    ours = _first_label(labels, ("gpu.rack",))
    if ours:
        return ours
    if hypernode:
        return Origin(hypernode, "Volcano's HyperNodes")
    if not clique_of(labels):
        labels = {**labels, CLIQUE: ""}
    return _first_label(labels, _RACK_LABELS)


def _racks_of_hypernodes(found: Survey) -> dict[str, str]:
    nodes = by_name(found.gpu_nodes)
    racks = {}
    for hypernode in found.hypernodes.objects:
        if hypernode.get("spec", {}).get("tier") != _RACK_TIER:
            continue
        for node in own_nodes(hypernode, nodes):
            racks[node["metadata"]["name"]] = hypernode["metadata"]["name"]
    return racks


def _first_label(labels: dict[str, str], keys: tuple[str, ...]) -> Origin | None:
    for key in keys:
        if labels.get(key):
            return Origin(labels[key], f"the label {key}")
    return None
