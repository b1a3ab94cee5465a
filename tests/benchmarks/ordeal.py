"""Puts the example trainers through faults, on a lab of three nodes. The tests use it too."""

import hashlib
import json
import os
import re
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tests.lab.paths import CHECKOUT
from tests.lab.processes import PATIENCE_SECONDS

HOSTS, SPARES = ["node1", "node2"], ["node3"]
FAULTS = ("kill_rank", "freeze_rank", "tear_checkpoint", "kill_supervisor", "cut_link", "power_off")

_EVERY = 20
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


def kill_supervisor(folder: Path) -> None:
    inode = (folder / "supervisor.lock").stat().st_ino
    locks = [line.split() for line in Path("/proc/locks").read_text().splitlines()]
    (pid,) = [
        int(lock[4]) for lock in locks if lock[3] == "WRITE" and lock[5].endswith(f":{inode}")
    ]
    os.kill(pid, signal.SIGKILL)


def processes_with(*variables: str) -> str:
    """Shell words for the ids of the processes that have all of these in their environment, the oldest first."""
    files = "/proc/[0-9]*/environ"
    for variable in variables:
        files = f"$(grep -lszx {variable} {files} /dev/null)"
    return f"$(for file in {files}; do echo $file; done | cut -d/ -f3 | sort -n)"


class Ordeal:
    """Each fault takes the node rank that it is to hit."""

    def __init__(self, lab: Callable[..., str], state: Path, name: str) -> None:
        self._lab, self._state, self.name = lab, state, name
        self.folder = state / "home/.local/state/gpufleet/runs" / name
        self._output = f"/mnt/nvme/checkpoints/{name}"

    def start(self, steps: int = 10**9, **options: object) -> None:
        command = [
            "-m",
            "trainkit.examples.cifar10_torch",
            "--data=/home/ubuntu/cifar-10-batches-py",
        ]
        command += [f"--output={self._output}", f"--steps={steps}", f"--checkpoint-every={_EVERY}"]
        patience = {"node_timeout": 8, "stall_timeout": 10, "max_restarts": 1000}
        launch = {
            "hosts": HOSTS,
            "spares": SPARES,
            "nproc_per_node": 1,
            "env": {"OMP_NUM_THREADS": 1},
        }
        self._module(
            **{
                **launch,
                **patience,
                "command": [*command, "--batch-size=8", "--log-every=1"],
                **options,
            }
        )

    def finish(self) -> tuple[int, str]:
        """Stops the run, trains a little further, and returns that step and a hash of the weights."""
        self._module(state="stopped")
        steps, hosts = self.attempt()["last_step"] + _EVERY, self.attempt()["hosts"]
        self.start(steps, hosts=hosts, spares=[], restart=True, wait=True)
        return steps, self.weights()

    def weights(self) -> str:
        model = (
            self._state
            / "nodes"
            / self.attempt()["hosts"][0]
            / "nvme/checkpoints"
            / self.name
            / "model.pt"
        )
        dump = "import sys, torch; print([each.numpy().tobytes() for each in torch.load(sys.argv[1]).values()])"
        return hashlib.sha256(self._lab("python", "-c", dump, model).encode()).hexdigest()

    def journal(self) -> dict[str, Any]:
        return dict(json.loads((self.folder / "journal.json").read_text()))

    def attempt(self) -> dict[str, Any]:
        return dict(self.journal()["attempts"][-1])

    def await_training(self, attempt: int = 1) -> None:
        """Until that attempt, or a later one, has written a few checkpoints."""

        def has_trained() -> bool:
            last = self.attempt()
            return bool(
                last["number"] >= attempt
                and (last["last_step"] or 0) - (last["first_step"] or 0) > 3 * _EVERY
            )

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
            torn = (
                f"{newest}/*.pt /dev/shm/gpufleet-{self.journal()['id']}/*/*.[ab]"
                if each == host
                else ""
            )
            self._lab("ssh", each, f"truncate -c -s 999 {torn} {newest}/*.patch")
        self.kill_rank(host)

    def kill_supervisor(self, host: str) -> None:
        """Training must go on without it, and a new one must find the crash that it missed."""
        kill_supervisor(self.folder)
        log = self.attempt()["logs"][first := self.attempt()["hosts"][0]]
        length = self._lab("ssh", first, f"wc -l < {log}")
        self.until(
            lambda: int(self._lab("ssh", first, f"wc -l < {log}")) > int(length) + 5,
            "training stopped",
        )
        self.kill_rank(host)
        self.start()

    def cut_link(self, host: str) -> None:
        self._take_away(host, "cut", "heal")

    def power_off(self, host: str) -> None:
        self._take_away(host, "off", "on")

    @property
    def ranks(self) -> str:
        return processes_with(f"GPUFLEET_RUN={self.name}", "LOCAL_RANK=0")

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
            if (
                time.monotonic() > deadline or self.journal()["status"] != "running"
            ) and not condition():
                raise AssertionError(
                    f"{complaint}:\n{(self.folder / 'supervisor.log').read_text()[-3000:]}"
                )
            time.sleep(0.1)


class OwnCode(Ordeal):
    """The same for a script in examples/training, which knows nothing of the collection."""

    def __init__(
        self, lab: Callable[..., str], state: Path, name: str, example: str, *arguments: str
    ) -> None:
        super().__init__(lab, state, name)
        self._example, self._arguments = example, arguments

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
        patience = {"node_timeout": 8, "stall_timeout": 10, "max_restarts": 1000}
        self._module(**{**self.declared(steps), "spares": SPARES, **patience, **options})

    def finish(self) -> tuple[int, str]:
        """On the declared hosts, wherever the newest save is by now."""
        self._module(state="stopped")
        steps = self.attempt()["last_step"] + _EVERY
        self.start(steps, restart=True, wait=True)
        return steps, self.weights()

    def weights(self) -> str:
        host = self.attempt()["hosts"][0]
        log = self._lab("ssh", host, f"cat {self.attempt()['logs'][host]}")
        (weights,) = re.findall(r"final weights (\w{64})", log)
        return str(weights)

    def safe_step(self) -> int:
        saves = self.journal()["checkpoints"]["saves"]
        return max(
            (save["step"] or 0 for save in saves if save["safe"] and save["confirmed"]), default=0
        )

    def await_training(self, attempt: int = 1) -> None:
        """Until a save of that attempt, or of a later one, is safe."""

        def has_saved() -> bool:
            last = self.attempt()
            return bool(
                last["number"] >= attempt
                and last["first_step"]
                and self.safe_step() > last["first_step"]
            )

        self.until(has_saved, f"attempt {attempt} makes no safe save")

    def tear_checkpoint(self, _host: str) -> None:
        """It is rank 0 that saves."""
        script = f"set -- {self.ranks}; python3 - {self._output} $1"
        self._lab("ssh", self.attempt()["hosts"][0], script, stdin=_KILL_IN_A_SAVE)
