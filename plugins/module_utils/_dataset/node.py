"""What the controller asks of a node. Each call is short, and the worker does the rest."""

from __future__ import annotations

import base64
import fcntl
import json
import platform
import shutil
import subprocess
import sys
import time

from .._common import state
from .._common.findings import Finding, FleetError, Json
from .._common.network import machine_id, own_address
from .._common.text import last_line, some
from . import disk, rclone
from .holding import Holding
from .job import Job
from .meter import Meter
from .origins import archive_source, is_archive, origin_of
from .store import Store
from .usage import in_use

_START_UP = 5


def inspect(spec: Json, *, look_at_origin: bool, check_mode: bool) -> Json:
    """What this node has and, if it is the one to look, what the origin has."""
    store = Store(spec["dest"])
    try:
        if spec["require_mount"]:
            disk.require_own_mount(store.dest)
    except FleetError as error:
        return {"lacks_dataset": not store.tree(), "findings": [error.finding]}
    if state.is_locked(store.lock):
        return {"busy": True}
    access, held = disk.access_of(spec), Holding.of(store, rehash=spec["verify"] == "full")
    if store.is_foreign() and not store.dest.is_dir():
        raise store.not_ours("it is no folder")
    found: Json = {
        "held": held
        and {**held.summary(), "source": held.manifest.source, "damaged": sorted(held.damaged)},
        "foreign": store.is_foreign(),
        "untidy": bool(store.prunable(spec["keep_versions"]))
        or bool(held and store.current() and held.manifest.access != access),
        "has_rclone": spec["kind"] != "s3" or rclone.find() is not None,
        "processor": platform.machine(),
        "address": own_address(),
        "machine_id": machine_id() or "",
    }
    if look_at_origin and found["has_rclone"]:
        try:
            found["origin"] = _look_at_origin(spec, store, held, check_mode)
        except FleetError as error:
            return {"lacks_dataset": not held or bool(held.damaged), "findings": [error.finding]}
    return found


def make_room(spec: Json, size: int) -> Json:
    """For what the controller is about to upload."""
    store = Store(spec["dest"])
    disk.require_room(store.root, [size, size], spec["min_free_percent"])
    store.create()
    store.upload.mkdir(exist_ok=True, mode=0o700)
    return {"upload": str(store.upload_of(spec["source"]))}


def start(spec: Json, swarm: Json, damaged: list[str], program: str, seconds: float) -> Json:
    store, job = Store(spec["dest"]), Job(spec["dest"])
    store.create()
    job.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    with open(store.lock, "a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return {"busy": True}
        job.forget_old_transfers()
        job.order(swarm["id"], grace=swarm["start_grace"])
        state.write_atomically(job.program, base64.b64decode(program), durable=False)
        with open(job.log, "wb") as log:
            worker = subprocess.Popen(
                [sys.executable, "-I", str(job.program)],
                cwd="/",
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
    assert worker.stdin
    with worker.stdin:
        worker.stdin.write(json.dumps({"spec": spec, "swarm": swarm, "damaged": damaged}).encode())
    return _await(store, job, swarm["id"], seconds)


def poll(dest: str, transfer: str, seconds: float, *, finish: bool) -> Json:
    job = Job(dest)
    job.order(transfer, all_started=True, finish=finish)
    return _await(Store(dest), job, transfer, seconds, until_exit=finish)


def remove(dest: str, *, check_mode: bool) -> Json:
    store = Store(dest)
    findings = []
    if store.is_foreign():
        message = f"{dest} was not staged by gpufleet.ops, so it was left alone."
        findings.append(
            Finding("dest_not_ours", message, "Remove it yourself if it should go.", "warning")
        )
    if not store.root.is_dir() and not store.current():
        return {"changed": False, "findings": findings}
    if state.is_locked(store.lock):
        return {"busy": True}
    if used := in_use([each for each in store.versions.glob("*") if each.is_dir()]):
        message = f"{dest} stays, as something is using {some(map(str, used), 2)}."
        raise FleetError("dataset_in_use", message, "End the jobs that read it, and run again.")
    if not check_mode:
        store.create()
        with state.locked(store.lock):
            if store.current():
                store.dest.unlink()
            shutil.rmtree(store.root)
        shutil.rmtree(Job(dest).folder, ignore_errors=True)
    return {"changed": True, "findings": findings}


def _look_at_origin(spec: Json, store: Store, held: Holding | None, check_mode: bool) -> Json:
    if is_archive(spec):
        return {"archive": True, "source": archive_source(spec)}
    if spec["checksum"]:
        return {"archive": False}
    plan = origin_of(spec, store, Meter()).plan()
    if not check_mode and not (held and not held.damaged and held.manifest.source == plan.source):
        store.create()
        state.write_atomically(
            store.listing, plan.packed(), durable=False
        )  # spares the worker a second listing
    return {"archive": False, "source": plan.source}


def _await(
    store: Store, job: Job, transfer: str, seconds: float, *, until_exit: bool = False
) -> Json:
    deadline = time.monotonic() + seconds
    while True:
        running = state.is_locked(store.lock)
        status = job.status(transfer)
        ended = "result" in status or "failure" in status
        # A worker's first status says that it has bound its port.
        if (
            not running
            or (status and time.monotonic() > deadline)
            or time.monotonic() > deadline + _START_UP
            or (ended and not until_exit and status["serving"])
        ):
            break
        time.sleep(0.05)
    if not running and not ended:
        said = last_line(job.log.read_text(errors="replace")) if job.log.exists() else ""
        message = f"The transfer to {store.dest} died: {said or 'it was killed, or the host rebooted'}. Nothing was changed."
        raise FleetError("transfer_died", message, "Run again; it resumes.")
    return {**status, "running": running}
