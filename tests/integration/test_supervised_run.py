"""The supervisor with real torchrun. The scripts import no PyTorch, which keeps them quick."""

import json
import os
import signal
import uuid
from pathlib import Path

import pytest

from tests.lab.processes import wait_until
from tests.support.lab import codes

SLEEP = "print('step 1'); import time; time.sleep(600)"


class Run:
    def __init__(self, lab):
        self.lab, self.name = lab, f"run-{uuid.uuid4().hex[:6]}"
        self.folder = lab.state / "home/.local/state/gpufleet/runs" / self.name

    def options(self, script, hosts=("node1",), **options):
        command = ["--no-python", "python3", "-c", script]
        launch = {"hosts": list(hosts), "nproc_per_node": 1, "command": command, "ignore_nccl_check": True}
        return {"name": self.name, **launch, **options}

    def start(self, script, **options):
        return self.lab.module("localhost", "supervised_run", **self.options(script, **options)).result

    def stop(self):
        return self.lab.module("localhost", "supervised_run", name=self.name, state="stopped").result

    def journal(self):
        return json.loads((self.folder / "journal.json").read_text())

    def await_step(self, attempt=1):
        def stepped():
            return [each for each in self.journal()["attempts"][attempt - 1 :] if each["last_step"]]

        wait_until(stepped, f"attempt {attempt} has made no step")

    def processes(self, node="node1"):
        return self.lab.on(node, f"grep -lsz ^GPUFLEET_RUN={self.name} /proc/[0-9]*/environ | cut -d/ -f3").split()

    def kill_supervisor(self):
        inode = (self.folder / "supervisor.lock").stat().st_ino
        locks = [line.split() for line in Path("/proc/locks").read_text().splitlines()]
        (pid,) = [int(lock[4]) for lock in locks if lock[3] == "WRITE" and lock[5].endswith(f":{inode}")]
        os.kill(pid, signal.SIGKILL)


@pytest.fixture
def run(lab):
    run = Run(lab)
    yield run
    if run.folder.joinpath("journal.json").exists() and run.journal()["status"] == "running":
        run.stop()


def test_a_running_run_is_left_alone_reattached_and_stopped(run):
    assert run.start(SLEEP, env={"TOKEN": "s3cr3t-value"})["outcome"] == "changed"
    run.await_step()
    ranks = run.processes()
    run.kill_supervisor()
    same = run.options(SLEEP, env={"TOKEN": "s3cr3t-value"})
    reattached, again, other = run.lab.series("localhost", "supervised_run", same, same, run.options("pass"))
    assert (reattached["outcome"], again["outcome"], codes(other)) == ("changed", "ok", ["run_differs"])
    assert run.processes() == ranks

    stopped = run.stop()
    assert (stopped["status"], [each["cause"] for each in stopped["attempts"]]) == ("stopped", ["stopped"])
    assert run.processes() == []
    assert not any(b"s3cr3t" in path.read_bytes() for path in run.folder.iterdir())
    assert run.start(SLEEP, env={"TOKEN": "s3cr3t-value"})["outcome"] == "ok"


def test_it_gives_up_with_the_cause_and_the_node(run):
    script = "import os, time; time.sleep(600) if os.environ['RANK'] == '0' else {}['missing']"
    result = run.start(script, hosts=["node1", "node2"], max_restarts=1, wait=True)
    assert (result["outcome"], result["status"]) == ("failed", "gave_up")
    assert [(each["cause"], each["host"]) for each in result["attempts"]] == [("user_error", "node2")] * 2
    assert "KeyError: 'missing'" in result["msg"]
    assert run.processes("node1") == []


def test_nan_ends_a_run_without_a_resume(run):
    result = run.start(f"print('NaN detected'); {SLEEP}", wait=True)
    assert (result["status"], len(result["attempts"])) == ("nan", 1)
    assert run.processes() == []


def test_a_finished_run_is_not_rerun_even_without_its_journal(run):
    script = f"open('/tmp/{run.name}', 'a').write('x')"
    assert run.start(script, wait=True)["status"] == "done"
    run.folder.joinpath("journal.json").unlink()
    found, restarted = run.lab.series(
        "localhost", "supervised_run", run.options(script), run.options(script, restart=True, wait=True)
    )
    assert (found["outcome"], found["status"], restarted["status"]) == ("ok", "done", "done")
    assert run.lab.on("node1", f"cat /tmp/{run.name}") == "xx"


def test_a_launch_error_is_reported_and_leaves_no_run(run):
    results = run.lab.series(
        "localhost",
        "supervised_run",
        run.options(SLEEP, torchrun="/opt/none/torchrun"),
        run.options(SLEEP, done_file="/etc/hosts"),
        {"name": run.name, "state": "stopped"},
        flags=["--become", "--become-method=su"],
    )
    assert list(map(codes, results)) == [["torchrun_missing"], ["run_finished"], ["run_unknown"]]
    assert codes(run.lab.module("localhost", "supervised_run_info", name=run.name).result) == ["run_unknown"]
