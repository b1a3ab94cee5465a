import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common import state
from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import FleetError
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.job import Job
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.journal import (
    Attempt,
    Journal,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.node.files import NodeFiles
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.run_folder import RunFolder
from ansible_collections.gpufleet.ops.plugins.module_utils._teardown import host, runs
from tests.support.hosts import write_tree


@pytest.fixture(autouse=True)
def _own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


def clear(outputs=None, stopped=(), *, check_mode=False):
    return host.clear([], outputs or {}, list(stopped), check_mode=check_mode)["removed"]


def test_only_the_checkpoints_that_the_runs_alone_saved_go(tmp_path):
    writers = {
        "mine": ["a"],
        "both": ["a", "b"],
        "pretrained": ["earlier"],
        "shared": ["a", "other"],
        "by-hand": [],
    }
    for folder, names in writers.items():
        files = [
            "trainkit.id",
            "model.pt",
            "step-1/rank-0.pt",
            *(f"trainkit.run-{name}" for name in names),
        ]
        files += ["trainkit.saved", "trainkit.live-7-a", "step-1-branch-1/rank-1.json"]
        files += ["set-aside/step-2-rank-0-ab/rank-0.pt", ".incoming.gpufleet/step-3-a/rank-0.pt"]
        write_tree(tmp_path / folder, dict.fromkeys(files, b""))
    outputs = {
        "a": [str(tmp_path / folder) for folder in (*writers, "absent", "mine/model.pt")],
        "b": [],
    }
    assert (
        clear(outputs, check_mode=True)
        == clear(outputs)
        == [str(tmp_path / "mine"), str(tmp_path / "both")]
    )
    assert {path.parts[-3] for path in tmp_path.glob("*/step-1/*")} == {
        "pretrained",
        "shared",
        "by-hand",
    }
    assert [path.name for path in (tmp_path / "mine").iterdir()] == ["model.pt"]


@pytest.mark.parametrize("check_mode", [False, True])
def test_a_host_between_two_attempts_of_another_run_is_refused(check_mode):
    with (
        NodeFiles("theirs").claim("1234"),
        pytest.raises(FleetError, match="theirs is still training"),
    ):
        clear(stopped=["ours"], check_mode=check_mode)
    assert clear(check_mode=check_mode)


def test_a_stopped_run_may_still_train_only_in_a_dry_run():
    files = NodeFiles("ours")
    with files.claim("1234"), state.locked(files.lock):
        assert clear(stopped=["ours"], check_mode=True)
        with pytest.raises(FleetError, match="ours is still training"):
            clear(stopped=["ours"])


def test_a_transfer_keeps_its_files():
    job = Job("/data")
    job.folder.mkdir(parents=True)
    progress = {"expected": 9, "moved": {"origin": 1, "peers": 0}, "serving": False}
    job.report("1", progress)
    with pytest.raises(FleetError, match="being staged"):
        clear()
    result = {"digest": "sha256:ab", "files": 1, "bytes": 9, "path": "/v", "changed": True}
    job.report("1", {**progress, "result": result})
    assert clear() == [str(job.folder.parent)]


def test_a_run_is_these_hosts_only_if_their_addresses_are_its_own():
    folder = RunFolder("run")
    folder.path.mkdir(parents=True)
    declared = {"a": "a 10.0.0.1", "b": "b 10.0.0.2"}
    folder.write(
        Journal("run", "1", {}, attempts=[Attempt(1, ["a", "spare"], 0)], addresses=declared)
    )
    assert runs.runs_on({"a": "a 10.0.0.1", "spare": "spare 10.0.0.3"})["runs"] == {
        "run": "running"
    }
    assert runs.runs_on({"a": "a 10.9.0.1", "spare": "spare 10.9.0.3"})["runs"] == {}
    assert runs.runs_on(declared)["runs"] == {}


@pytest.mark.parametrize("check_mode", [False, True])
def test_the_bytecode_goes_from_hosts_and_orchestrator_and_is_no_change(check_mode):
    for tear_down in (clear, lambda **mode: runs.forget([], **mode)["removed"]):
        write_tree(state.state_home(), {"bytecode/some": b"code"})
        assert tear_down(check_mode=check_mode) == []
        assert state.state_home().exists() == check_mode
