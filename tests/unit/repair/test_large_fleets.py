"""Work that goes through the fleet in waves must not read all of it for each."""

from collections import Counter
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._common import state
from ansible_collections.gpufleet.ops.plugins.module_utils._kube import cordon, kinds
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.api import Api
from ansible_collections.gpufleet.ops.plugins.plugin_utils._maintenance import maintenance
from ansible_collections.gpufleet.ops.plugins.plugin_utils._repair import selection
from ansible_collections.gpufleet.ops.plugins.plugin_utils._repair.repair import repair
from ansible_collections.gpufleet.ops.plugins.plugin_utils._repair.selection import Standing
from ansible_collections.gpufleet.ops.plugins.plugin_utils._supervisor import settings
from ansible_collections.gpufleet.ops.plugins.plugin_utils._supervisor.moves import HostsOfRuns
from ansible_collections.gpufleet.ops.plugins.plugin_utils._sweep.sweep import Sweep
from tests.support.options import options_of
from tests.support.probed_fleet import HEALTH_MODULE
from tests.support.stored_run import StoredRun
from tests.support.whole_fleet import WholeFleet

STANDINGS = st.builds(Standing, st.sampled_from("pq"), cordoned=st.booleans())


@pytest.fixture
def fleet(monkeypatch, tmp_path):
    made = WholeFleet(40)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(Api, "of", lambda options: made.api)
    return made


def rehearse(fleet):
    display = SimpleNamespace(display=fleet.said.append, warning=fleet.said.append)
    return repair(options_of("node_repair", select="all"), fleet, display, check_mode=True)


def repair_for_real(fleet, hosts, say=print, **given):
    display = SimpleNamespace(display=say, warning=say)
    options = options_of("node_repair", select="all", **given)
    results = repair(options, fleet.with_hosts(hosts), display, check_mode=False)
    return [each["verdict"] for each in results.values()]


def test_a_repair_visits_the_pool_once_and_lists_the_nodes_twice_a_wave(fleet, monkeypatch):
    variables = mock.create_autospec(
        WholeFleet.host_variables, side_effect=WholeFleet.host_variables
    )
    monkeypatch.setattr(WholeFleet, "host_variables", variables)
    fleet.variables["all"]["nccl_validate_enabled"] = False
    assert repair_for_real(fleet, ["n0", "n1"], at_once=1) == ["returned"] * 2
    assert Counter(fleet.calls)[HEALTH_MODULE, "n39"] == 2  # for its pool's health, and as a peer
    assert sum(call.args[1] == "n39" for call in variables.call_args_list) <= 4
    assert fleet.api.node_lists == 2 + 2 * 2
    assert fleet.api.pod_lists == 1


@pytest.mark.parametrize(
    "closing",
    [
        {"spec": {"unschedulable": True}},
        {"spec": {"taints": [{"key": cordon.QUARANTINE_TAINT}]}},
        {"metadata": {"annotations": {cordon.OUT: "firmware"}}},
    ],
    ids=["cordon", "taint", "annotation"],
)
def test_a_node_that_someone_closes_between_waves_counts(fleet, closing):
    def say(line):
        if line.startswith("Putting back"):
            fleet.api.merge(kinds.NODE, "n39", closing)

    fleet.variables["all"].update(nccl_validate_burn=False, nccl_validate_enabled=False)
    verdicts = repair_for_real(fleet, ["n0", "n1"], say, max_out_percent=0)
    assert verdicts == ["returned", "not_started"]


def test_a_rehearsal_of_twenty_waves_looks_at_the_fleet_no_more_than_one_would(fleet):
    results = rehearse(fleet)
    assert [results[host]["peer"] for host in ("n0", "n1", "n2", "n39")] == ["n2", "n2", "n0", "n0"]
    calls = Counter(fleet.calls)
    assert calls[HEALTH_MODULE, "n39"] <= 3
    assert calls["gpufleet.ops._run_control", "localhost"] <= 5
    assert fleet.api.node_lists <= 4


def test_moves_are_rehearsed_for_each_wave_that_trains_as_the_spares_come_back(fleet, monkeypatch):
    asked = []

    def plan_moves(_fleet, hosts, **_how):
        asked.append(hosts)
        return []

    runs = HostsOfRuns(training={"n1": ["llama"], "n4": ["llama"]}, spare={})
    monkeypatch.setattr(maintenance, "hosts_of_runs", lambda _fleet, _hosts: runs)
    monkeypatch.setattr(maintenance, "plan_moves", plan_moves)
    rehearse(fleet)
    assert asked == [["n0", "n1"], ["n4", "n5"]]


def test_the_supervisor_is_zipped_at_most_once_for_the_moves_of_all_waves(fleet, monkeypatch):
    monkeypatch.setattr(settings, "bundle", mock.Mock(wraps=settings.bundle))
    with StoredRun(["n0", "n2", "n4"], spares=["n39"]).answering():
        results = rehearse(fleet)
    assert "n4 runs moved - scripted" in results["n4"]["lines"]
    assert settings.bundle.call_count <= 1


def test_a_sweep_reads_the_last_verdicts_only_to_store_them_and_lift_a_gate(fleet, monkeypatch):
    monkeypatch.setattr(state, "load", mock.Mock(wraps=state.load))
    options = options_of("fleet_sweep", batch=8, checks=["burn"])
    Sweep(options, fleet.with_hosts(fleet.batch[:16]), print, check_mode=False).run()
    paths = [call.args[0] for call in state.load.call_args_list]
    reads = Counter(path.parent.name for path in paths if path.name == "history.json")
    assert reads == {"burn": 2 * 2}


def test_a_sweep_does_not_list_the_nodes_for_each_batch(fleet):
    options = options_of("fleet_sweep", batch=8, checks=["burn"])
    result = Sweep(options, fleet, fleet.said.append, check_mode=False).run()
    assert all(each["verdicts"] == {"burn": "pass"} for each in result["hosts"].values())
    assert fleet.api.node_lists <= 3


@given(st.dictionaries(st.sampled_from("abcdefgh"), STANDINGS), st.integers(1, 3), st.data())
def test_the_rehearsed_waves_are_those_of_a_repair_that_all_pass(standings, at_once, data):
    waiting = [host for host in standings if data.draw(st.booleans())]
    waves, refusals = selection.all_waves(waiting, standings, [], at_once, 50)
    for wave in waves:
        assert selection.next_wave(waiting, standings, [], at_once, 50).hosts == wave
        waiting = [host for host in waiting if host not in wave]
        standings = standings | {host: Standing(standings[host].pool) for host in wave}
    assert selection.next_wave(waiting, standings, [], at_once, 50) == selection.Turn([], refusals)
