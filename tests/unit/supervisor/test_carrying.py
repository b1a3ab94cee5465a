"""trainkit's save follows a move: the real Supervisor and CarryService, on folders and loopback."""

import errno
import itertools
import json
import os
import shutil
from types import SimpleNamespace

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.journal import Attempt
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.moves.node import (
    service,
    trainkit_folder,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.node.files import NodeFiles
from tests.support.scripted_run import ScriptedRun
from tests.unit.supervisor.test_moves import MOVED, finding, progress_at
from tests.unit.supervisor.test_scripted_runs import FINISHED, endings, placements

LEASE = "trainkit.live-7-scripted"


@pytest.fixture(autouse=True)
def _on_loopback(monkeypatch, tmp_path):
    monkeypatch.setattr(service, "own_address", lambda: "127.0.0.1")
    monkeypatch.setattr(service, "memory_folder", lambda _run_id: tmp_path / "memory")


def save(folder, step, rank=0, run="scripted", attempt=7):
    """As trainkit does."""
    step_folder = folder / f"step-{step:09d}"
    step_folder.mkdir(parents=True, exist_ok=True)
    (folder / f"trainkit.run-{run}").write_text('{"format": 1}')
    record = {"format": 1, "step": step, "attempt": attempt, "run": run}
    (step_folder / f"rank-{rank:05d}.pt").write_text(f"weights {step} {rank} {run} {attempt}")
    (step_folder / f"rank-{rank:05d}.json").write_text(json.dumps(record))


def files_in(folder, pattern="step-*/*"):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.glob(pattern)}


class TrainkitRun(ScriptedRun):
    """Its hosts have the steps 2 and 4 on their disks, and report the second as whole."""

    def __init__(self, folder, hosts="a", spares="s", *, sharded=True, shared=False, **options):
        command = ["train.py", "out"]
        super().__init__(folder, hosts, spares, steps=9, command=command, **options)
        self.saves_on_stop = True
        self.disks = {}
        self.at_launch = {}  # by host, what it had at its last
        told = {"saved_step": 4, "saved_ago": 0, "needs_own_disk": sharded}
        for name, host in self.hosts.items():
            home = folder / ("all" if shared else name)
            home.mkdir(parents=True, exist_ok=True)
            self.disks[name] = home / "out"
            host.carry = service.CarryService(NodeFiles("scripted"), "0a", str(home), lambda: None)
            host.carry.leases = lambda: {"out": LEASE}
            host.amend = lambda report, _training: report["ranks"][0].update(told)
            host.lacks = ["out"] * (name in spares)
        for rank, name in enumerate(hosts):
            save(self.disks[name], 2, rank)
            save(self.disks[name], 4, rank)
            (self.disks[name] / LEASE).touch()

    def start_torchrun(self, host, *arguments):
        self.at_launch[host.name] = files_in(self.disks[host.name])
        super().start_torchrun(host, *arguments)

    async def note_call(self, name):
        if name == "carry":  # test_moves.py kills the supervisor at the others
            await super().note_call(name)

    def has_brought(self, host, spare):
        return self.at_launch[spare] == files_in(self.disks[host], "step-*4/*")


def fail_to_write(*_arguments, **_options):
    raise service.FleetError("os_error", os.strerror(errno.ENOSPC), "Free some.")


@pytest.mark.parametrize(
    ("hosts", "leaving", "sharded", "brought"),
    [
        ("a", "a", True, "a"),
        ("abc", "b", True, "b"),
        ("abc", "ab", False, "a"),
        ("abc", "b", False, ""),
    ],
)
def test_a_spare_has_what_trainkit_could_not_get(tmp_path, hosts, leaving, sharded, brought):
    run = TrainkitRun(tmp_path, hosts, "st", sharded=sharded)
    for host in leaving:
        run.at(5.5, run.take_out, host)
    assert endings(run.to_the_end()) == [MOVED, FINISHED]
    for host, spare in zip(leaving, "st", strict=False):
        assert run.has_brought(host, spare) == (host in brought)
        assert (run.disks[spare] / "trainkit.run-scripted").exists() == (host in brought)


def test_shared_storage_needs_no_copy_and_no_host(tmp_path):
    run = TrainkitRun(tmp_path, shared=True)
    run.hosts["s"].carry.lacking = None  # which is then never called
    run.at(5.5, run.take_out, "a")
    assert endings(run.to_the_end()) == [MOVED, FINISHED]


def test_stale_saves_are_set_aside_and_other_runs_are_left_alone(tmp_path):
    run = TrainkitRun(tmp_path)
    spare = run.disks["s"]
    save(spare, 1, attempt=3)
    save(spare, 800, run="other")
    untouched = files_in(spare)
    save(spare, 4, attempt=3)
    save(spare, 900, attempt=3)
    (tmp_path / "memory").mkdir()
    run.at(5.5, run.take_out, "a")
    run.to_the_end()
    assert run.at_launch["s"] == {**untouched, **files_in(run.disks["a"], "step-*4/*")}
    aside = sorted(files_in(spare, "set-aside/*/*.pt").values())
    assert aside == ["weights 4 0 scripted 3", "weights 900 0 scripted 3"]
    assert not (tmp_path / "memory").exists()


