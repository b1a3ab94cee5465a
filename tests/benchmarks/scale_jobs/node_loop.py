"""sweep, node_maintenance and repair, with the real stores in a temporary folder."""

from types import SimpleNamespace
from typing import Any
from unittest import mock

from ansible_collections.gpufleet.ops.plugins.module_utils._kube.api import Api
from ansible_collections.gpufleet.ops.plugins.plugin_utils._maintenance.task import maintain
from ansible_collections.gpufleet.ops.plugins.plugin_utils._repair.cases import RepairResult
from ansible_collections.gpufleet.ops.plugins.plugin_utils._repair.repair import repair
from ansible_collections.gpufleet.ops.plugins.plugin_utils._sweep.sweep import Sweep
from tests.benchmarks.scale_jobs import Work
from tests.support import burning_fleet
from tests.support.options import options_of
from tests.support.stored_run import StoredRun
from tests.support.whole_fleet import WholeFleet

_ONE_IN = 17  # hosts is really repaired: 6 of 102 and 60 of 1,024, which are whole waves


def sweep(size: int) -> Work:
    fleet = WholeFleet(size)
    fleet.ills["n1"] = burning_fleet.ONE_BIT
    options = options_of("fleet_sweep", budget=86400)

    def work() -> None:
        with mock.patch.object(Api, "of", return_value=fleet.api):
            result = Sweep(options, fleet, fleet.said.append, check_mode=False).run()
        assert result["bad_nodes"] == ["n1"], result["lines"]
        assert len(set().union(*fleet.jobs)) == size - 1, result["lines"]

    return work


def maintenance(size: int) -> Work:
    fleet = WholeFleet(size)

    def work() -> None:
        for state in ("out", "in"):
            options = options_of("node_maintenance", state=state)
            results = maintain(options, fleet, fleet.said.append, check_mode=False)
            outcomes = [(each["state"], each["changed"]) for each in results.values()]
            assert outcomes == [(state, True)] * size

    return work


def repair_check(size: int) -> Work:
    fleet = WholeFleet(size)
    training = fleet.batch[: size // 4]
    run = StoredRun(training, spares=fleet.batch[-2:])

    def work() -> None:
        with run.answering():
            results = _repair(fleet, check_mode=True)
        moved = [host for host, each in results.items() if "runs moved" in str(each["lines"])]
        assert moved == training
        assert [each["verdict"] for each in results.values()] == ["would_repair"] * size
        assert all(each["peer"] not in (None, host) for host, each in results.items())

    return work


def real_repair(size: int) -> Work:
    fleet = WholeFleet(size)
    named = fleet.batch[: max(2, size // _ONE_IN)]

    def work() -> None:
        results = _repair(fleet.with_hosts(named), check_mode=False)
        assert [each["verdict"] for each in results.values()] == ["returned"] * len(named)
        assert all(each["checks"]["nccl"] == "pass" for each in results.values())

    return work


def _repair(fleet: Any, *, check_mode: bool) -> dict[str, RepairResult]:
    options = options_of("node_repair", select="all")
    display: Any = SimpleNamespace(display=fleet.said.append, warning=fleet.said.append)
    with mock.patch.object(Api, "of", return_value=fleet.api):
        return repair(options, fleet, display, check_mode=check_mode)
