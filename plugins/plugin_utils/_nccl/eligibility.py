"""Which hosts can be probed now. Those that cannot are skipped or failed, never passed."""

from __future__ import annotations

import re
from dataclasses import replace

from ...module_utils._common.findings import Finding
from ...module_utils._common.foreign import AnsibleData, KubeObject
from ...module_utils._common.text import some
from ...module_utils._gpu.hardware import Gpu, HardwareFacts
from ...module_utils._gpu.labels import hardware_labels
from ...module_utils._gpu.smi_output import gpu_processes
from ...module_utils._kube.nodes import is_ready, node_not_found
from ...module_utils._kube.pods import GPU, PlainPodOptions, claims_gpus
from ...module_utils._kube.quantity import amount
from .options import NcclOptions
from .outcome import Target

_BRIDGED = re.compile(r"PCIe|PCIE|NVL|RTX|A[34]0\b")  # the models whose NVLink joins only pairs
_USERS_SHOWN = 3


def obstacle_on_host(host: str, facts: HardwareFacts, gpu_pods: list[str]) -> Finding | None:
    """Why the host is to be skipped, if it is."""
    gpus = facts["gpus"] or []
    if any(gpu["mig_enabled"] for gpu in gpus):
        message = f"{host} uses MIG, on which NCCL does not run."
        fix = "None; to check it, turn MIG off first."
        return Finding("nccl_skipped_mig", message, fix, "info", host)
    users = [*gpu_pods, *gpu_processes(facts)]
    if users:
        return busy(host, some(users, _USERS_SHOWN))
    return None


def obstacle_in_cluster(
    name: str, nodes: dict[str, KubeObject], by_dra: set[str], options: PlainPodOptions
) -> Finding | None:
    """Why no probe pod can run on this Node, if none can. DRA gives out the GPUs of `by_dra`."""
    if name not in nodes:
        return node_not_found(name, nodes)
    if not is_ready(nodes[name]):
        fix = f"See `kubectl describe node {name}` and the kubelet's log."
        return Finding("node_not_ready", f"The Node {name} is not Ready.", fix)
    if not claims_gpus(options) and not allocatable(nodes[name], GPU):
        fix = "Check the NVIDIA device plugin's pod on it."
        if name in by_dra:
            fix = "DRA gives out its GPUs. Give resource_claims a template with gpus: true."
        return Finding("no_gpus_advertised", f"The Node {name} offers no {GPU}.", fix)
    return None


def busy(host: str, users: str) -> Finding:
    message = f"The GPUs of {host} are in use by {users}."
    return Finding("nccl_skipped_busy", message, "Check it again when it is idle.", "info", host)


def target_of(
    host: str, node: str, facts: HardwareFacts, variables: AnsibleData, options: NcclOptions
) -> Target:
    """`variables` are the host's gpu_rack and gpu_address."""
    gpus = facts["gpus"] or []
    rack = None
    if variables["gpu_rack"]:
        rack = str(variables["gpu_rack"])
    address = facts["address"]
    if variables["gpu_address"]:
        address = variables["gpu_address"]
    return Target(
        host=host,
        node=node,
        gpus=len(gpus),
        ranks=_ranks(len(gpus), options),
        rack=rack,
        address=address,
        model=hardware_labels(facts).get("gpu.model", ""),
        has_nvlink=_nvlink_joins_all(gpus),
        ports=tuple(port for port in facts["nics"] if port["fabric"]),
    )


def as_pod(target: Target, node: KubeObject, options: NcclOptions) -> Target:
    """The target with what its Node can give a pod."""
    gpus = target.gpus
    if not claims_gpus(options):
        gpus = min(gpus, allocatable(node, GPU))  # time slicing advertises more than there are
    return replace(target, gpus=gpus, ranks=_ranks(gpus, options))


def _nvlink_joins_all(gpus: list[Gpu]) -> bool:
    for gpu in gpus:
        if not gpu["nvlinks"]:
            return False
        if len(gpus) > 2 and gpu["name"] and _BRIDGED.search(gpu["name"]):
            return False
    return True


def _ranks(gpus: int, options: NcclOptions) -> int:
    asked = options["ranks_per_node"]
    if asked is None:
        return gpus
    if options["backend"] == "nccl":
        # A rank without a GPU of its own would crash, and a good host would take the blame.
        return min(asked, gpus)
    return asked


def allocatable(node: KubeObject, resource: str) -> int:
    offered = node.get("status", {}).get("allocatable", {})
    return int(amount(offered.get(resource, 0)))
