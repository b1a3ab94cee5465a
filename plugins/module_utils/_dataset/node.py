"""What the controller asks of a node. Each call is short, and the worker does the rest.

What reads an origin is imported only where it is used, as that takes longer than most calls do.
"""

from __future__ import annotations

import fcntl
import shutil
import time
from contextlib import suppress
from functools import partial
from typing import TypedDict

from .._common import state
from .._common.findings import Finding, FleetError
from .._common.foreign import AnsibleData
from .._common.module import answer, outcome
from .._common.text import some
from . import disk, nesting
from .inspection import inspect_dest, require_usable_dest
from .job import Job
from .protocol import (
    Assignment,
    InspectReply,
    NodeReply,
    Orders,
    RemoveReply,
    RoomReply,
    WorkerReply,
)
from .spec import Spec
from .store import Store
from .usage import in_use
from .worker_process import await_worker, spawn_worker


class SeveralReplies(TypedDict):
    results: list[AnsibleData]  # each as a module would return it


class OwnersReply(NodeReply):
    owners: list[str]


def inspect(spec: Spec, *, read_origin: bool, check_mode: bool) -> InspectReply:
    """What this node has. With `read_origin`, also what the origin has, if the node can read it."""
    reply = inspect_dest(spec)
    if "inspection" not in reply:
        return reply
    inspection = reply["inspection"]
    held = inspection["held"]
    whole = held if held and not held["damaged"] else None

    if spec["kind"] == "s3":
        from . import rclone

        # To try it would cost more than all the rest. If it is unfit, its first use will tell.
        inspection["has_rclone"] = bool(rclone.installed())

    if read_origin and inspection["has_rclone"]:
        from . import origin_state

        try:
            inspection["origin"] = origin_state.read_origin(spec, whole, check_mode=check_mode)
        except FleetError as error:
            if error.finding.code != "rclone_missing":
                return InspectReply(lacks_dataset=whole is None, findings=[error.finding])
            inspection["has_rclone"] = False
    return reply


def inspect_each(requests: list[dict[str, str]]) -> SeveralReplies:
    """Several requests for `inspect`, each as options. One that fails does not stop the others."""
    results = [outcome(partial(answer, options, inspect)) for options in requests]
    return SeveralReplies(results=results)


def owners_with_share(spec: Spec, owners: list[str]) -> OwnersReply:
    """Those that would fetch from the origin."""
    from . import origin_state

    return OwnersReply(owners=origin_state.owners_with_share(spec, owners))


def make_room(spec: Spec, source: str, size: int) -> RoomReply:
    """For an archive of `size` bytes that the controller is about to upload."""
    require_usable_dest(spec)
    store = Store(spec["dest"])
    packed_and_unpacked = [size, size]
    disk.require_room(store.root, packed_and_unpacked, spec["min_free_percent"])
    store.create()
    store.upload.mkdir(exist_ok=True, mode=0o700)
    return RoomReply(upload=str(store.upload_of(source)))


def start(assignment: Assignment, seconds: float) -> WorkerReply:
    """Starts a worker, and waits up to `seconds` for its outcome."""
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
        spawn_worker(assignment, job, lock)
    return await_worker(dest, swarm["id"], seconds, until_exit=False)


def poll(dest: str, transfer: str, seconds: float, *, finish: bool) -> WorkerReply:
    """Renews the worker's lease, and waits up to `seconds` for its outcome.

    With `finish`, the worker is told to stop serving, and the wait is for its exit.
    """
    Job(dest).order(transfer, Orders(time.time(), all_started=True, finish=finish))
    return await_worker(dest, transfer, seconds, until_exit=finish)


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
