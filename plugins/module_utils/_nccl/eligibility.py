"""Which hosts can be probed now. Those that cannot are skipped or failed, never passed."""

from __future__ import annotations

from .._common.findings import Finding, Json
from .._common.text import some
from .._gpu.smi_output import gpu_processes
from .._kube.nodes import is_ready
from .._kube.pods import GPU
from .._kube.quantity import amount
from .outcome import Target


def obstacle_on_host(host: str, facts: Json) -> Finding | None:
    if any(gpu["mig_enabled"] for gpu in facts["gpus"]):
        fix = "None; to check it, turn MIG off first."
        return Finding("nccl_skipped_mig", f"{host} uses MIG, on which NCCL does not run.", fix, "info", host)
    return _busy(host, gpu_processes(facts))


def obstacle_in_cluster(host: str, node: Json, gpu_pods: list[str]) -> Finding | None:
    name = node["metadata"]["name"]
    if not is_ready(node):
        fix = f"See `kubectl describe node {name}` and the kubelet's log."
        return Finding("node_not_ready", f"The Node {name} is not Ready.", fix, host=host)
    if not _allocatable(node, GPU):
        fix = "Check the NVIDIA device plugin's pod on it."
        return Finding("no_gpus_advertised", f"The Node {name} offers no {GPU}.", fix, host=host)
    return _busy(host, gpu_pods)


def target(host: str, facts: Json, node: Json, options: Json) -> Target:
    # Time slicing advertises more GPUs than there are.
    gpus = min(len(facts["gpus"]), _allocatable(node, GPU))
    rdma = options["rdma_per_node"]
    if rdma is None:
        # A plugin that shares one adapter among many pods advertises hundreds.
        rdma = min(_allocatable(node, options["rdma_resource"]), max(gpus, len(facts["nics"])))
    return Target(host, node["metadata"]["name"], gpus, options["ranks_per_node"] or gpus, rdma)


def _allocatable(node: Json, resource: str) -> int:
    return int(amount(node.get("status", {}).get("allocatable", {}).get(resource, 0)))


def _busy(host: str, users: list[str]) -> Finding | None:
    if not users:
        return None
    message = f"The GPUs of {host} are in use by {some(users, 3)}."
    return Finding("nccl_skipped_busy", message, "Check it again when it is idle.", "info", host)
