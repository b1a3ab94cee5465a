"""The health of hosts in the light of their whole pools, which --limit does not narrow."""

from __future__ import annotations

from collections.abc import Mapping
from typing import cast

from ...module_utils._common.findings import Finding
from ...module_utils._gpu.health.protocol import HealthResult
from .._common.fleet import Fleet, findings_of
from .._gpu.host_health import health_options
from .._gpu.pool_ports import revised_by_pools

_PATIENCE = 300  # seconds; nvidia-smi is slow on a sick host


class PoolHealth:
    """It keeps each host's last result, so that a pool is read once and not for every wave."""

    def __init__(self, fleet: Fleet, pools: Mapping[str, str]) -> None:
        self._fleet = fleet
        self._pools = pools
        self._own_results: dict[str, HealthResult] = {}
        self.results: dict[str, HealthResult] = {}  # as their pools revise them

    def with_pool_mates(self, hosts: list[str]) -> list[str]:
        pools = {self._pools[host] for host in hosts}
        return [host for host, pool in self._pools.items() if pool in pools]

    def check(self, hosts: list[str]) -> dict[str, list[Finding]]:
        """A host that cannot be checked gets an error, and has no result."""
        arguments = {host: health_options(self._fleet, host) for host in hosts}
        module = "gpufleet.ops.gpu_health_info"
        replies = self._fleet.run_module(module, arguments, timeout=_PATIENCE)
        for host, reply in replies.items():
            if "hardware" in reply:
                self._own_results[host] = cast(HealthResult, reply)
            else:
                self._own_results.pop(host, None)
        self.results = {**self._own_results, **revised_by_pools(self._own_results, self._pools)}

        findings = {}
        for host, reply in replies.items():
            findings[host] = findings_of(host, dict(self.results.get(host, reply)))
        return findings
