"""Finds and ends the processes of one attempt at a run or a probe, and no others."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

MARK = "GPUFLEET_ATTEMPT_ID"

_THREADS_FIELD = 17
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
    """The attempt's live processes and their parents: those that carry its mark, and whatever they started."""
    mark = f"{MARK}={attempt_id}".encode()
    parents, marked = {}, set()
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # gone meanwhile, or another user's
            state, parent = (folder / "stat").read_bytes().rpartition(b")")[2].split()[:2]
            if state != b"Z":
                parents[int(folder.name)] = int(parent)
                if mark in (folder / "environ").read_bytes().split(b"\0"):
                    marked.add(int(folder.name))
    while children := {pid for pid, parent in parents.items() if parent in marked and pid not in marked}:
        marked |= children
    return {pid: parents[pid] for pid in marked}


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
        # A process that is exiting shows no environment, yet holds its GPU until its last thread is gone.
        dying = {*alive, *filter(_has_threads, dying)}
        if not dying or time.monotonic() > deadline:
            return sorted(dying)
        time.sleep(0.01)


def stat_of(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat from the state on, or none if the process is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return []


def _has_threads(pid: int) -> bool:
    stat = stat_of(pid)
    return bool(stat) and (stat[0] != b"Z" or int(stat[_THREADS_FIELD]) > 1)
