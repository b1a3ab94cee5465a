import os
import subprocess
import sys
import tracemalloc
import uuid

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common.processes import MARK
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.node import logind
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
