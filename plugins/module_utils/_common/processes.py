"""Finds and ends the processes of one attempt at a run or a probe, and no others."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from .blocking import read_each

MARK = "GPUFLEET_ATTEMPT_ID"
GRACE = 3  # seconds between SIGTERM and SIGKILL

_STATE_FIELD = 0
_PARENT_FIELD = 1
_THREADS_FIELD = 17
_ZOMBIE = b"Z"
_STOPPED = (b"T", b"t")
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def die_with_parent() -> None:
    assert _prctl
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL.value, 0, 0, 0)


def adopt_orphans() -> None:
    assert _prctl
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def members(attempt_id: str) -> dict[int, int]:
    """The attempt's live processes, each with its parent.

    They are those that carry its mark, and whatever those started. One that is stuck so that its
    environment cannot be read is found by its parent.
    """
    mark = f"{MARK}={attempt_id}".encode()
    parents = {}
    for folder in Path("/proc").glob("[0-9]*"):
        pid = int(folder.name)
        stat = stat_of(pid)
        if not stat or stat[_STATE_FIELD] == _ZOMBIE:
            continue
        parents[pid] = int(stat[_PARENT_FIELD])
    environments = read_each(_environment_of, parents)
    marked = {pid for pid, environment in environments.items() if mark in environment}
    while True:
        children = {pid for pid, parent in parents.items() if parent in marked}
        if children <= marked:
            return {pid: parents[pid] for pid in marked}
        marked |= children


def ranks_of(attempt_id: str) -> list[int]:
    """Those that torchrun started, without their data loaders and other children."""
    parents = members(attempt_id)
    environments = read_each(_environment_of, parents)
    ranked = {
        pid for pid, each in environments.items() if _value_in(each, "LOCAL_RANK") is not None
    }
    return sorted(pid for pid in ranked if parents[pid] not in ranked)


def frozen(attempt_id: str) -> list[int]:
    """The processes that a signal or a debugger has stopped."""
    return sorted(filter(_is_frozen, members(attempt_id)))


def command_of(pid: int) -> list[str]:
    return read_each(_command_of, [pid]).get(pid, [])


def variable_of(pid: int, name: str) -> str | None:
    """As it was when the process started."""
    return _value_in(read_each(_environment_of, [pid]).get(pid, []), name)


def environment_of(pid: int) -> dict[str, str]:
    """As it was when the process started."""
    environment = {}
    for variable in filter(None, read_each(_environment_of, [pid]).get(pid, [])):
        name, _equals, value = os.fsdecode(variable).partition("=")
        environment[name] = value
    return environment


def is_alive(pid: int) -> bool:
    """A process that is exiting holds its GPU until its last thread is gone."""
    stat = stat_of(pid)
    if not stat:
        return False
    return stat[_STATE_FIELD] != _ZOMBIE or int(stat[_THREADS_FIELD]) > 1


def ask_ranks_to_end(attempt_id: str) -> None:
    """Comes before `kill_all`: SIGKILL in the middle of a transfer can fault an NVSwitch."""
    ranks = ranks_of(attempt_id)
    send(ranks, signal.SIGTERM)
    send(ranks, signal.SIGCONT)  # a stopped process takes no other signal
    deadline = time.monotonic() + GRACE
    while any(map(is_alive, ranks)) and time.monotonic() < deadline:
        time.sleep(0.01)


def send(pids: list[int], number: signal.Signals) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def kill_all(attempt_id: str, spare: int | None, patience: float) -> list[int]:
    """Kill the attempt's processes, all but `spare`. Returns those that would not die."""
    deadline = time.monotonic() + patience
    dying: set[int] = set()
    while True:
        alive = [pid for pid in members(attempt_id) if pid != spare]
        send(alive, signal.SIGKILL)
        dying = {*alive, *filter(is_alive, dying)}  # one that is exiting shows no environment
        if not dying or time.monotonic() > deadline:
            return sorted(dying)
        time.sleep(0.01)


def stat_of(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat from the state on, or none if the process is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return []


def _command_of(pid: int) -> list[str]:
    try:
        return os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")[:-1]
    except OSError:
        return []


def _environment_of(pid: int) -> list[bytes]:
    try:
        return Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    except OSError:  # gone meanwhile, or another user's
        return []


def _value_in(environment: list[bytes], name: str) -> str | None:
    prefix = f"{name}=".encode()
    for variable in environment:
        if variable.startswith(prefix):
            return os.fsdecode(variable[len(prefix) :])
    return None


def _is_frozen(pid: int) -> bool:
    stat = stat_of(pid)
    return bool(stat) and stat[_STATE_FIELD] in _STOPPED
