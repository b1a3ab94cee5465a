import os
import subprocess
import sys
import tracemalloc
import uuid

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common.processes import MARK
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.node import logind, standby
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.node.files import NodeFiles
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.node.log_follower import (
    LogFollower,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.node.shared_memory import (
    SharedMemory,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._training_log.crash_log import CrashLog
from tests.support.hosts import write_tree
from tests.support.options import refusal


@pytest.mark.parametrize(
    ("files", "uid", "threats"),
    [
        ({}, 4321, []),
        ({"run/systemd/system/x": ""}, 4321, ["RemoveIPC"]),
        ({"run/systemd/system/x": "", "var/lib/systemd/linger/4321": ""}, 4321, []),
        (
            {"etc/systemd/logind.conf": "#KillUserProcesses=yes\nRemoveIPC = true"},
            4321,
            ["RemoveIPC"],
        ),
        ({"etc/systemd/logind.conf": "KillUserProcesses=yes\nRemoveIPC=yes"}, 0, []),
        ({"etc/systemd/logind.conf": "KillOnlyUsers=bob 4321"}, 4321, ["KillUserProcesses"]),
        (
            {"usr/lib/systemd/logind.conf.d/a.conf": "KillUserProcesses=1"},
            4321,
            ["KillUserProcesses"],
        ),
        (
            {
                "usr/lib/systemd/logind.conf.d/a.conf": "KillUserProcesses=1",
                "etc/systemd/logind.conf.d/a.conf": "",
            },
            4321,
            [],
        ),
    ],
)
def test_logind(tmp_path, monkeypatch, files, uid, threats):
    monkeypatch.delenv("SUDO_USER", raising=False)
    assert logind.threats(write_tree(tmp_path, files), uid) == threats


def test_only_what_the_attempt_made_and_nobody_else_uses_is_removed(tmp_path):
    mark = uuid.uuid4().hex
    (tmp_path / "earlier").touch()
    memory = SharedMemory(mark, tmp_path)
    script = (
        "import sys; kept = [open(name, 'a') for name in ('earlier', 'ours', 'shared')]; "
        "print(); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-uc", script], cwd=tmp_path, env={MARK: mark}, **pipes
    ) as rank:
        rank.stdout.readline()
        (tmp_path / "theirs").touch()
        memory.look()
    with open(tmp_path / "shared"):
        memory.remove_ours()
    assert sorted(os.listdir(tmp_path)) == ["earlier", "shared", "theirs"]


def test_a_claim_keeps_another_orchestrator_out_while_it_is_held(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with NodeFiles("run").claim("aaaa"):
        assert refusal(NodeFiles("run").claim, "bbbb").code == "run_doubled"
    NodeFiles("run").claim("bbbb").close()


def test_a_log_is_followed_in_whole_lines_and_constant_memory(tmp_path):
    follower = LogFollower(tmp_path / "log", CrashLog())
    with open(follower.path, "wb", buffering=0) as log:
        log.write(b"step 11\rstep 12")
        follower.catch_up()
        assert follower.log.step == 11
        log.write(b"3\nWARNING trainkit: step 5 did not reach S3\n")
        follower.catch_up()
        assert (follower.log.step, follower.warning) == (123, "step 5 did not reach S3")
        log.seek(500 << 20)  # one line of 500 MB
        log.write(b"\nNaN detected")
    tracemalloc.start()
    follower.catch_up(to_the_end=True)
    follower.catch_up(to_the_end=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (follower.log.cause()[0], peak < 10 << 20) == ("nan", True)


@pytest.mark.parametrize(
    ("pattern", "step", "advances"),
    [(r"batch (\d+)", 8, 2), (r"loss=(\S+)", None, 3), ("^tick", None, 0)],
)
def test_a_users_progress_pattern(pattern, step, advances):
    log = CrashLog(progress_pattern=pattern)
    for line in ("step 1 batch 7 loss=0.5", "step 2 batch 8 loss=0.5", "step 3 batch 8 loss=0.5"):
        log.read(line)
    assert (log.step, log.advances) == (step, advances)


def follower_of(tmp_path, *lines):
    follower = LogFollower(tmp_path / "log", CrashLog())
    follower.path.write_text("".join(f"{line}\n" for line in lines))
    follower.catch_up()
    return follower


TORCHRUN = "W0102 10:00:00.000000 7 torch/distributed/elastic/multiprocessing/api.py:1]"


def test_the_last_line_is_the_scripts_and_not_torchruns(tmp_path):
    follower = follower_of(
        tmp_path,
        "bad shard 4",
        f"{TORCHRUN} Sending process 31 closing signal SIGTERM",
        f"{TORCHRUN} failed (exitcode: 2) local_rank: 1 (pid: 32) of binary: python",
        "Traceback (most recent call last):",
    )
    assert follower.last_line == "Local rank 1 exited with 2 after: bad shard 4"
    assert follower.closing == {31}
    assert follower.torchrun_gave_up


def test_ranks_of_a_torchrun_that_was_signalled_are_left_their_time(tmp_path):
    follower = follower_of(
        tmp_path,
        f"{TORCHRUN} Received 15 death signal, shutting down workers",
        f"{TORCHRUN} Sending process 31 closing signal SIGTERM",
    )
    assert follower.closing == set()


def test_a_log_that_was_truncated_is_read_from_its_start(tmp_path):
    follower = follower_of(tmp_path, "a long first line", "step 5 loss 0.5")
    follower.path.write_text("step 6 loss 0.4\n")
    follower.catch_up()
    assert follower.log.step == 6


@pytest.mark.parametrize(
    "shebang", [f"#!{sys.executable}", f"#!/bin/sh\n'''exec' \"{sys.executable}\" \"$0\"\n' '''"]
)
def test_a_standby_runs_the_command_that_it_is_set_off_with(tmp_path, shebang):
    fake_torch = {"torch/distributed/run.py": "import sys\ndef main(): print(sys.argv[1:])"}
    script = f"{shebang}\nfrom torch.distributed.run import main\nmain()\n"
    write_tree(tmp_path, {"torch/__init__.py": "", **fake_torch, "torchrun": script, "log": ""})
    (tmp_path / "torchrun").chmod(0o755)
    job = {"torchrun": str(tmp_path / "torchrun"), "env": {}, "chdir": None}
    warm = standby.warm_up(job, [])
    command = ["torchrun", "--node_rank=0", "train.py", "--node_rank=5"]
    standby.set_off(warm, standby.go_for(command, {}, None, str(tmp_path / "log")))
    assert warm.wait(30) == 0
    assert (tmp_path / "log").read_text() == f"{command[1:]}\n"


def test_there_is_no_standby_for_a_torchrun_that_is_not_the_plain_script():
    assert standby.warm_up({"torchrun": "sh", "env": {}, "chdir": None}, []) is None
