"""From Kubernetes Nodes to inventory hosts."""

from __future__ import annotations

import re

from ...module_utils._common.findings import Json
from ...module_utils._gpu.labels import card_and_profile, model
from ...module_utils._kube.nodes import is_ready
from ...module_utils._kube.requests import is_gpu

_GROUPED_BY = ("pool", "role", "model", "mig")


def host_variables(node: Json, address_type: str) -> Json:
    name, labels, status = (
        node["metadata"]["name"],
        node["metadata"].get("labels", {}),
        node.get("status", {}),
    )
    ours = {key: labels.get(f"gpu.{key}") for key in (*_GROUPED_BY, "rack")}
    known = {
        **_from_operator(labels, status.get("allocatable", {})),
        **{k: v for k, v in ours.items() if v},
    }
    return {
        "ansible_host": next(
            (
                each["address"]
                for each in status.get("addresses", [])
                if each["type"] == address_type
            ),
            name,
        ),
        "k8s_node_name": name,
        "k8s_labels": labels,
        "k8s_ready": is_ready(node),
        "k8s_allocatable": status.get("allocatable", {}),
        **{f"gpu_{key}": value for key, value in known.items()},
    }


def groups_of(variables: Json) -> list[str]:
    values = {key: variables.get(f"gpu_{key}") for key in _GROUPED_BY}
    return [re.sub(r"\W", "_", f"{key}_{value}") for key, value in values.items() if value]


def _from_operator(labels: Json, allocatable: Json) -> dict[str, str]:
    """What the GPU Operator says of a Node that we have not labelled yet."""
    product, profile = card_and_profile(labels.get("nvidia.com/gpu.product", ""))
    offered = {
        "mig-" in name for name, amount in allocatable.items() if is_gpu(name) and amount != "0"
    }
    known = {"model": model(product)} if product else {}
    if offered:
        known["mig"] = (
            "mixed" if len(offered) > 1 else "enabled" if profile or True in offered else "disabled"
        )
    return known
