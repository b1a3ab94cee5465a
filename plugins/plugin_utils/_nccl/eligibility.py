"""Which hosts can be probed now. Those that cannot are skipped or failed, never passed."""

from __future__ import annotations

import re
from dataclasses import replace

from ...module_utils._common.findings import Finding, Json
from ...module_utils._common.text import some
from ...module_utils._gpu.labels import hardware_labels
from ...module_utils._gpu.smi_output import gpu_processes
from ...module_utils._kube.nodes import is_ready
from ...module_utils._kube.pods import GPU
from ...module_utils._kube.quantity import amount
from .outcome import Target

_BRIDGED = re.compile(r"PCIe|PCIE|NVL|RTX|A[34]0\b")  # their NVLink joins only pairs


def obstacle_on_host(host: str, facts: Json, gpu_pods: list[str]) -> Finding | None:
    if any(gpu["mig_enabled"] for gpu in facts["gpus"]):
        fix = "None; to check it, turn MIG off first."
        return Finding(
            "nccl_skipped_mig", f"{host} uses MIG, on which NCCL does not run.", fix, "info", host
        )
    users = [*gpu_pods, *gpu_processes(facts)]
    return busy(host, some(users, 3)) if users else None


def obstacle_in_cluster(host: str, node: Json) -> Finding | None:
    name = node["metadata"]["name"]
    if not is_ready(node):
        fix = f"See `kubectl describe node {name}` and the kubelet's log."
        return Finding("node_not_ready", f"The Node {name} is not Ready.", fix, host=host)
    if not _allocatable(node, GPU):
        fix = "Check the NVIDIA device plugin's pod on it."
        return Finding("no_gpus_advertised", f"The Node {name} offers no {GPU}.", fix, host=host)
    return None


def busy(host: str, users: str) -> Finding:
    message = f"The GPUs of {host} are in use by {users}."
    return Finding("nccl_skipped_busy", message, "Check it again when it is idle.", "info", host)


def target_of(host: str, node: str, facts: Json, variables: Json, options: Json) -> Target:
    gpus = len(facts["gpus"])
    return Target(
        host=host,
        node=node,
        gpus=gpus,
        ranks=_ranks(gpus, options),
        rack=str(variables["gpu_rack"]) if variables["gpu_rack"] else None,
        address=variables["gpu_address"] or facts["address"],
        model=hardware_labels(facts).get("gpu.model", ""),
        has_nvlink=all(
            gpu["nvlinks"] and (gpus <= 2 or not _BRIDGED.search(gpu["name"] or ""))
            for gpu in facts["gpus"]
        ),
        ports=tuple(port for port in facts["nics"] if port["fabric"]),
    )


def as_pod(target: Target, node: Json, options: Json) -> Target:
    """With what its Node can give a pod."""
    gpus = min(target.gpus, _allocatable(node, GPU))  # time slicing advertises more than there are
    rdma = options["rdma_per_node"]
    if rdma is None:
        # A plugin that shares adapters among many pods advertises hundreds.
        rdma = min(_allocatable(node, options["rdma_resource"]), max(gpus, len(target.ports)))
    return replace(target, gpus=gpus, ranks=_ranks(gpus, options), rdma=rdma)


def _ranks(gpus: int, options: Json) -> int:
    """A rank without a GPU of its own would crash, and a good host would take the blame."""
    asked = int(options["ranks_per_node"] or gpus)
    return min(asked, gpus) if options["backend"] == "nccl" else asked


def _allocatable(node: Json, resource: str) -> int:
    return int(amount(node.get("status", {}).get("allocatable", {}).get(resource, 0)))
