"""The marks that well-known controllers leave on a Node for as long as they need it closed."""

from __future__ import annotations

from .._common.foreign import KubeObject

_TAINTS = {
    "ToBeDeletedByClusterAutoscaler": "the Cluster Autoscaler",
    "karpenter.sh/disrupted": "Karpenter",
    "medik8s.io/drain": "the Node Maintenance Operator",
}
_KURED = "weave.works/kured-reboot-in-progress"
_MACHINE_CONFIG = "machineconfiguration.openshift.io/desiredDrain"  # drain-… or uncordon-…
_NVSENTINEL = "dgxc.nvidia.com/nvsentinel-state"
_UPGRADES = {
    "nvidia.com/gpu-driver-upgrade-state": "the GPU Operator",
    "nvidia.com/ofed-driver-upgrade-state": "the Network Operator",
}
_NO_UPGRADE_UNDER_WAY = ("", "upgrade-required", "uncordon-required", "upgrade-done")


def drainer_of(node: KubeObject) -> str | None:
    """The first such mark and whose it is, as "the taint X of Y"."""
    for taint in node.get("spec", {}).get("taints") or []:
        if taint["key"] in _TAINTS:
            return f"the taint {taint['key']} of {_TAINTS[taint['key']]}"

    annotations = node["metadata"].get("annotations") or {}
    if _KURED in annotations:
        return f"the annotation {_KURED} of kured"
    if annotations.get(_MACHINE_CONFIG, "").startswith("drain-"):
        return f"the annotation {_MACHINE_CONFIG} of the Machine Config Operator"

    labels = node["metadata"].get("labels") or {}
    if _NVSENTINEL in labels:
        return f"the label {_NVSENTINEL} of NVSentinel"
    for label, operator in _UPGRADES.items():
        if labels.get(label, "") not in _NO_UPGRADE_UNDER_WAY:
            return f"the label {label}={labels[label]} of {operator}"
    return None
