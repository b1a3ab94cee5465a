"""What the controller asks of a node. Each call is short, and the worker does the rest."""

from __future__ import annotations

import base64
import fcntl
import json
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from typing import IO

from .._common import state
from .._common.findings import Finding, FleetError
from .._common.text import last_line, some
from . import disk, nesting, rclone
from .archive_origin import archive_source
from .inspection import inspect_dest, require_usable_dest
from .job import Job
from .meter import Meter
from .names import left_out_warnings
from .origins import is_archive, origin_of
from .protocol import (
    Assignment,
    HeldVersion,
    InspectReply,
    Orders,
    OriginState,
    RemoveReply,
    RoomReply,
    Status,
    WorkerReply,
    has_outcome,
)
from .spec import Spec
from .store import Store
from .usage import in_use

_START_UP = 5  # seconds that a worker may take to make its first report
_READ_STATUS_EVERY = 0.05  # seconds


def inspect(spec: Spec, *, read_origin: bool, check_mode: bool) -> InspectReply:
    """What this node has. With `read_origin`, also what the origin has, if the node can read it."""
    reply = inspect_dest(spec)
    if "inspection" not in reply:
        return reply
    inspection = reply["inspection"]
    held = inspection["held"]
    whole = held if held and not held["damaged"] else None

    # Starting rclone costs more than all the rest, and a node with the pinned version needs none.
    has_pinned_version = whole is not None and whole["digest"] == spec["checksum"]
    if spec["kind"] == "s3" and not has_pinned_version:
        inspection["has_rclone"] = rclone.find() is not None

    if read_origin and inspection["has_rclone"]:
        try:
            inspection["origin"] = _read_origin(spec, whole, check_mode=check_mode)
        except FleetError as error:
            return InspectReply(lacks_dataset=whole is None, findings=[error.finding])
    return reply


def make_room(spec: Spec, source: str, size: int) -> RoomReply:
    """For an archive of `size` bytes that the controller is about to upload."""
    require_usable_dest(spec)
    store = Store(spec["dest"])
    packed_and_unpacked = [size, size]
    disk.require_room(store.root, packed_and_unpacked, spec["min_free_percent"])
    store.create()
    store.upload.mkdir(exist_ok=True, mode=0o700)
    return RoomReply(upload=str(store.upload_of(source)))


def start(assignment: Assignment, program: str, seconds: float) -> WorkerReply:
    """Starts a worker from `program`, a bundle, and waits up to `seconds` for its outcome."""
    require_usable_dest(assignment["spec"])
    dest = assignment["spec"]["dest"]
    swarm = assignment["swarm"]
    store = Store(dest)
    job = Job(dest)
    store.create()
    job.create()
    with open(store.lock, "a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return WorkerReply(busy=True)
        job.forget_old_transfers()
        job.order(swarm["id"], Orders(time.time(), grace=swarm["start_grace"]))
        state.write_atomically(job.program, base64.b64decode(program), durable=False)
        worker = _spawn_worker(job, lock)
    assert worker.stdin
    with worker.stdin:
        worker.stdin.write(json.dumps(assignment).encode())
    return _await_worker(dest, swarm["id"], seconds, until_exit=False)


def poll(dest: str, transfer: str, seconds: float, *, finish: bool) -> WorkerReply:
    """Renews the worker's lease, and waits up to `seconds` for its outcome.

    With `finish`, the worker is told to stop serving, and the wait is for its exit.
    """
    Job(dest).order(transfer, Orders(time.time(), all_started=True, finish=finish))
    return _await_worker(dest, transfer, seconds, until_exit=finish)


def remove(dest: str, *, check_mode: bool) -> RemoveReply:
    """Removes every version, unless one is in use. What others put at `dest` stays."""
    store = Store(dest)
    findings = []
    if store.is_foreign():
        message = f"{dest} was not staged by gpufleet.ops, so it was left alone."
        fix = "Remove it yourself if it should go."
        findings.append(Finding("dest_not_ours", message, fix, "warning"))
    if not store.root.is_dir() and not store.current():
        return RemoveReply(changed=False, findings=findings)
    if state.is_locked(store.lock):
        return RemoveReply(busy=True)
    used = in_use(store.all_versions())
    if used:
        message = f"{dest} stays, as something is using {some(map(str, used), 2)}."
        raise FleetError("dataset_in_use", message, "End the jobs that read it, and run again.")
    _require_nothing_else_goes(store)

    if not check_mode:
        store.create()  # for the lock
        with state.locked(store.lock):
            if store.current():
                store.dest.unlink()
            shutil.rmtree(store.root)
        shutil.rmtree(Job(dest).folder, ignore_errors=True)
    return RemoveReply(changed=True, findings=findings)


def _require_nothing_else_goes(store: Store) -> None:
    current = store.current()
    if current is None:
        return
    manifest = None
    with suppress(FleetError):  # removal is the way out of a damaged manifest
        manifest = store.manifest(current)
    nesting.require_no_dataset_inside(store, manifest.entries if manifest else ())


def _read_origin(spec: Spec, whole: HeldVersion | None, *, check_mode: bool) -> OriginState:
    store = Store(spec["dest"])
    origin = origin_of(spec, store, Meter())
    if is_archive(spec):
        return OriginState(is_archive=True, source=archive_source(spec))
    if spec["checksum"]:
        return OriginState(is_archive=False, source=None)
    plan = origin.plan()
    is_current = whole is not None and whole["source"] == plan.source
    if not is_current and not check_mode:
        # This spares the worker a second listing.
        store.create()
        state.write_atomically(store.listing, plan.packed(), durable=False)
    warnings = left_out_warnings(spec["dest"], plan.left_out)
    return OriginState(is_archive=False, source=plan.source, warnings=warnings)


def _spawn_worker(job: Job, lock: IO[str]) -> subprocess.Popen[bytes]:
    """It inherits the lock, so the store is locked for exactly as long as the worker lives."""
    with open(job.log, "wb") as log:
        return subprocess.Popen(
            [sys.executable, "-I", str(job.program)],
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[lock.fileno()],
            start_new_session=True,
        )


def _await_worker(dest: str, transfer: str, seconds: float, *, until_exit: bool) -> WorkerReply:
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
        if not running or _has_waited_enough(status, deadline, until_exit=until_exit):
            return WorkerReply(running=running, status=status)
        time.sleep(_READ_STATUS_EVERY)


def _has_waited_enough(status: Status | None, deadline: float, *, until_exit: bool) -> bool:
    if status is None:  # the first one is worth waiting for: it says that the port is bound
        return time.monotonic() > deadline + _START_UP
    # A worker that does not serve exits right after its outcome, which saves another poll.
    if has_outcome(status) and status["serving"] and not until_exit:
        return True
    return time.monotonic() > deadline


def _died(store: Store, job: Job) -> FleetError:
    if not store.lock.exists():
        return store.removed_meanwhile()
    if not job.program.exists():
        message = (
            f"The transfer to {store.dest} has ended, and nobody knows how: "
            f"something removed its job folder {job.folder}."
        )
        fix = "Run again; it resumes. Keep what cleans this host away from that folder."
        return FleetError("transfer_died", message, fix)

    reason = ""
    if job.log.exists():
        reason = last_line(job.log.read_text(errors="replace"))
    if not reason:
        reason = "it was killed, or the host rebooted"
    message = f"The transfer to {store.dest} died: {reason}. Nothing was changed."
    return FleetError("transfer_died", message, "Run again; it resumes.")
