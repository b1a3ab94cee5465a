"""Runs gpu_health_info on hosts, as the inventory configures it."""

from __future__ import annotations

from ...module_utils._common.foreign import AnsibleData
from .._common.fleet import Fleet


def health_options(fleet: Fleet, host: str) -> AnsibleData:
    given = fleet.host_variables(host, "gpufleet_health", "gpu_nvidia_smi", "gpu_fabric_ports")
    own = {"nvidia_smi": given["gpu_nvidia_smi"], "fabric_ports": given["gpu_fabric_ports"]}
    return {**own, **(given["gpufleet_health"] or {})}


def check_health(fleet: Fleet, hosts: list[str], timeout: int) -> dict[str, AnsibleData]:
    """Each host's result, fresh, as GPUs may have become busy since the play began."""
    arguments = {host: health_options(fleet, host) for host in hosts}
    return fleet.run_module("gpufleet.ops.gpu_health_info", arguments, timeout=timeout)
