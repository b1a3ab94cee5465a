"""What the tasks that run once for the fleet cost the controller, on ten times the hosts."""

import json
import subprocess
import sys
from collections.abc import Iterator
from typing import TypedDict

from tests.benchmarks.measure import Ratio
from tests.lab.paths import CHECKOUT

_BASELINE = 4  # hosts
_FEW = 102
_MANY = 1024


class Cost(TypedDict):
    seconds: float  # of processor time, in ansible-playbook and all its workers
    mebibytes: float  # of the largest of those


def measure() -> Iterator[Ratio]:
    costs = [_cost_of_each_run(hosts) for hosts in (_BASELINE, _FEW, _MANY)]
    for run in costs[0]:
        yield _growth(f"time in {run}", "s", *(cost[run]["seconds"] for cost in costs))
        yield _growth(f"memory in {run}", "MiB", *(cost[run]["mebibytes"] for cost in costs))


def _growth(what: str, unit: str, baseline: float, few: float, many: float) -> Ratio:
    """What any fleet costs flatters the ratio, so the figures say what one more host costs."""
    each_of_few = (few - baseline) / (_FEW - _BASELINE)
    each_of_many = (many - baseline) / (_MANY - _BASELINE)
    return Ratio(
        f"the controller's {what}, {_MANY:,} hosts against {_FEW}",
        many / few,
        f"{many:.1f} and {few:.1f} {unit}; "
        f"{each_of_many:.3f} and {each_of_few:.3f} for each host beyond {_BASELINE}",
        at_most=12,
    )


def _cost_of_each_run(hosts: int) -> dict[str, Cost]:
    command = [sys.executable, "-m", "tests.benchmarks.controller_play", str(hosts)]
    costs: dict[str, Cost] = json.loads(subprocess.check_output(command, cwd=CHECKOUT))
    return costs
