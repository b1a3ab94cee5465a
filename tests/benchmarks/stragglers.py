"""Whether a slow rank is named, and whether healthy runs are left in peace."""

import os
import random
import re
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tests.benchmarks.measure import Lab, Ratio, fresh_lab
from tests.benchmarks.ordeal import Ordeal
from tests.lab.paths import CHECKOUT

_HOSTS = ["node1", "node2", "node3"]
_SCRIPT = CHECKOUT / "tests/support/hanging_script.py"
_PATIENCE = 900  # seconds for a run; none should take more than 10 minutes
_SIDE_BY_SIDE = 6  # runs, each of which takes about 1.5 GB of memory
_STARTING = threading.Lock()  # two cores cannot start them all at once

# Steps of 50 ms, with as many buckets as fill the recorder, whose samples are then furthest apart.
_DOUBLER = """
import os, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
layers = torch.nn.Sequential(*(torch.nn.Linear(8 + n, 9 + n) for n in range(4)))
model = torch.nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=0.0002)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
while True:
    time.sleep(0.1 if os.path.exists("/tmp/slow") else 0.05)
    optimizer.zero_grad()
    model(torch.ones(4, 8)).square().mean().backward()
    optimizer.step()
"""
# Bursts of up to 20 s, which take half of a core on average.
_NOISE = """
import random, sys, time
random.seed(sys.argv[1])
while True:
    until = time.monotonic() + random.uniform(0.1, 20)
    while time.monotonic() < until:
        pass
    time.sleep(random.uniform(0.1, 20))
"""
# Prints the longest that one second's reports took, and the bytes of one host's samples.
_JUDGING = """
import gc, json, time
from tests.support.simulated_job import SimulatedJob, tensor_parallel
job = SimulatedJob(256, 8)
longest = largest = second = 0
while not job.monitor.judge.stragglers:
    job.take(lambda job: tensor_parallel(job, 0.3, 8, {1234: 0.3}, layers=4))
    while second + 1 < job.now:
        gc.freeze()  # a supervisor would not have the simulation's objects to go through
        deliveries = list(job.deliveries(second))
        second += 1
        began = time.process_time()
        for delivery in deliveries:
            job.monitor.note(delivery)
        job.monitor.findings(second)
        longest = max(longest, time.process_time() - began)
        largest = max(largest, len(json.dumps(deliveries[0].report)))
    assert second < 120
assert [each.rank for each in job.monitor.judge.stragglers] == [1234]
print(longest, largest)
"""


class _Plan(NamedTuple):
    """Rank 0 pauses once, after 30 s of steps."""

    kind: str
    pause: int  # seconds
    step: float  # likewise


class _Outcome(NamedTuple):
    endings: int
    accusations: int
    lateness: int  # percent of a step, of the rank that came nearest to being named
    account: str


# The two long ones go first, and the others follow each other beside them.
_PLANS = [
    _Plan("evaluate", 320, 0.1),
    _Plan("save", 320, 0.2),
    *(_Plan(("save", "evaluate")[n % 2], 80, (0.05, 0.1, 0.2)[n % 3]) for n in range(8)),
]


class _Run(Ordeal):
    """Of three hosts, with no option that bears on how it is watched."""

    def __init__(self, lab: Lab, name: str) -> None:
        super().__init__(lab, lab.folder / "state", name)
        self.code = lab.folder / name
        self.code.mkdir()
        self.accusations: dict[tuple[str, str | None], str] = {}  # by code and host

    def launch(self, hosts: list[str], *command: object) -> None:
        words = [str(word) for word in command]
        self._module(hosts=hosts, nproc_per_node=1, code=str(self.code), command=words)

    def step(self) -> int:
        attempts = self.journal()["attempts"]
        return (attempts and attempts[-1]["last_step"]) or 0

    def endings(self) -> int:
        journal = self.journal()
        return max(len(journal["attempts"]) - 1, 0) + (journal["status"] != "running")

    def log(self) -> str:
        return (self.folder / "supervisor.log").read_text()

    def lateness(self) -> int | None:
        """None until the supervisor has compared enough steps to name a rank."""
        return max(map(int, re.findall(r"steadily late by (\d+)%", self.log())), default=None)

    def watch(self, is_over: Callable[[], object]) -> None:
        deadline = time.monotonic() + _PATIENCE
        while not is_over() and not self.endings():
            if time.monotonic() > deadline:
                raise SystemExit(f"bench: {self.name} is at step {self.step()}:\n{self.log()}")
            time.sleep(0.5)
            for attempt in self.journal()["attempts"]:
                for finding in attempt["findings"]:
                    if finding["code"] in ("rank_slow", "rank_hung"):
                        self.accusations[finding["code"], finding["host"]] = finding["message"]


