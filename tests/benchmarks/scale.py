"""What the supervisor, the checks and the node loop cost on ten times the hosts."""

import json
import subprocess
import sys
from collections.abc import Iterator

from tests.benchmarks.controller import Cost
from tests.benchmarks.measure import Ratio
from tests.lab.paths import CHECKOUT

_BASELINE = 8  # hosts
_FEW = 102
_MANY = 1024

# Each names its function in scale_jobs.
_JOBS = {
    "a run's launch and 10 steps": "runs.watching",
    "a crash and its relaunch": "runs.relaunch",
    "a spare taking over": "runs.takeover",
    "a planned move": "runs.move",
    "a silence of all hosts": "runs.silence",
    "three saves by every host, and their copies": "runs.sharded_saves",
    "three saves by rank 0, and a restore after its loss": "runs.restore",
    "three saves to a shared folder, and a restore": "runs.shared_restore",
    "the NCCL check": "checks.nccl",
    "the NCCL check, all hosts slow": "checks.nccl_all_slow",
    "the RDMA check": "checks.rdma",
    "the RDMA check, a rail dead": "checks.rdma_dead_rail",
    "the burn check": "checks.burn",
    "comparing a pool's health": "checks.health",
    "the roles of a transfer": "checks.staging",
    "a sweep": "node_loop.sweep",
    "maintenance, out and in": "node_loop.maintenance",
    "repair --check": "node_loop.repair_check",
    "a repair of one host in 17": "node_loop.real_repair",
}


def measure() -> Iterator[Ratio]:
    for title, job in _JOBS.items():
        sizes = map(str, (_BASELINE, _FEW, _MANY))
        command = [sys.executable, "-m", "tests.benchmarks.scale_jobs", job, *sizes]
        costs: list[Cost] = json.loads(subprocess.check_output(command, cwd=CHECKOUT))
        yield _time(title, *(cost["seconds"] for cost in costs))
        yield _memory(title, *(cost["mebibytes"] for cost in costs[1:]))


def _time(title: str, baseline: float, few: float, many: float) -> Ratio:
    """Without what a fleet of no hosts would cost, which would flatter the ratio."""
    each_of_few = (few - baseline) / (_FEW - _BASELINE)
    fixed = max(baseline - _BASELINE * each_of_few, 0)
    return Ratio(
        f"the time of {title}, {_MANY:,} hosts against {_FEW}",
        (many - fixed) / (few - fixed),
        f"{many:.3g} and {few:.3g} s, each less a fixed {fixed:.3g}",
        at_most=12,
    )


def _memory(title: str, few: float, many: float) -> Ratio:
    """Of the work alone. Peaks do not add up, so no fixed part can be taken off."""
    return Ratio(
        f"the memory of {title}, {_MANY:,} hosts against {_FEW}",
        many / few,
        f"{many:.3g} and {few:.3g} MiB",
        at_most=12,
    )
