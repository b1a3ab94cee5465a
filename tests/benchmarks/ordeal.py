"""Puts the example trainers through faults, on a lab of three nodes. The tests use it too."""

import hashlib
import json
import os
import re
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypedDict

from tests.lab.paths import CHECKOUT
from tests.lab.processes import PATIENCE_SECONDS

HOSTS = ["node1", "node2"]
SPARES = ["node3"]
FAULTS = ("kill_rank", "freeze_rank", "tear_checkpoint", "kill_supervisor", "cut_link", "power_off")

_EVERY = 20
_PATIENCE = {"node_timeout": 8, "stall_timeout": 10, "max_restarts": 1000}
_PRINT_WEIGHTS = """
import sys, torch
print([each.numpy().tobytes() for each in torch.load(sys.argv[1]).values()])
"""
# Kills a process as soon as the first file of a save appears or changes in a folder.
_KILL_IN_A_SAVE = """
import os, sys, time
from contextlib import suppress
def files():
    found = set()
    for parent, _, names in os.walk(sys.argv[1]):
        for name in names:
            with suppress(OSError):
                if not name.endswith((".log", ".csv")):
                    found.add((parent, name, os.stat(f"{parent}/{name}").st_ctime_ns))
    return found
with suppress(OSError):
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
before, deadline = files(), time.monotonic() + 120
while files() <= before and time.monotonic() < deadline:
    time.sleep(0.0003)
os.kill(int(sys.argv[2]), 9)
"""


class _Finding(TypedDict):
    code: str
    host: str | None
    message: str


class _Attempt(TypedDict):
    number: int
    hosts: list[str]
    started: float
    logs: dict[str, str]
    first_step: int | None
    last_step: int | None
    findings: list[_Finding]  # of its monitors


class _Save(TypedDict):
    step: int | None
    saved_at: float
    safe: bool
    confirmed: bool


class _Checkpoints(TypedDict):
    saves: list[_Save]


class _Journal(TypedDict):
    """What the benchmarks read of journal.json. The supervisor's Journal says what each means."""

    id: str
    status: str
    attempts: list[_Attempt]
    checkpoints: _Checkpoints  # null unless the run has a checkpoint_dir, as OwnCode's do


def kill_supervisor(folder: Path) -> None:
    inode = (folder / "supervisor.lock").stat().st_ino
    holders = []
    for line in Path("/proc/locks").read_text().splitlines():
        lock = line.split()
        if lock[3] == "WRITE" and lock[5].endswith(f":{inode}"):
            holders.append(int(lock[4]))
    (pid,) = holders
    os.kill(pid, signal.SIGKILL)


def processes_with(*variables: str) -> str:
    """Shell words for the ids of the processes with all these variables, the oldest first.

    Standby ranks are left out, as they come and go with the agent.
    """
    files = "$(grep -Lsz ^GPUFLEET_STANDBY= /proc/[0-9]*/environ)"
    for variable in variables:
        files = f"$(grep -lszx {variable} {files} /dev/null)"
    return f"$(for file in {files}; do echo $file; done | cut -d/ -f3 | sort -n)"