def test_a_later_step_that_may_be_whole_comes_too(tmp_path):
    run = TrainkitRun(tmp_path)
    save(run.disks["a"], 5)
    run.at(5.5, run.take_out, "a")
    run.to_the_end()
    assert run.at_launch["s"] == files_in(run.disks["a"], "step-*[45]/*")


def test_a_spare_without_room_is_none(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _path: SimpleNamespace(free=10))
    run = TrainkitRun(tmp_path)
    run.at(5.5, run.take_out, "a")
    seen = progress_at(run, 8, ["a"])
    assert endings(run.to_the_end()) == [FINISHED]
    assert seen[0].findings[0].code == "no_spare"
    assert "On s: The save needs" in seen[0].findings[0].message


@pytest.mark.parametrize("trouble", ["full", "dead", "in the way", "damaged", "unmounted"])
def test_if_the_copy_fails_nothing_is_launched_and_the_host_is_not_free(tmp_path, trouble):
    run = TrainkitRun(tmp_path, node_wait=20)
    source = run.hosts["a"].carry
    offer = source.offer

    def offer_and_fail(**arguments):
        offered = offer(**arguments)
        for weights in run.disks["a"].glob("*/*.pt"):
            weights.write_bytes(os.urandom(weights.stat().st_size))
        if trouble == "dead":
            run.power_off("a")
        return offered

    if trouble == "full":
        run.hosts["s"].carry.receive = fail_to_write
    elif trouble == "in the way":
        save(run.disks["s"], 4, run="other")
    elif trouble == "unmounted":
        source.shards = lambda **_arguments: []
    else:
        source.offer = offer_and_fail
    before = files_in(run.disks["s"], "**/rank-*")
    run.at(5.5, run.take_out, "a", True)
    seen = progress_at(run, 22, ["a"])
    journal = run.to_the_end()
    assert (journal.status, endings(journal)) == ("gave_up", [MOVED])
    assert "The last save is on a, and could not be brought to s." in journal.reason
    assert "does not train again yet" in seen[0].waits_for
    assert files_in(run.disks["s"], "**/rank-*") == before


def test_a_host_that_is_put_back_ends_the_wait(tmp_path):
    run = TrainkitRun(tmp_path)
    run.hosts["s"].carry.receive = fail_to_write
    run.at(5.5, run.take_out, "a")
    run.at(12, run.put_back, "a")
    assert placements(run.to_the_end()) == ["a", "a"]


def test_the_supervisor_can_die_at_any_call_of_a_copy(tmp_path):
    for number in itertools.count(1):
        run = TrainkitRun(tmp_path / str(number))
        run.at(5.5, run.take_out, "a")
        run.kill_supervisor_at_call(number)
        assert run.to_the_end().status == "done", number
        assert run.has_brought("a", "s"), number
        if run.supervisors == 1:  # the run has fewer calls
            break
    assert number > 10


def test_a_copy_that_was_cut_short_is_made_whole(tmp_path):
    run = TrainkitRun(tmp_path)
    save(run.disks["s"], 4)
    incoming = run.disks["s"] / ".incoming.gpufleet"
    incoming.mkdir()
    next(run.disks["s"].glob("*/*.pt")).rename(incoming / "rank-00000.pt")
    run.at(5.5, run.take_out, "a")
    run.to_the_end()
    assert run.has_brought("a", "s")
    assert not incoming.exists()


@pytest.mark.parametrize("is_there", [True, False])
def test_a_restart_brings_the_save_back_to_the_declared_host_or_warns(tmp_path, is_there):
    run = TrainkitRun(tmp_path)
    save(run.disks["s"], 6, attempt=8)
    on_spare = Attempt(2, ["s"], 1, ended=2, cause="stopped", trainkit_saved_step=6)
    run.earlier = {"attempts": [on_spare], "first_attempt": 3, "trainkit_folders": ["out"]}
    if not is_there:
        run.at(0, run.power_off, "s")
    journal = run.to_the_end()
    assert journal.status == "done"
    assert ("step-000000006/rank-00000.pt" in run.at_launch["a"]) == is_there
    if not is_there:
        assert finding(journal, "save_not_brought").host == "s"


def test_after_a_move_the_save_also_leaves_a_faulty_host(tmp_path):
    run = TrainkitRun(tmp_path)
    run.at(3.5, run.take_out, "a")
    run.at(6, run.put_back, "a")
    run.at(7, save, run.disks["s"], 5)
    run.at(7.5, run.crash, "s", "gpu_fault")
    assert placements(run.to_the_end()) == ["a", "s", "a"]
    assert "step-000000005/rank-00000.pt" in run.at_launch["a"]


def test_a_run_that_takes_an_older_save_fails_its_move(tmp_path):
    run = TrainkitRun(tmp_path)
    run.note_stop_signal = lambda _training: setattr(run, "saved_step", 2)
    run.at(5.5, run.take_out, "a")
    seen = progress_at(run, 12, ["a"])
    run.to_the_end()
    assert (seen[0].findings[-1].code, seen[0].findings[-1].severity) == ("progress_lost", "error")


def test_the_folder_is_the_one_in_which_a_rank_holds_the_runs_lease(tmp_path):
    (tmp_path / "trainkit.live-5-gpt").touch()
    with open(tmp_path / "trainkit.live-6-gpt", "w"), open(tmp_path / "trainkit.live-7-a-gpt", "w"):
        held = trainkit_folder.leases_held([os.getpid()], "gpt")
    assert held == [tmp_path / "trainkit.live-6-gpt"]
