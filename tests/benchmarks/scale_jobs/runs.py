"""The real supervisor and its links, in virtual time, against scripted agents."""

import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.checkpoints import snapshots
from tests.benchmarks.scale_jobs import Work
from tests.support.scripted_run import ScriptedRun

_EVENT_AT = 3.5  # seconds
_AFTER_TWO_SAVES = 16  # seconds, as are the next three
_SILENCE = 12
_LATENCY_SPREAD = 0.05
_LOOK_EVERY = 2.1  # as the supervisor does for 1,024 hosts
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


def silence(size: int) -> Work:
    """All hosts are cut off for longer than node_timeout, and train on."""
    run = _run(size, steps=20, node_timeout=4)
    run.at(_EVENT_AT, run.cut, run.hosts)
    run.at(_EVENT_AT + _SILENCE, run.heal, run.hosts)
    return _work(run, causes=["none"], left=[])


def sharded_saves(size: int) -> Work:
    """Each host saves to its own disk."""
    run = _run(size, steps=19, checkpoint_dir="/saves")
    return _with_saves(run, _work(run, causes=["none"], left=[]))


def restore(size: int) -> Work:
    """Rank 0 saves to its own disk, and its host is lost."""
    run = _run(size, steps=19, checkpoint_dir="/saves", node_timeout=4)
    run.writers = slice(1)
    run.at(_AFTER_TWO_SAVES, run.power_off, "gpu-0000")
    return _with_saves(run, _work(run, causes=["node_lost", "none"], left=["gpu-0000"]))


def shared_restore(size: int) -> Work:
    """All save to one folder, and a rank crashes."""
    run = _run(size, steps=19, checkpoint_dir="/saves")
    for host in run.hosts.values():
        host.disk = run.hosts["gpu-0000"].disk
    run.at(_AFTER_TWO_SAVES, run.crash, _VICTIM, "cuda_oom")
    return _with_saves(run, _work(run, causes=["cuda_oom", "none"], left=[]))


def _with_saves(run: Any, work: Work) -> Work:
    def work_with_saves() -> None:
        # A small run is looked at more often, which would flatter the ratio.
        with mock.patch.multiple(snapshots, _LOOK_EVERY=_LOOK_EVERY, _LOOK_AGAIN=_LOOK_EVERY):
            work()
        journal = run.journal()
        saves = journal.checkpoints.saves
        assert [(save["step"], save["safe"]) for save in saves] == [(10, True), (15, True)]
        assert all(attempt.saved_step == 10 for attempt in journal.attempts[1:])
        assert not journal.findings

    return work_with_saves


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
