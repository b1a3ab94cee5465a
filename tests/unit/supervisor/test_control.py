"""A real supervisor and agent on this machine, around a shell script in torchrun's place."""

import json
import sys

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import control, process
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.run_folder import RunFolder
from ansible_collections.gpufleet.ops.plugins.plugin_utils._common.orchestrator import (
    CONTROL_MODULE,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._supervisor.run import Run
from tests.support.options import options_of
from tests.support.scripted_fleet import ScriptedFleet, served


class LocalFleet(ScriptedFleet):
    def route_to(self, host):
        python = ["exec", sys.executable]
        return {"command": ["/bin/sh", "-c"], "python": python, "address": "127.0.0.1"}


def run_control(host, options):
    return served(options, control.start, control.stop, control.await_news)


@pytest.fixture
def reconcile(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    fleet = LocalFleet("a", {CONTROL_MODULE: run_control})
    torchrun = tmp_path / "torchrun"

    def reconcile(script=None, **given):
        if script:
            torchrun.write_text(f"#!/bin/sh\n{script}\n")
            torchrun.chmod(0o755)
        options = options_of(
            "supervised_run",
            name="run",
            hosts=["a"],
            command=["train.py"],
            torchrun=str(torchrun),
            chdir=str(tmp_path),
            nproc_per_node=1,
            require_cuda=False,
            standby=False,
            observe=False,
            stop_timeout=0,
            ignore_preflight=["logind_kills", "gpus_busy"],
            **given,
        )
        return Run(options, fleet, print, check_mode=False).reconcile()

    yield reconcile
    reconcile(state="stopped")


def test_a_run_is_resumed_after_a_crash(reconcile):
    result = reconcile('echo "step ${GPUFLEET_ATTEMPT}0"; [ $GPUFLEET_ATTEMPT = 2 ]', wait=True)
    assert (result["status"], result["changed"], result["last_step"]) == ("done", True, 20)
    assert [attempt["cause"] for attempt in result["attempts"]] == ["unknown", "none"]


def test_training_goes_on_through_damaged_settings_and_a_damaged_journal(reconcile):
    (attempt,) = reconcile("exec sleep 60")["attempts"]
    assert not reconcile()["changed"]
    folder = RunFolder("run")

    for name, key in (("settings.json", "routes"), ("journal.json", "attempts")):
        process.dismiss(folder)
        stored = json.loads((folder.path / name).read_text())
        (folder.path / name).write_text(json.dumps(stored | {key: 7}))
        result = reconcile()
        assert (result["status"], result["supervised"]) == ("running", True)
        assert [each["started"] for each in result["attempts"]] == [attempt["started"]]
    assert (folder.path / "journal.damaged").exists()

    result = reconcile(state="stopped")
    assert (result["status"], result["changed"]) == ("stopped", True)
