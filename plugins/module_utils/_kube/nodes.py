"""What a Node is, and which inventory host it goes with."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Mapping
from typing import Any

from .._common.findings import Finding, Json
from .requests import is_gpu

# Node Feature Discovery names a device by vendor, or by class and vendor. 0300 and 0302 are display controllers.
_DISCOVERED = re.compile(r"feature\.node\.kubernetes\.io/pci-(030[02]_)?10de\.present")


def node_name(host: str, variables: Mapping[str, Any]) -> str:
    return str(variables.get("k8s_node_name") or host)


def has_gpus(node: Json) -> bool:
    labels, status = node["metadata"].get("labels", {}), node.get("status", {})
    offered = {**status.get("allocatable", {}), **status.get("capacity", {})}
    return (
        any(is_gpu(name) and amount != "0" for name, amount in offered.items())
        or labels.get("gpu.vendor") == "nvidia"
        or any(
            value == "true" and (key == "nvidia.com/gpu.present" or _DISCOVERED.fullmatch(key))
            for key, value in labels.items()
        )
    )


def is_ready(node: Json) -> bool:
    conditions = node.get("status", {}).get("conditions", [])
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


def node_not_found(name: str, existing: Collection[str]) -> Finding:
    short = name.partition(".")[0].lower()
    # The usual slip is a domain on one side only, which edit distance ranks badly.
    nearest = [other for other in existing if other.partition(".")[0] == short]
    nearest = nearest[:3] or difflib.get_close_matches(name, existing, n=3, cutoff=0.5)
    hint = f" The nearest names are {', '.join(nearest)}." if nearest else ""
    return Finding(
        "node_not_found",
        f"The cluster has no Node named {name}.{hint}",
        "Set k8s_node_name for this host, or join it to the cluster.",
        host=name,
    )
