"""What the released commit left running or stored is taken over by this one."""

import json
import subprocess

import pytest

from tests.benchmarks.ordeal import Ordeal
from tests.lab.paths import CHECKOUT
from tests.support.lab import codes, running_lab
from tests.support.runs import causes

RELEASED = "c31b897"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    archive = subprocess.run(["git", "archive", RELEASED], cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout lacks the released commit")
    checkout = tmp_path_factory.mktemp("released") / "ansible_collections/gpufleet/ops"
    checkout.mkdir(parents=True)
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=checkout, check=True)
    return checkout


@pytest.fixture(scope="module")
def lab(released, tmp_path_factory):
    yield from running_lab(tmp_path_factory, "--nodes", "3", "--ssh-only")


def test_a_dataset_a_live_run_and_its_checkpoints_are_taken_over(lab, released):
    def as_released(*arguments, stdin=""):
        if arguments[0] != "exec":
            return lab(*arguments, stdin=stdin)
        command = ["env", f"ANSIBLE_COLLECTIONS_PATH={released.parents[2]}", *arguments[2:]]
        return lab.ansible(*command, cwd=released).succeeded().output

    as_released("exec", "--", "ansible-playbook", "site.yml", "--tags=stage")
    old = Ordeal(as_released, lab.state, "run")
    run = Ordeal(lab, lab.state, "run")
    old.start()
    old.await_training()
    ranks = lab.on("node1", f"echo {run.ranks}")
    assert run.journal()["format"] == 1

    assert lab.site("--tags=stage").succeeded().changed() == []
    before = lab.module("localhost", "supervised_run_info", name="run", log_lines=1).result
    assert before["status"] == "running"
    assert codes(before) == []
    assert before["log"].startswith("step ")

    run.start()
    run.until(lambda: run.journal()["format"] == 2, "the released supervisor goes on")
    assert lab.on("node1", f"echo {run.ranks}") == ranks
    assert causes(run.journal()) == [(None, None)]
    supervisor = json.loads((run.folder / "command.json").read_text())
    assert supervisor["command"] != before["supervisor_command"]

    run.suffer("kill_rank", rank=1)
    first, second = run.journal()["attempts"]
    assert first["cause"] == "killed"
    assert second["observed"] is True
    assert second["resumed_from"] > 60

    steps, weights = run.finish()
    calm = Ordeal(lab, lab.state, "calm")
    calm.start(steps, spares=[], standby=False, wait=True)
    assert weights == calm.weights()
    assert run.journal()["findings"] == []
