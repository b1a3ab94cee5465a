"""Runs gpu_health_info on hosts, as the inventory configures it."""

from __future__ import annotations

from typing import cast

from ...module_utils._common.foreign import AnsibleData
from ...module_utils._gpu.health.protocol import HealthResult
from .._common.fleet import Fleet
from .pool_ports import DEFAULT_POOL, revised_by_pools

INVENTORY_VARIABLES = ("gpufleet_health", "gpu_nvidia_smi", "gpu_fabric_ports")


def health_options(fleet: Fleet, host: str) -> AnsibleData:
    """What the inventory gives of HealthOptions for this host, unchecked and without defaults."""
    return options_from(fleet.host_variables(host, *INVENTORY_VARIABLES))


def options_from(given: AnsibleData) -> AnsibleData:
    """`given` has each of INVENTORY_VARIABLES; None for one that is not set."""
    options = {"nvidia_smi": given["gpu_nvidia_smi"], "fabric_ports": given["gpu_fabric_ports"]}
    options.update(given["gpufleet_health"] or {})
    return options


def pool_of(fleet: Fleet, host: str) -> str:
    return str(fleet.host_variables(host, "gpu_pool")["gpu_pool"] or DEFAULT_POOL)


def check_health(fleet: Fleet, hosts: list[str], timeout: int) -> dict[str, AnsibleData]:
    """Each host's result, fresh, as GPUs may have become busy since the play began.

    It is a HealthResult if it has the key `hardware`. Else `findings_of` says why it is none.
    The hosts are evidence for each other, as they are for the label gpu.health.
    """
    arguments = {host: health_options(fleet, host) for host in hosts}
    results = fleet.run_module("gpufleet.ops.gpu_health_info", arguments, timeout=timeout)

    checked = {}
    pools = {}
    for host, result in results.items():
        if "hardware" in result:
            checked[host] = cast(HealthResult, result)
            pools[host] = pool_of(fleet, host)
    for host, revised in revised_by_pools(checked, pools).items():
        results[host] = dict(revised)
    return results
