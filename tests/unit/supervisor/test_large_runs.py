"""What must not grow with the square of a run's hosts, by counts."""

import gc
import resource
from statistics import median
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import nodes, orphans
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.checkpoints import (
    briefing,
    keepers,
    snapshots,
    sources,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.checkpoints.folders import (
    Folders,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.journal import Journal
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.last_values import LastValues
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.steps import Steps
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.watch import Watch
from tests.support.scripted_run import ScriptedRun

HOSTS = [f"n{number}" for number in range(1024)]


def test_neither_a_launch_nor_a_report_deals_with_all_hosts(tmp_path):
    run = ScriptedRun(tmp_path, HOSTS[:64], steps=4)
    for number, host in enumerate(run.hosts.values()):
        host.latency += number / 1000  # so that the reports come one by one
    with _counted(Steps, "ranks") as listing, _counted(Steps, "_start") as start:
        assert run.to_the_end().status == "done"
    assert run.hosts_noted == 32 * 64
    assert listing.call_count < 6 * run.seconds
    assert max(len(call.args[1]) for call in start.call_args_list) <= 3


def test_a_silent_host_does_not_look_at_all_the_others(tmp_path):
    run = ScriptedRun(tmp_path, HOSTS[:32], steps=16, node_timeout=4)
    run.at(3.5, run.cut, run.hosts)
    run.at(14, run.heal, run.hosts)
    with _counted(Watch, "_silence_of") as looks, _counted(Watch, "_may_still_train") as doubts:
        assert [attempt.cause for attempt in run.to_the_end().attempts] == ["none"]
    assert doubts.call_count >= 32
    assert looks.call_count <= 2 * doubts.call_count


@pytest.mark.parametrize("layout", ["shards", "rank 0", "shared", "shared in pairs"])
def test_saves_cost_a_host_no_more_in_a_larger_run(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(briefing, "_RECORDERS", 1)
    few_bytes, few_lookups = _cost_of_saves(tmp_path / "few", HOSTS[10:20], layout)
    many_bytes, many_lookups = _cost_of_saves(tmp_path / "many", HOSTS[10:40], layout)
    assert many_bytes < 1.02 * few_bytes
    assert many_lookups < 1.1 * few_lookups


def _cost_of_saves(folder, hosts, layout):
    """For each host, the bytes to and from it, and how often a disk is looked up."""
    run = ScriptedRun(folder, hosts, steps=7, checkpoint_dir="/saves")
    if layout == "rank 0":
        run.writers = slice(1)
    sharing = {"shared": len(hosts), "shared in pairs": 2}.get(layout, 1)
    for node_rank, host in enumerate(hosts):
        run.hosts[host].disk = run.hosts[hosts[node_rank - node_rank % sharing]].disk
    if layout in ("rank 0", "shared"):  # shards are all restored to each host
        run.at(8.5, run.crash, hosts[1], "cuda_oom")
    with (
        mock.patch.multiple(snapshots, _LOOK_EVERY=2, _LOOK_AGAIN=2),
        _counted(Folders, "disk_of") as lookups,
    ):
        newest = run.to_the_end().checkpoints.newest
    assert (newest["step"], newest["safe"]) == (5, True)
    carried = median(host.bytes_carried for host in run.hosts.values())
    return carried, lookups.call_count / len(hosts)


def _counted(owner, name):
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


def test_garbage_is_collected_more_seldom_for_as_long_as_many_hosts_are_watched(tmp_path):
    before = gc.get_threshold()
    meanwhile = []
    run = ScriptedRun(tmp_path, HOSTS[:32], steps=2)
    run.at(1, lambda: meanwhile.extend(gc.get_threshold()))
    run.to_the_end()
    assert meanwhile == [3200, *before[1:]]
    assert gc.get_threshold() == before


@given(st.lists(st.tuples(st.sampled_from("abc"), st.lists(st.integers(0, 3)))))
def test_the_distinct_values_are_those_that_the_hosts_said_last(said):
    values = LastValues()
    for host, of_host in said:
        values.replace(host, of_host)
    assert sorted(values.distinct()) == sorted(set().union(*dict(said).values()))


@pytest.mark.parametrize(("listed", "hosts"), [(["x", "a", "b"], "xab"), ([], "dab")])
def test_a_lost_journal_is_made_anew_though_few_hosts_have_the_list(listed, hosts):
    note = {"identity": {}, "datasets": {}, "started": 1, "launch": 1, "code": None}
    recalled = {
        "a": {"node_rank": 1, "record": {"note": {**note, "hosts": []}}},
        "b": {"node_rank": 2, "record": {"note": {**note, "hosts": listed}}},
    }
    settings = {"name": "r", "hosts": ["d", "e", "f"], "checkpoint_dir": None}
    assert orphans._journal_of("id-1", recalled, settings).last_hosts == list(hosts)


@pytest.mark.parametrize("hard", [2000, 524288])
def test_the_limit_on_open_files_is_raised_for_the_links(monkeypatch, hard):
    limits = [(1024, hard)]
    monkeypatch.setattr(resource, "getrlimit", lambda _kind: limits[-1])
    monkeypatch.setattr(resource, "setrlimit", lambda _kind, limit: limits.append(limit))
    settings = {"routes": {host: {"command": [], "python": []} for host in HOSTS}, "bundle": ""}
    nodes.Nodes(settings, Journal("r", "id", {}))._link("n0")
    assert limits[-1][0] >= min(6 * len(HOSTS), hard)
    assert limits[-1][0] <= limits[-1][1] == hard


def test_a_part_that_all_hosts_have_is_offered_from_a_few_and_its_stored_copies_first():
    opened = {host: {"parts": ["p", "old"], "stored": []} for host in HOSTS}
    opened["n900"]["stored"] = ["p"]
    found = sources.sources_of({"parts": ["p", "lost"]}, opened)
    assert found["p"].offered() == ["n900", *HOSTS[:15]]
    assert found["lost"].offered() == []


def test_a_few_keepers_are_weighed_and_another_rack_is_found_however_far():
    racks = {**dict.fromkeys(HOSTS, "near"), "n900": "far"}
    assert keepers.Keepers(HOSTS, ["spare"], racks).of("n0") == ["n900", *HOSTS[1:65], "spare"]


@given(st.lists(st.sampled_from(["one", "two", "three", None]), min_size=1, max_size=12))
def test_the_keepers_are_the_hosts_that_follow_and_those_in_other_racks_first(rack_names):
    racks = dict(zip(HOSTS, rack_names, strict=False))
    hosts = list(racks)
    found = keepers.Keepers(hosts, [], racks)
    for node_rank, origin in enumerate(hosts):
        following = hosts[node_rank + 1 :] + hosts[:node_rank]
        elsewhere = [host for host in following if racks[host] not in (racks[origin], None)]
        assert found.of(origin) == list(dict.fromkeys(elsewhere + following))


@pytest.mark.parametrize("rack", ["one", None])
def test_the_search_for_another_rack_does_not_visit_each_host(rack):
    racks = mock.MagicMock(wraps=dict.fromkeys(HOSTS, rack))
    found = keepers.Keepers(HOSTS, [], racks)
    racks.reset_mock()
    assert found.of("n0") == HOSTS[1:65]
    assert racks.get.call_count < 70