class Ordeal:
    """Each fault takes the node rank that it is to hit."""

    def __init__(self, lab: Callable[..., str], state: Path, name: str) -> None:
        self._lab = lab
        self._state = state
        self.name = name
        self.folder = state / "home/.local/state/gpufleet/runs" / name
        self._output = f"/mnt/nvme/checkpoints/{name}"

    def start(self, steps: int = 10**9, **options: object) -> None:
        command = [
            "-m",
            "trainkit.examples.cifar10_torch",
            "--data=/home/ubuntu/cifar-10-batches-py",
            f"--output={self._output}",
            f"--steps={steps}",
            f"--checkpoint-every={_EVERY}",
            "--batch-size=8",
            "--log-every=1",
        ]
        launch = {
            "hosts": HOSTS,
            "spares": SPARES,
            "nproc_per_node": 1,
            "env": {"OMP_NUM_THREADS": 1},
            "command": command,
        }
        self._module(**{**launch, **_PATIENCE, **options})

    def stop(self) -> None:
        self._module(state="stopped")

    def finish(self) -> tuple[int, str]:
        """Stops the run and trains a little further. Returns that step and the weights' hash."""
        self.stop()
        steps = self._last_step() + _EVERY
        self.start(steps, hosts=self.attempt()["hosts"], spares=[], restart=True, wait=True)
        return steps, self.weights()

    def weights(self) -> str:
        host = self.attempt()["hosts"][0]
        model = self._state / "nodes" / host / "nvme/checkpoints" / self.name / "model.pt"
        printed = self._lab("python", "-c", _PRINT_WEIGHTS, model)
        return hashlib.sha256(printed.encode()).hexdigest()

    def journal(self) -> _Journal:
        journal: _Journal = json.loads((self.folder / "journal.json").read_text())
        return journal

    def attempt(self) -> _Attempt:
        return self.journal()["attempts"][-1]

    def await_training(self, attempt: int = 1) -> None:
        """Until that attempt, or a later one, has written a few checkpoints."""

        def has_trained() -> bool:
            last = self.attempt()
            steps = (last["last_step"] or 0) - (last["first_step"] or 0)
            return last["number"] >= attempt and steps > 3 * _EVERY

        self.until(has_trained, f"attempt {attempt} does not train")

    def await_end(self) -> None:
        self.until(lambda: self.journal()["status"] != "running", "the run goes on")

    def suffer(self, fault: str, rank: int) -> None:
        before = self.attempt()
        getattr(self, fault)(before["hosts"][rank])
        self.await_training(before["number"] + 1)

    def kill_rank(self, host: str) -> None:
        self._lab("ssh", host, f"set -- {self.ranks}; kill -KILL $1")

    def freeze_rank(self, host: str) -> None:
        self._lab("ssh", host, f"set -- {self.ranks}; kill -STOP $1")

    def tear_checkpoint(self, host: str) -> None:
        """The newest on disk, the patch from which it could be rebuilt, and both in memory."""
        for each in self.attempt()["hosts"]:
            self.freeze_rank(each)
        for each in self.attempt()["hosts"]:
            newest = f"$(dirname $(ls {self._output}/*/*.json | tail -1))"
            torn = ""
            if each == host:
                torn = f"{newest}/*.pt /dev/shm/gpufleet-{self.journal()['id']}/*/*.[ab]"
            self._lab("ssh", each, f"truncate -c -s 999 {torn} {newest}/*.patch")
        self.kill_rank(host)

    def kill_supervisor(self, host: str) -> None:
        """Training must go on without it, and a new one must find the crash that it missed."""
        kill_supervisor(self.folder)
        first = self.attempt()["hosts"][0]
        log = self.attempt()["logs"][first]

        def lines() -> int:
            return int(self._lab("ssh", first, f"wc -l < {log}"))

        before = lines()
        self.until(lambda: lines() > before + 5, "training stopped")
        self.kill_rank(host)
        self.start()

    def cut_link(self, host: str) -> None:
        self._take_away(host, "cut", "heal")

    def power_off(self, host: str) -> None:
        self._take_away(host, "off", "on")

    @property
    def ranks(self) -> str:
        return processes_with(f"GPUFLEET_RUN={self.name}", "LOCAL_RANK=0")

    def _last_step(self) -> int:
        step = self.attempt()["last_step"]
        assert step is not None, "the last attempt has made no step"
        return step

    def _take_away(self, host: str, fault: str, remedy: str) -> None:
        self._lab("fault", host, fault)
        try:
            self.until(lambda: host not in self.attempt()["hosts"], f"no spare replaces {host}")
        finally:
            self._lab("fault", host, remedy)
        self.until(
            lambda: not self._lab("ssh", host, f"echo {self.ranks}").strip(),
            f"stale ranks stay on {host}",
        )

    def _module(self, **options: object) -> None:
        arguments = json.dumps({"name": self.name, **options})
        self._lab("exec", "--", "ansible", "localhost", "-m", "supervised_run", "-a", arguments)

    def until(self, condition: Callable[[], bool], complaint: str) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            is_over = time.monotonic() > deadline or self.journal()["status"] != "running"
            if is_over and not condition():  # it may have come true just then
                log = (self.folder / "supervisor.log").read_text()
                raise AssertionError(f"{complaint}:\n{log[-3000:]}")
            time.sleep(0.1)


class OwnCode(Ordeal):
    """The same for a script in examples/training, which knows nothing of the collection."""

    def __init__(
        self, lab: Callable[..., str], state: Path, name: str, example: str, *arguments: str
    ) -> None:
        super().__init__(lab, state, name)
        self._example = example
        self._arguments = arguments

    def declared(self, steps: int) -> dict[str, object]:
        return {
            "name": self.name,
            "hosts": HOSTS,
            "code": str(CHECKOUT / "examples/training" / self._example),
            "command": [
                "train.py",
                f"--output={self._output}",
                f"--steps={steps}",
                *self._arguments,
            ],
            "checkpoint_dir": self._output,
        }

    def start(self, steps: int = 10**9, **options: object) -> None:
        self._module(**{**self.declared(steps), "spares": SPARES, **_PATIENCE, **options})

    def finish(self) -> tuple[int, str]:
        """On the declared hosts, wherever the newest save is by now."""
        self.stop()
        steps = self._last_step() + _EVERY
        self.start(steps, restart=True, wait=True)
        return steps, self.weights()

    def weights(self) -> str:
        host = self.attempt()["hosts"][0]
        log = self._lab("ssh", host, f"cat {self.attempt()['logs'][host]}")
        (weights,) = re.findall(r"final weights (\w{64})", log)
        return str(weights)

    def safe_step(self) -> int:
        newest = 0
        for save in self.journal()["checkpoints"]["saves"]:
            if save["safe"] and save["confirmed"]:
                newest = max(newest, save["step"] or 0)
        return newest

    def await_training(self, attempt: int = 1) -> None:
        """Until a save of that attempt, or of a later one, is safe."""

        def has_saved() -> bool:
            last = self.attempt()
            if last["number"] < attempt or not last["first_step"]:
                return False
            return self.safe_step() > last["first_step"]

        self.until(has_saved, f"attempt {attempt} makes no safe save")

    def tear_checkpoint(self, _host: str) -> None:
        """It is rank 0 that saves."""
        script = f"set -- {self.ranks}; python3 - {self._output} $1"
        self._lab("ssh", self.attempt()["hosts"][0], script, stdin=_KILL_IN_A_SAVE)
