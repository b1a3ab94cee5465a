"""The whole of a teardown, on hosts that are folders and in no cluster."""

from functools import partial

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._history import store
from ansible_collections.gpufleet.ops.plugins.module_utils._repair import progress
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import out_list
from ansible_collections.gpufleet.ops.plugins.module_utils._teardown import host, runs
from ansible_collections.gpufleet.ops.plugins.plugin_utils._history.reading import histories
from ansible_collections.gpufleet.ops.plugins.plugin_utils._history.recording import record
from ansible_collections.gpufleet.ops.plugins.plugin_utils._supervisor.out_hosts import (
    mark_out,
    out_hosts,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._teardown.teardown import tear_down
from tests.support.hosts import write_tree
from tests.support.options import options_of, refusal
from tests.support.scripted_fleet import ScriptedFleet, served

SERVED = {
    "_teardown_host": (host.clear, runs.runs_on, runs.forget),
    "_run_control": (out_list.list_out, out_list.mark_out, out_list.mark_in),
    "_repair_progress": (progress.read_progress, progress.replace_progress),
    "_history_store": store.SERVED,
}


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    def on_host(functions, name, options):
        monkeypatch.setenv("HOME", str(tmp_path / name))
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / name))
        return served(options, *functions)

    write_tree(tmp_path, {"a/gpufleet/bundles/x": "", "b/gpufleet/bundles/x": ""})
    modules = {f"gpufleet.ops.{name}": partial(on_host, SERVED[name]) for name in SERVED}
    return ScriptedFleet(["a", "b"], modules, groups={"orchestrator": ["localhost"]})


def run(fleet, *, check_mode=False, **options):
    return tear_down(options_of("teardown", **options), fleet, check_mode=check_mode)


def test_a_host_that_is_down_stops_no_other(fleet, tmp_path):
    fleet.down.add("a")
    bundles = tmp_path / "b/gpufleet/bundles"
    assert run(fleet, check_mode=True)["b"]["changed"]
    results = run(fleet)
    assert results["a"]["failed"]
    assert results["b"] == {
        "changed": True,
        "removed": [str(bundles)],
        "diff": {"before": f"{bundles}\n", "after": ""},
        "findings": [],
    }
    assert not run(fleet)["b"]["changed"]


def test_a_hosts_records_go_with_it_and_those_of_one_that_is_down_stay(fleet, tmp_path):
    event = {"code": "maintenance_out", "message": "Firmware."}
    mark_out(fleet, {"a": "firmware", "b": "firmware"})
    record(fleet, {"a": [event], "b": [event]}, None)
    write_tree(tmp_path, {"b/gpufleet/links/look.json": ""})
    fleet.down.add("a")

    foreseen = run(fleet, check_mode=True)["b"]["removed"]
    assert {"the maintenance of b", "the history of b"} < set(foreseen)
    assert run(fleet)["b"]["removed"] == foreseen
    assert list(out_hosts(fleet, ["a", "b"])) == ["a"]
    assert [len(each["events"]) for each in histories(fleet, ["a", "b"]).values()] == [1, 0]
    assert not (tmp_path / "b/gpufleet").exists()


def test_nothing_goes_if_the_orchestrator_cannot_tell_what_is_running(fleet, tmp_path):
    fleet.down.add("localhost")
    assert refusal(run, fleet).code == "unreachable"
    assert (tmp_path / "a/gpufleet/bundles/x").exists()


def test_checkpoints_go_only_when_asked_and_with_all_hosts_of_their_run(fleet, tmp_path):
    declared = []
    for name, hosts in (("inside", ["a", "b"]), ("partly", ["a", "other"])):
        write_tree(tmp_path / name, {f"trainkit.run-{name}": "", "step-1/rank-0.pt": ""})
        declared.append({"name": name, "hosts": hosts, "command": [f"--out={tmp_path / name}"]})
    fleet.variables["all"] = {"gpufleet_runs": declared}
    run(fleet)
    assert (tmp_path / "inside").exists()
    run(fleet, checkpoints=True)
    assert not (tmp_path / "inside").exists()
    assert (tmp_path / "partly/step-1/rank-0.pt").exists()
