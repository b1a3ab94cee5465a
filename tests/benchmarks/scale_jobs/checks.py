"""The checks with a few bad hosts, health's comparison of a pool, and the roles of a transfer."""

import copy
import json
from typing import Any

from ansible_collections.gpufleet.ops.plugins.plugin_utils._dataset import swarm
from ansible_collections.gpufleet.ops.plugins.plugin_utils._gpu.fleet_health import health_of_fleet
from tests.benchmarks.scale_jobs import Work
from tests.support import burning_fleet, platforms, probed_fleet
from tests.support.wired_fleet import WiredFleet

_RACK = 4  # hosts


def nccl(size: int) -> Work:
    fleet = probed_fleet.ProbedFleet(size, _RACK)
    fleet.faults = {"n1": probed_fleet.SLOW, f"n{size - 2}": probed_fleet.HANGING}
    fleet.faults[f"n{size // 2}"] = probed_fleet.WRONG_SUM
    return lambda: _require_failed(fleet.check(), set(fleet.faults))


def nccl_all_slow(size: int) -> Work:
    """Without racks, as then any host may be any suspect's partner."""
    fleet = probed_fleet.ProbedFleet(size)
    fleet.faults = dict.fromkeys(fleet.hardware, probed_fleet.SLOW)
    return lambda: _require_inconclusive(fleet.check())


def rdma_dead_rail(size: int) -> Work:
    fleet = WiredFleet(size)
    fleet.silent = {(host, "mlx5_0") for host in fleet.shapes}
    return lambda: _require_inconclusive(fleet.check())


def rdma(size: int) -> Work:
    fleet = WiredFleet(size, rack_size=_RACK)
    bad = {"h1", f"h{size // 2}"}
    fleet.silent = {(host, "mlx5_0") for host in bad}
    return lambda: _require_failed(fleet.check(), bad)


def burn(size: int) -> Work:
    fleet = burning_fleet.BurningFleet(size)
    fleet.ills = {"n1": burning_fleet.SLOW, f"n{size - 2}": burning_fleet.ONE_BIT}
    fleet.ills[f"n{size // 2}"] = burning_fleet.ALL_SLOW
    return lambda: _require_failed(fleet.burn(), set(fleet.ills))


def health(size: int) -> Work:
    healthy = platforms.checked(platforms.WITH_A_FABRIC["DGX H100"])
    hosts: Any = {f"n{number}": {"checked": copy.deepcopy(healthy)} for number in range(size)}
    odd = set(list(hosts)[1::32])
    for host in odd:
        hosts[host]["checked"]["hardware"]["gpus"].pop()

    def work() -> None:
        findings = health_of_fleet(hosts, "checked")["findings"]
        assert {finding["host"] for finding in findings} == odd

    return work


def staging(size: int) -> Work:
    empty = {"held": None, "foreign": False, "needs_cleanup": False}
    nodes: Any = {f"gpu-{number:04}": empty for number in range(size)}

    def work() -> None:
        roles = swarm.roles(nodes, swarm.Wanted(is_archive=False, source="s"), peers=True)
        sent = {host: json.dumps(role) for host, role in roles.items()}
        assert all(host in sent[host] for host in nodes)

    return work


def _require_inconclusive(results: dict[str, Any]) -> None:
    assert {result["verdict"] for result in results.values()} == {"inconclusive"}


def _require_failed(results: dict[str, Any], bad: set[str]) -> None:
    verdicts = {host: result["verdict"] for host, result in results.items()}
    others = {host: verdict for host, verdict in verdicts.items() if verdict != "pass"}
    assert others == dict.fromkeys(bad, "fail"), others
