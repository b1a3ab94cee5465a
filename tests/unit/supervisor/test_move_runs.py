"""Moves as the controller asks for them, with real supervisors and agents on this machine."""

import base64
import sys

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import FleetError
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import (
    control,
    out_list,
    process,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.moves import (
    control as move_control,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.run_folder import RunFolder
from ansible_collections.gpufleet.ops.plugins.plugin_utils._common.orchestrator import (
    CONTROL_MODULE,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._supervisor import moves
from ansible_collections.gpufleet.ops.plugins.plugin_utils._supervisor.out_hosts import (
    mark_in,
    mark_out,
    out_hosts,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._supervisor.run import Run
from tests.lab.processes import wait_until
from tests.support.fake_api import FakeApi
from tests.support.options import options_of
from tests.support.scripted_fleet import ScriptedFleet, served
from tests.unit.supervisor.test_closed_launch import cordoned

# In torchrun's place. It saves every 20 steps to its host's own disk, and never on SIGTERM.
SCRIPT = """
import itertools, os, time
start = 0
if os.path.exists("out/step"):
    start = int(open("out/step").read())
    print("Resuming from step", start)
for step in itertools.count(start + 1):
    time.sleep(0.1)
    print("step", step, "loss 0.25")
    if step % 20 == 0:
        os.makedirs("out", exist_ok=True)
        with open("out/step", "w") as file:
            file.write(str(step))
"""


class LocalFleet(ScriptedFleet):
    """Each host has a home of its own."""

    def __init__(self, folder):
        super().__init__("abs", {CONTROL_MODULE: self._run_control})
        self.folder = folder
        self.runs = []

    def route_to(self, host):
        home = self.folder / host
        home.mkdir(exist_ok=True)
        python = ["exec", "env", "-C", str(home), f"XDG_STATE_HOME={home}/state", sys.executable]
        return {"command": ["/bin/sh", "-c"], "python": python, "address": "127.0.0.1"}

    def start(self, name, host, **given):
        torchrun = self.folder / f"torchrun-{name}"
        torchrun.write_text(f"#!{sys.executable}\n{SCRIPT}")
        torchrun.chmod(0o755)
        self.runs.append(name)
        self.reconcile(
            name=name,
            hosts=[host],
            spares=["s"],
            command=["train.py"],
            torchrun=str(torchrun),
            nproc_per_node=1,
            require_cuda=False,
            standby=False,
            observe=False,
            stop_timeout=0,
            ignore_preflight=["logind_kills", "gpus_busy"],
            **given,
        )
        folder = RunFolder(name)
        wait_until(lambda: folder.journal().attempts[0].last_step, "it takes no step")
        return folder

    def reconcile(self, **given):
        return Run(options_of("supervised_run", **given), self, print, check_mode=False).reconcile()

    def move(self, hosts, timeout=60, **given):
        asked = {"force": False, "wait_for_save": False, **given}
        mark_out(self, dict.fromkeys(hosts, "firmware"))
        return moves.move_runs(self, hosts, timeout=timeout, say=print, **asked)

    def _run_control(self, _host, options):
        return served(options, control.start, control.stop, *out_list.SERVED, *move_control.SERVED)


@pytest.fixture
def fleet(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    fleet = LocalFleet(tmp_path)
    yield fleet
    fleet.down.clear()
    for name in fleet.runs:
        fleet.reconcile(name=name, state="stopped")


def test_the_list_keeps_the_date_and_leaves_nothing_behind(fleet):
    assert not mark_in(fleet, ["a"])
    assert mark_out(fleet, {"a": "firmware"})
    since = out_hosts(fleet, "ab")["a"]["since"]
    assert not mark_out(fleet, {"a": "firmware"})
    assert mark_out(fleet, {"a": 'the "PSU"\n'})
    assert [(each["reason"], each["since"]) for each in out_hosts(fleet, "ab").values()] == [
        ('the "PSU"\n', since)
    ]
    assert mark_in(fleet, ["a", "b"])
    assert not out_list.path().exists()


def test_an_orchestrator_that_is_down_is_no_empty_list(fleet):
    fleet.down.add("localhost")
    with pytest.raises(FleetError, match="cannot be reached"):
        out_hosts(fleet, "ab")


def test_two_runs_do_not_count_on_one_spare(fleet):
    fleet.start("one", "a")
    fleet.start("two", "b")
    assert moves.hosts_of_runs(fleet) == ({"a": ["one"], "b": ["two"]}, {"s": ["one", "two"]})
    one, two = moves.plan_moves(fleet, "ab")
    assert (one["spares"], one["obstacle"], one["saves_on_stop"]) == ({"a": "s"}, None, False)
    assert "s is taken by the run one" in two["obstacle"]["message"]

    moved = fleet.move("ab")
    (left,) = [each["host"] for each in moved.moved]
    (refusal,) = [each for each in moved.findings if each.code == "no_spare"]
    assert {left, refusal.host} == {"a", "b"}
    assert sorted(moves.hosts_of_runs(fleet).training) == [refusal.host, "s"]


def test_a_run_of_another_release_moves_with_its_next_save(fleet):
    folder = fleet.start("run", "a", checkpoint_dir="out", max_restarts=0)
    process.dismiss(folder)
    folder.install(base64.b64decode(folder.settings()["bundle"]) + b"\0")
    process.spawn_unless_supervised(folder)
    earlier = folder.command()

    (moved,) = fleet.move("a", wait_for_save=True).moved
    assert folder.command() != earlier
    assert (moved["spare"], moved["status"]) == ("s", "running")
    assert moved["resumed_from"] >= max(20, moved["left_at"] - 20)
    assert fleet.move("a", wait_for_save=True) == ([], [], False)


def test_a_host_that_has_only_just_been_put_back_is_a_spare(fleet):
    fleet.start("run", "a")
    fleet.move("a")
    mark_in(fleet, "a")
    (plan,) = moves.plan_moves(fleet, "s")
    assert (plan["spares"], plan["obstacle"]) == ({"s": "a"}, None)


def test_force_does_not_stop_a_run_for_the_cordons_that_it_ignores(fleet):
    fleet.api = FakeApi(node=[cordoned("a"), cordoned("s")])
    fleet.start("run", "a", ignore_cordons=True, placeholder={"enabled": False})
    closed = dict.fromkeys("as", "cordoned")
    (plan,) = moves.plan_moves(fleet, "a", closed=closed)
    assert (plan["spares"], plan["obstacle"]) == ({"a": "s"}, None)
    (moved,) = fleet.move("a", force=True, closed=closed).moved
    assert (moved["spare"], moved["status"]) == ("s", "running")


def test_a_supervisor_without_the_cluster_learns_of_a_cordon_from_the_task(fleet):
    fleet.start("run", "a")
    (refusal,) = fleet.move("a", closed={"s": "cordoned"}).findings
    assert refusal.message.endswith("s is cordoned.")


def test_a_move_that_times_out_is_withdrawn(fleet):
    folder = fleet.start("run", "a", checkpoint_dir="never")
    moved = fleet.move("a", wait_for_save=True, timeout=0.5)
    assert [(each.code, each.host) for each in moved.findings] == [("move_unfinished", "a")]
    assert out_hosts(fleet, "a")["a"]["move"] is None
    assert folder.journal().open_attempt.number == 1
