"""The whole of a teardown, on hosts that are folders and in no cluster."""

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._teardown import host, runs
from ansible_collections.gpufleet.ops.plugins.plugin_utils._teardown.teardown import tear_down
from tests.support.hosts import write_tree
from tests.support.options import options_of, refusal
from tests.support.scripted_fleet import ScriptedFleet, served


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    def on_host(name, options):
        monkeypatch.setenv("HOME", str(tmp_path / name))
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / name))
        return served(options, host.clear, runs.runs_on, runs.forget)

    write_tree(tmp_path, {"a/gpufleet/bundles/x": "", "b/gpufleet/bundles/x": ""})
    return ScriptedFleet(["a", "b"], {"gpufleet.ops._teardown_host": on_host})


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
