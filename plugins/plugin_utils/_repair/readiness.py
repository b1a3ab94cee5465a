"""Waits until hosts can be checked: for the driver, for the Node, and for its device plugins."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace

from ...module_utils._common.findings import Finding
from ...module_utils._common.foreign import KubeObject
from ...module_utils._common.module import request
from ...module_utils._common.text import duration
from ...module_utils._kube import dra
from ...module_utils._kube.api import Api
from ...module_utils._kube.kinds import NODE, POD, title_of
from ...module_utils._kube.networks import is_rdma
from ...module_utils._kube.nodes import is_ready, node_not_found
from ...module_utils._kube.quantity import MILLI, in_milli
from ...module_utils._kube.requests import UNFINISHED, is_gpu
from ...module_utils._repair.readiness import HostReadiness, read_readiness
from .._common.fleet import Answer, Fleet, ask
from .._nccl.manifests import CHECK_LABEL
from .node_module import NODE_MODULE, hardware_options

_POLL_SECONDS = 2
_SMI_CALLS = 4  # at most, each with a timeout of its own


def await_ready(
    fleet: Fleet, api: Api | None, hosts: list[str], timeout: float
) -> dict[str, list[Finding]]:
    """For each host, what it still lacked after `timeout` seconds; nothing if it is ready.

    It also waits out a check that an interrupted repair has left running, which ends by itself.
    """
    options = {host: hardware_options(fleet, host) for host in hosts}
    slowest_call = max((each["timeout"] for each in options.values()), default=0)
    findings: dict[str, list[Finding]] = {host: [] for host in hosts}
    waiting = list(hosts)
    deadline = time.monotonic() + timeout
    while waiting:
        requests = {host: request(read_readiness, options=options[host]) for host in waiting}
        answers = ask(fleet, NODE_MODULE, requests, timeout=round(_SMI_CALLS * slowest_call))
        is_last_look = time.monotonic() >= deadline
        waiting = []
        for host, answer in answers.items():
            obstacle = _obstacle(api, host, fleet.node_name(host), answer)
            is_settling = answer.reply is not None and answer.reply["is_settling"]
            if obstacle and is_last_look:
                message = f"{host} is not ready after {duration(timeout)}. {obstacle.message}"
                findings[host].append(replace(obstacle, message=message, host=host))
            elif (obstacle or is_settling) and not is_last_look:
                waiting.append(host)  # a link that stays down is for the health check to judge
        if waiting:
            time.sleep(_POLL_SECONDS)
    return findings


def _obstacle(
    api: Api | None, host: str, name: str, answer: Answer[HostReadiness]
) -> Finding | None:
    if answer.reply is None:
        return answer.findings[0]
    if answer.reply["driver_fault"]:
        return Finding.from_dict(answer.reply["driver_fault"])
    if answer.reply["runs_a_check"]:
        return _still_checked(host, "over SSH")
    if api is None:
        return None

    node = api.get(NODE, name)
    if node is None:
        return node_not_found(name, [])
    obstacle = _kubelet_obstacle(node, answer.reply["boot_id"]) or _device_obstacle(api, node)
    if obstacle:
        return obstacle
    on_node = f"{UNFINISHED},spec.nodeName={name}"
    for pod in api.each(POD, fieldSelector=on_node, labelSelector=CHECK_LABEL):
        return _still_checked(host, f"in the pod {title_of(pod)}")
    return None


def _kubelet_obstacle(node: KubeObject, boot_id: str) -> Finding | None:
    """After a quick reboot the Node still shows all that it did before."""
    name = node["metadata"]["name"]
    fix = f"See `kubectl describe node {name}` and the kubelet's log."
    reported = node.get("status", {}).get("nodeInfo", {}).get("bootID")
    if reported and reported != boot_id:
        message = f"The kubelet of {name} has not reported since the host booted."
        return Finding("node_not_ready", message, fix)
    if not is_ready(node):
        return Finding("node_not_ready", f"The Node {name} is not Ready.", fix)
    return None


def _device_obstacle(api: Api, node: KubeObject) -> Finding | None:
    """A kubelet that starts offers none of a plugin's devices until that plugin is back."""
    name = node["metadata"]["name"]
    gpus, offered_gpus = _devices(node, is_gpu)
    if not offered_gpus and not _dra_offers_gpus(api, name):
        fix = "Check the pod of the NVIDIA device plugin, or of the DRA driver, on it."
        return Finding("no_gpus_advertised", f"The Node {name} offers no GPU.", fix)
    if 0 < offered_gpus < gpus:
        message = f"The Node {name} offers only {offered_gpus} of its {gpus} GPUs."
        fix = "The log of the NVIDIA device plugin's pod says why it holds the others back."
        return Finding("devices_not_advertised", message, fix)

    adapters, offered_adapters = _devices(node, is_rdma)
    if adapters and not offered_adapters:
        message = f"The Node {name} offers none of its {adapters} RDMA devices."
        return Finding("devices_not_advertised", message, "Check their device plugin's pod on it.")
    return None


def _devices(node: KubeObject, is_wanted: Callable[[str], bool]) -> tuple[int, int]:
    """How many the Node has, and how many of those it offers."""
    counts = []
    for field in ("capacity", "allocatable"):
        amounts = in_milli(node.get("status", {}).get(field))
        counts.append(sum(amounts[name] for name in amounts if is_wanted(name)) // MILLI)
    return counts[0], counts[1]


def _dra_offers_gpus(api: Api, name: str) -> bool:
    published = dra.Reader(api).devices(name).get(name)
    return published is not None and any(device.is_offered for device in published.devices)


def _still_checked(host: str, where: str) -> Finding:
    message = f"An earlier check still runs on {host}, {where}."
    return Finding("host_in_use", message, "Run again when it has ended.")
