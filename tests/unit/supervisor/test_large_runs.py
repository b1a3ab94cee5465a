"""What must not grow with the square of a run's hosts, by counts."""

import resource
from collections import Counter
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import nodes, orphans
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.checkpoints import (
    catalog,
    sources,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.journal import Journal
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.last_values import LastValues
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.steps import Steps
from tests.support.scripted_run import ScriptedRun

HOSTS = [f"n{number}" for number in range(1024)]


def test_neither_a_launch_nor_a_report_deals_with_all_hosts(tmp_path):
    run = ScriptedRun(tmp_path, HOSTS[:64], steps=4)
    for number, host in enumerate(run.hosts.values()):
        host.latency += number / 1000  # so that the reports come one by one
    with (
        mock.patch.object(Steps, "ranks", autospec=True, side_effect=Steps.ranks) as listing,
        mock.patch.object(Steps, "_start", autospec=True, side_effect=Steps._start) as start,
    ):
        assert run.to_the_end().status == "done"
    assert run.hosts_noted == 32 * 64
    assert listing.call_count < 6 * run.seconds
    assert max(len(call.args[1]) for call in start.call_args_list) <= 3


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
    keepers = catalog.keepers_of_copy("n0", HOSTS, ["spare"], racks, Counter())
    assert keepers == ["n900", *HOSTS[1:65], "spare"]
