"""The real supervisor and its links, in virtual time, against scripted agents."""

import tempfile
from pathlib import Path
from typing import Any

from tests.benchmarks.scale_jobs import Work
from tests.support.scripted_run import ScriptedRun

_EVENT_AT = 3.5  # seconds
_LATENCY_SPREAD = 0.05  # seconds
_VICTIM = "gpu-0003"
_SPARE = "spare-0"


def watching(size: int) -> Work:
    return _work(_run(size, steps=10), causes=["none"], left=[])


def relaunch(size: int) -> Work:
    run = _run(size)
    run.at(_EVENT_AT, run.crash, _VICTIM, "cuda_oom")
    return _work(run, causes=["cuda_oom", "none"], left=[])


def takeover(size: int) -> Work:
    run = _run(size, node_timeout=4)
    run.at(_EVENT_AT, run.power_off, _VICTIM)
    return _work(run, causes=["node_lost", "none"], left=[_VICTIM])


def move(size: int) -> Work:
    run = _run(size, steps=8)
    run.saves_on_stop = True
    run.at(_EVENT_AT, run.take_out, _VICTIM)
    return _work(run, causes=["moved", "none"], left=[_VICTIM])


def _run(size: int, steps: int = 4, **options: Any) -> Any:
    hosts = [f"gpu-{number:04}" for number in range(size)]
    run = ScriptedRun(Path(tempfile.mkdtemp()), hosts, [_SPARE], steps, **options)
    # Reports that came all at once would hide what the supervisor does after each.
    for number, host in enumerate(run.hosts.values()):
        host.latency += _LATENCY_SPREAD * number / size
    return run


def _work(run: Any, causes: list[str], left: list[str]) -> Work:
    def work() -> None:
        journal = run.to_the_end()
        assert journal.status == "done"
        assert [attempt.cause for attempt in journal.attempts] == causes
        assert set(journal.attempts[0].hosts) - set(journal.last_hosts) == set(left)

    return work
