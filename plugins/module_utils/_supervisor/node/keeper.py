"""Stays with one attempt's torchrun on a node, so that training needs neither the supervisor nor its connection."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress

from ..._common import processes, state
from ..._common.findings import FleetError, Json
from . import standby
from .files import NodeFiles
from .shared_memory import SharedMemory

_LOOK_EVERY = 0.2


class Keeper:
    """The agent's end of one. With a `job`, it stands by until it is launched or dismissed."""

    def __init__(self, bundle: str, attempt_id: str, job: Json | None = None) -> None:
        self.attempt_id = attempt_id
        self._process = subprocess.Popen(
            [sys.executable, "-I", bundle, "keep"],
            env={**os.environ, processes.MARK: attempt_id},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._send(job)

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def launch(self, launch: Json) -> None:
        self._send(launch)
        complaint = self._hang_up()
        threading.Thread(target=self._process.wait, daemon=True).start()
        if complaint:
            message = f"The attempt could not start: {complaint.splitlines()[-1]}"
            raise FleetError("launch_failed", message, "Check the node's disk and permissions.")

    def dismiss(self) -> None:
        self._hang_up()
        self._process.wait()

    def _send(self, message: Json | None) -> None:
        assert self._process.stdin
        self._process.stdin.write(json.dumps(message).encode() + b"\n")
        self._process.stdin.flush()

    def _hang_up(self) -> str:
        assert self._process.stdin
        assert self._process.stdout
        with self._process.stdout:
            self._process.stdin.close()
            return self._process.stdout.read().decode(errors="replace").strip()


def keep() -> int:
    """Reads from stdin the job for which to stand by, if any, then the launch. Closes stdout once that is on record.

    The lock is held until the attempt's last process is gone, and with it whatever held a GPU.
    """
    job = json.loads(sys.stdin.readline())
    warm = standby.warm_up(job) if job else None
    launch = json.loads(sys.stdin.readline() or "null")
    if not launch:  # the agent has gone, or has no use for this keeper
        if warm:
            warm.kill()
            warm.wait()
        return 0
    files, memory = NodeFiles(launch["run"]), SharedMemory(launch["id"])
    # Orphans then come to this process, and stay findable even if they cleared their environment.
    processes.adopt_orphans()
    with state.locked(files.lock), open(files.log(launch["id"]), "ab", buffering=0) as log:
        attempt = {"id": launch["id"], "keeper": os.getpid()}
        files.record(attempt)
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
        ended = threading.Event()
        watcher = threading.Thread(target=_watch, args=(memory, ended))
        watcher.start()
        exit_code = _run(launch, warm if warm and standby.set_off(warm, launch, log.name) else None)
        with suppress(OSError):  # on a full disk, the release of the lock tells of the end
            files.record({**attempt, "exit_code": exit_code})
        ended.set()
        watcher.join()
        while processes.kill_all(launch["id"], spare=os.getpid(), patience=60):
            pass
        with suppress(ChildProcessError):
            while True:
                os.wait()
        memory.remove_ours()
    return 0


def _watch(memory: SharedMemory, ended: threading.Event) -> None:
    while not ended.wait(_LOOK_EVERY):
        memory.look()


def _run(launch: Json, warm: subprocess.Popen[bytes] | None) -> int:
    env = {**os.environ, **launch["env"]}
    try:
        torchrun = warm or subprocess.Popen(launch["command"], env=env, cwd=launch["chdir"], stdin=subprocess.DEVNULL)
    except (OSError, ValueError) as error:
        os.write(2, f"{type(error).__name__}: {error}\n".encode())
        return 127
    while True:
        pid, status = os.wait()
        if pid == torchrun.pid:
            return os.waitstatus_to_exitcode(status)
