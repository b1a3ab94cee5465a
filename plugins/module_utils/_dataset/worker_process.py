"""Starts a node's worker as a daemon, and waits for it."""

from __future__ import annotations

import os
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import IO, NoReturn

from .._common import state
from .._common.findings import FleetError
from .._common.text import last_line
from .job import Job
from .protocol import Assignment, WorkerReply, has_outcome
from .store import Store

PROCESS_NAME = "gpufleet-stage"  # as `top` and `pgrep` show it

_STDIN, _STDOUT, _STDERR = 0, 1, 2

_START_UP = 5  # seconds that a worker may take to make its first report
_LINGER = 1  # seconds for which a worker that has its outcome, and still serves, is waited for
_READ_STATUS_EVERY = 0.2  # seconds
_TRY_LOCK_EVERY = 0.02  # seconds; it costs far less, and shows the worker's exit


def spawn_worker(assignment: Assignment, job: Job, lock: IO[str]) -> None:
    """It inherits the lock, so the store is locked for exactly as long as the worker lives.

    It is a fork, as this process has its code compiled, and a new one would have to do that again.
    """
    with open(job.log, "wb") as log:
        if os.fork() == 0:
            _be_worker(assignment, log.fileno(), lock.fileno())


def _be_worker(assignment: Assignment, log: int, lock: int) -> NoReturn:
    try:
        _detach(log, lock)
        from .worker import Worker  # only here, as it takes longer to import than a poll does

        Worker(assignment).run()
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
        os._exit(1)
    os._exit(0)  # peers that are still connected must not keep it


def _detach(log: int, lock: int) -> None:
    """Lets go of the connection, which would otherwise stay open, or end the worker with it."""
    os.setsid()
    os.chdir("/")
    os.umask(0o022)
    os.dup2(os.open(os.devnull, os.O_RDONLY), _STDIN)
    os.dup2(log, _STDOUT)
    os.dup2(log, _STDERR)
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor not in (_STDIN, _STDOUT, _STDERR, lock):
            with suppress(OSError):  # that of the listing itself is closed already
                os.close(descriptor)
    with suppress(OSError):
        Path("/proc/self/comm").write_text(PROCESS_NAME)


def await_worker(dest: str, transfer: str, seconds: float, *, until_exit: bool) -> WorkerReply:
    """Raises FleetError if the worker is gone and has left no outcome."""
    store = Store(dest)
    job = Job(dest)
    deadline = time.monotonic() + seconds
    while True:
        # In this order: a worker writes its outcome before it exits.
        running = state.is_locked(store.lock)
        status = job.status(transfer)
        if not running and not has_outcome(status):
            raise _died(store, job)

        now = time.monotonic()
        if status and has_outcome(status) and status["serving"] and not until_exit:
            # It exits once its peers are done. To see that saves a poll.
            deadline = min(deadline, now + _LINGER)
        # The first status is worth waiting for: it says that the port is bound.
        left = deadline - now if status else deadline + _START_UP - now
        if not running or left <= 0:
            return WorkerReply(running=running, status=status)
        _await_exit(store, min(left, _READ_STATUS_EVERY) if status else _TRY_LOCK_EVERY)


def _await_exit(store: Store, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and state.is_locked(store.lock):
        time.sleep(_TRY_LOCK_EVERY)


def _died(store: Store, job: Job) -> FleetError:
    if not store.lock.exists():
        return store.removed_meanwhile()
    if not job.log.exists():
        message = (
            f"The transfer to {store.dest} has ended, and nobody knows how: "
            f"something removed its job folder {job.folder}."
        )
        fix = "Run again; it resumes. Keep what cleans this host away from that folder."
        return FleetError("transfer_died", message, fix)

    reason = last_line(job.log.read_text(errors="replace"))
    if not reason:
        reason = "it was killed, or the host rebooted"
    message = f"The transfer to {store.dest} died: {reason}. Nothing was changed."
    return FleetError("transfer_died", message, "Run again; it resumes.")
