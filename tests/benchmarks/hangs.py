"""How soon each kind of hang is named and ended, and what it costs to judge 2,048 ranks."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypedDict, cast

from tests.benchmarks.measure import Ratio, fresh_lab
from tests.benchmarks.ordeal import Ordeal, processes_with
from tests.lab.paths import CHECKOUT

HOSTS = ["node1", "node2", "node3"]
_SCRIPT = CHECKOUT / "tests/support/hanging_script.py"
_NAMED_WITHIN = 90  # seconds, as are the next two
_DEFAULT_LIMIT = 300
_GIVE_UP_AFTER = 600

# Drops what one process sends on the connections that it has, and nothing else.
_DROP_PACKETS = """
ss -Htnp state established | grep "pid=$1," | while read _ _ here there _; do
    ip rule add ipproto tcp sport ${here##*:} dport ${there##*:} blackhole
done
"""


class Expected(NamedTuple):
    host: str | None
    words: tuple[str, ...]  # of the finding


_OTHERS_WAIT = "2 ranks wait in all_reduce"
# Each befalls rank 1. All but the last are those of the script.
KINDS = {
    "sleep": Expected("node2", ("does no work", "in sleep", _OTHERS_WAIT)),
    "spin": Expected("node2", ("empty loop", "in spin", _OTHERS_WAIT)),
    "gil_sleep": Expected("node2", ("holds the GIL", "in gil_sleep", _OTHERS_WAIT)),
    "gil_regex": Expected("node2", ("holds the GIL", "in gil_regex", _OTHERS_WAIT)),
    "loader": Expected("node2", ("data loader worker", "in __getitem__", _OTHERS_WAIT)),
    "dead_mount": Expected("node2", ("dead-mount (fuse)", "in dead_mount", _OTHERS_WAIT)),
    "other_collective": Expected("node2", ("different collectives", "barrier", "all_reduce")),
    "network": Expected(None, ("wait in all_reduce", "The network or a GPU is likelier")),
}


class _Finding(TypedDict):
    code: str
    host: str | None
    message: str


class _Attempt(TypedDict):
    ended: float | None
    cause: str | None
    host: str | None
    findings: list[_Finding]


class Hanging(Ordeal):
    """A silent DDP run on three hosts, beside others. The tests use it too."""

    def __init__(self, lab: Callable[..., str], state: Path, kind: str) -> None:
        super().__init__(lab, state, kind)
        self.expected = KINDS[kind]
        self.hung_at = 0.0
        self._orders = f"/tmp/orders-{kind}"

    def launch(self, **options: object) -> None:
        code = self._state / "hanging"
        code.mkdir(exist_ok=True)
        shutil.copy(_SCRIPT, code)
        self._module(
            hosts=HOSTS,
            nproc_per_node=1,
            code=str(code),
            command=[_SCRIPT.name, f"--orders={self._orders}", "--step-seconds=0.25"],
            **options,
        )

    def is_training(self, attempt: int) -> bool:
        attempts = self.journal()["attempts"][attempt - 1 :]
        return any((each["last_step"] or 0) - (each["first_step"] or 0) > 2 for each in attempts)

    def await_training(self, attempt: int = 1) -> None:
        self.until(lambda: self.is_training(attempt), f"attempt {attempt} does not train")

    def hang(self) -> None:
        if self.name == "dead_mount":  # a node's /dev has only the usual devices
            self._lab("ssh", "node2", "[ -e /dev/fuse ] || mknod -m 600 /dev/fuse c 10 229")
        self.hung_at = time.time()
        if self.name == "network":
            rank = processes_with(f"GPUFLEET_RUN={self.name}", "RANK=1")
            self._lab("ssh", "node2", f"set -- {rank}; {_DROP_PACKETS}")
        else:
            self._lab("ssh", "node2", f"mkdir {self._orders}; echo {self.name} > {self._orders}/1")

    def first_attempt(self) -> _Attempt:
        return cast(_Attempt, self.journal()["attempts"][0])

    def finding(self) -> _Finding | None:
        found = [each for each in self.first_attempt()["findings"] if each["code"] == "rank_hung"]
        return found[0] if found else None

    def is_right(self, finding: _Finding) -> bool:
        has_words = all(words in finding["message"] for words in self.expected.words)
        return has_words and finding["host"] == self.expected.host


def measure_hangs() -> Iterator[Ratio]:
    """Needs root, for the dead mount."""
    with fresh_lab("--nodes", "3", "--ssh-only") as lab:
        runs = [Hanging(lab, lab.folder / "state", kind) for kind in KINDS]
        for run in runs:  # one at a time, as two cores cannot start them all at once
            run.launch(standby=False)
            run.await_training()
        for run in runs:
            run.hang()

        named: dict[str, tuple[float, _Finding]] = {}  # the first that was seen
        deadline = time.monotonic() + _GIVE_UP_AFTER
        while time.monotonic() < deadline and not all(run.is_training(2) for run in runs):
            for run in runs:
                if finding := run.finding():
                    named.setdefault(run.name, (time.time() - run.hung_at, finding))
            time.sleep(1)
        ratios = [ratio for run in runs for ratio in _ratios_of(run, named.get(run.name))]
    yield from ratios


def _ratios_of(run: Hanging, named: tuple[float, _Finding] | None) -> Iterator[Ratio]:
    seconds, figures = float("inf"), "no finding"
    if named and run.is_right(named[1]):
        seconds, figures = named[0], f"after {named[0]:.0f} s"
    elif named:
        figures = f"wrongly: {named[1]['message']}"
    yield Ratio(f"{run.name}: named, times 90 s", seconds / _NAMED_WITHIN, figures, at_most=1)

    attempt = run.first_attempt()
    lasted = (attempt["ended"] or float("inf")) - run.hung_at
    is_stall = (attempt["cause"], attempt["host"]) == ("stall", run.expected.host)
    is_in_time = _DEFAULT_LIMIT - 5 < lasted < _DEFAULT_LIMIT + _NAMED_WITHIN
    yield Ratio(
        f"{run.name}: ended at its limit, and trains again",
        is_stall and is_in_time and run.is_training(2),
        f"{attempt['cause']} on {attempt['host']} after {lasted:.0f} s",
        at_least=1,
    )


def measure_judging() -> Iterator[Ratio]:
    # The collection is not on a benchmark's path.
    variables = {**os.environ, "PYTHONPATH": str(CHECKOUT / ".collections")}
    command = [sys.executable, "-m", "tests.benchmarks.judging"]
    done = subprocess.run(command, cwd=CHECKOUT, env=variables, stdout=subprocess.PIPE, check=True)
    judging, parsing, megabytes = map(float, done.stdout.split())
    figures = f"{judging:.2f} s; parsing the same {megabytes:.1f} MB of JSON {parsing:.2f} s"
    yield Ratio("judging 2,048 ranks in a hang, times 1 s", judging, figures, at_most=1)
