"""Work that goes through the fleet in waves must not read all of it for each."""

from collections import Counter
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._kube.api import Api
from ansible_collections.gpufleet.ops.plugins.plugin_utils._maintenance import maintenance
from ansible_collections.gpufleet.ops.plugins.plugin_utils._repair import selection
from ansible_collections.gpufleet.ops.plugins.plugin_utils._repair.repair import repair
from ansible_collections.gpufleet.ops.plugins.plugin_utils._repair.selection import Standing
from ansible_collections.gpufleet.ops.plugins.plugin_utils._supervisor.moves import HostsOfRuns
from ansible_collections.gpufleet.ops.plugins.plugin_utils._sweep.sweep import Sweep
from tests.support.options import options_of
from tests.support.probed_fleet import HEALTH_MODULE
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