def measure_slow_rank() -> Iterator[Ratio]:
    with fresh_lab("--nodes", "3", "--ssh-only") as lab:
        run = _Run(lab, "doubler")
        (run.code / "train.py").write_text(_DOUBLER)
        run.launch(_HOSTS, "train.py")
        run.watch(lambda: run.lateness() is not None)
        lab("ssh", "node2", "touch /tmp/slow")
        slowed_at = time.monotonic()
        run.watch(lambda: run.accusations or time.monotonic() > slowed_at + 240)
        took = time.monotonic() - slowed_at
        named_at_step = run.step()
        run.watch(lambda: run.step() > named_at_step + 100)
        is_right = list(run.accusations) == [("rank_slow", "node2")] and not run.endings()
        figures = " ".join(run.accusations.values()) if is_right else run.log()
    yield Ratio("a rank that doubles the step, minutes until named", took / 60, figures, at_most=2)
    yield Ratio("it alone is named, and is left running", is_right, "3 hosts", at_least=1)


def measure_judging() -> Iterator[Ratio]:
    variables = {**os.environ, "PYTHONPATH": str(CHECKOUT / ".collections")}
    command = [sys.executable, "-c", _JUDGING]
    seconds, size = subprocess.check_output(command, env=variables, cwd=CHECKOUT).split()
    figures = f"tensor and data parallel; a host's samples have at most {int(size) / 1000:.0f} kB"
    yield Ratio("comparing 2,048 simulated ranks, seconds", float(seconds), figures, at_most=1)


def measure_healthy_runs() -> Iterator[Ratio]:
    with fresh_lab("--nodes", "3", "--ssh-only") as lab, ThreadPoolExecutor(_SIDE_BY_SIDE) as pool:
        for host in _HOSTS:
            noise = f"cat > noise.py; setsid python3 noise.py {host} > /dev/null 2>&1 < /dev/null &"
            lab("ssh", host, noise, stdin=_NOISE)
        outcomes = list(pool.map(lambda number: _healthy_run(lab, number), range(len(_PLANS))))

    accounts = "".join(f"\n    {outcome.account}" for outcome in outcomes)
    endings = sum(outcome.endings for outcome in outcomes)
    yield Ratio("attempts that healthy runs ended", endings, f"{len(_PLANS)} runs", at_most=0)
    nearest = max(outcome.lateness for outcome in outcomes)
    figures = f"the latest rank of all was steadily late by {nearest}% of a step{accounts}"
    accusations = sum(outcome.accusations for outcome in outcomes)
    yield Ratio("ranks that they called slow or hung", accusations, figures, at_most=0)


def _healthy_run(lab: Lab, number: int) -> _Outcome:
    """Until it has outlasted its pause, and its ranks have been judged."""
    plan = _PLANS[number]
    began = time.monotonic()
    run = _Run(lab, f"healthy-{number}")
    shutil.copy(_SCRIPT, run.code)
    pause_at = round(30 / plan.step)
    with _STARTING:
        run.launch(
            random.Random(number).sample(_HOSTS, len(_HOSTS)),
            _SCRIPT.name,
            f"--kind={plan.kind}",
            f"--seconds={plan.pause}",
            f"--at-step={pause_at}",
            f"--step-seconds={plan.step}",
        )
        run.watch(run.step)
    run.watch(lambda: run.step() > 2 * pause_at and run.lateness() is not None)

    endings = run.endings()
    account = (
        f"{run.name}: {plan.kind} for {plan.pause} s; {run.step()} steps of {plan.step} s or more "
        f"in {time.monotonic() - began:.0f} s; late by {run.lateness()}%"
    )
    if endings or run.accusations:
        account += f"\n{run.accusations}\n{run.log()}"
    run.stop()
    return _Outcome(endings, len(run.accusations), run.lateness() or 0, account)
