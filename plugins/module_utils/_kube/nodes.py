"""What a Node is, and which inventory host it goes with."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterable, Mapping

from .._common.findings import Finding
from .._common.foreign import KubeObject
from . import gke
from .requests import is_gpu

# Node Feature Discovery names a device by vendor, or by class and vendor. 10de is NVIDIA, and
# 0300 and 0302 are display controllers.
_DISCOVERED = re.compile(r"feature\.node\.kubernetes\.io/pci-(030[02]_)?10de\.present")
# Ours, the GPU Operator's, Karpenter's, that of EKS Auto Mode, and that of AKS.
_SIGNS_OF_GPUS = {
    "gpu.vendor": "nvidia",
    "nvidia.com/gpu.present": "true",
    "karpenter.k8s.aws/instance-gpu-manufacturer": "nvidia",
    "eks.amazonaws.com/instance-gpu-manufacturer": "nvidia",
    "kubernetes.azure.com/accelerator": "nvidia",
}
_MOST_SUGGESTIONS = 3
_MOST_WITH_SUGGESTIONS = 16  # each searches the cluster, and in the wrong one all Nodes are missing


def node_name(host: str, variables: Mapping[str, object]) -> str:
    return str(variables.get("k8s_node_name") or host)


def has_gpus(node: KubeObject) -> bool:
    """By its resources or, as the device plugin may be down, by its labels."""
    status = node.get("status", {})
    offered = {**status.get("allocatable", {}), **status.get("capacity", {})}
    for resource, quantity in offered.items():
        if is_gpu(resource) and quantity != "0":
            return True

    labels = node["metadata"].get("labels", {})
    if gke.card(labels) or _SIGNS_OF_GPUS.items() & labels.items():
        return True
    return any(value == "true" and _DISCOVERED.fullmatch(key) for key, value in labels.items())


def is_ready(node: KubeObject) -> bool:
    for condition in node.get("status", {}).get("conditions", []):
        if condition["type"] == "Ready" and condition["status"] == "True":
            return True
    return False


def nodes_not_found(names: Iterable[str], existing: Collection[str]) -> list[Finding]:
    """One for each of `names` that is missing."""
    missing = [name for name in names if name not in existing]
    findings = [node_not_found(name, existing) for name in missing[:_MOST_WITH_SUGGESTIONS]]
    findings += [node_not_found(name, []) for name in missing[_MOST_WITH_SUGGESTIONS:]]
    return findings


def node_not_found(name: str, existing: Collection[str]) -> Finding:
    message = f"The cluster has no Node named {name}."
    nearest = _nearest_names(name, existing)
    if nearest:
        message += f" The nearest names are {', '.join(nearest)}."
    fix = "Set k8s_node_name for this host, or join it to the cluster."
    return Finding("node_not_found", message, fix, host=name)


def _nearest_names(name: str, existing: Collection[str]) -> list[str]:
    # The usual slip is a domain on one side only, which edit distance ranks badly.
    short_name = name.partition(".")[0].lower()
    same_host = [other for other in existing if other.partition(".")[0] == short_name]
    if same_host:
        return same_host[:_MOST_SUGGESTIONS]
    return difflib.get_close_matches(name, existing, n=_MOST_SUGGESTIONS, cutoff=0.5)
