"""The agent answers whatever is stuck on its host."""

import os
import subprocess
import sys
import threading

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common import blocking, processes
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.node import job_files
from tests.lab.processes import wait_until
from tests.support.dead_mounts import MOUNT_DEAD, needs_fuse


@pytest.fixture
def dead_folder(tmp_path):
    """As another process's namespace has it. The mount ends with that process."""
    script = MOUNT_DEAD + "print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, **pipes) as holder:
        assert holder.stdout.readline()
        yield f"/proc/{holder.pid}/root{tmp_path}/dead mount"
        holder.kill()


@needs_fuse
def test_a_heartbeat_on_a_dead_mount_holds_up_no_report(dead_folder, tmp_path):
    job = {"chdir": str(tmp_path), "heartbeat_file": f"{dead_folder}/beat", "done_file": "done"}
    files = job_files.JobFiles(job)
    assert files.look(job, is_last=True) == (None, False)
    threads = threading.active_count()
    (tmp_path / "done").touch()
    for _ in range(20):
        assert files.look(job, is_last=True) == (None, True)
    assert threading.active_count() <= threads


def test_a_heartbeat_file_that_is_declared_during_an_attempt_is_followed(tmp_path):
    job = {"chdir": str(tmp_path), "heartbeat_file": None, "done_file": None}
    files = job_files.JobFiles(job)
    (tmp_path / "beat").touch()
    assert files.look(job, is_last=False).heartbeat is None
    changed = {**job, "heartbeat_file": "beat"}
    wait_until(lambda: files.look(changed, is_last=False).heartbeat, "it is not followed")


def test_a_read_that_blocks_is_left_out_until_it_returns(tmp_path, monkeypatch):
    monkeypatch.setattr(blocking, "_FIRST_PATIENCE", 0.1)
    paths = [tmp_path / name for name in "abc"]
    first, stuck, last = paths
    first.write_text("1")
    os.mkfifo(stuck)
    last.write_text("3")
    read = type(first).read_text
    for _ in range(2):
        assert blocking.read_each(read, paths) == {first: "1", last: "3"}

    stuck.write_text("")
    stuck.unlink()
    stuck.write_text("2")
    wait_until(lambda: blocking.read_each(read, paths).get(stuck) == "2", "it is not read again")


def test_a_process_whose_environment_blocks_is_found_by_its_parent(tmp_path, monkeypatch):
    """A pipe stands in for the environment of a process whose memory map is locked."""
    os.mkfifo(tmp_path / "locked")
    env = {**os.environ, processes.MARK: tmp_path.name}
    shell = ["sh", "-c", "sleep 1000 & echo $!; wait"]
    with subprocess.Popen(shell, env=env, stdout=subprocess.PIPE) as parent:
        stuck = int(parent.stdout.readline())
        environment_of = processes._environment_of

        def blocks_for_one(pid):
            return [(tmp_path / "locked").read_bytes()] if pid == stuck else environment_of(pid)

        monkeypatch.setattr(blocking, "_FIRST_PATIENCE", 0.1)
        monkeypatch.setattr(processes, "_environment_of", blocks_for_one)
        members = processes.members(tmp_path.name)
        survivors = processes.kill_all(tmp_path.name, spare=None, patience=30)
    (tmp_path / "locked").write_text("")
    assert (members, survivors) == ({parent.pid: os.getpid(), stuck: parent.pid}, [])
