"""Runs gpu_health_info on hosts, as the inventory configures it."""

from __future__ import annotations

from ...module_utils._common.foreign import AnsibleData
from .._common.fleet import Fleet


def health_options(fleet: Fleet, host: str) -> AnsibleData:
    """What the inventory gives of HealthOptions for this host, unchecked and without defaults."""
    given = fleet.host_variables(host, "gpufleet_health", "gpu_nvidia_smi", "gpu_fabric_ports")
    options = {"nvidia_smi": given["gpu_nvidia_smi"], "fabric_ports": given["gpu_fabric_ports"]}
    options.update(given["gpufleet_health"] or {})
    return options


def check_health(fleet: Fleet, hosts: list[str], timeout: int) -> dict[str, AnsibleData]:
    """Each host's result, fresh, as GPUs may have become busy since the play began.

    It is a HealthResult if it has the key `hardware`. Else `findings_of` says why it is none.
    """
    arguments = {host: health_options(fleet, host) for host in hosts}
    return fleet.run_module("gpufleet.ops.gpu_health_info", arguments, timeout=timeout)
