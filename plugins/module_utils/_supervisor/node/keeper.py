"""Stays with one attempt's torchrun on a node.

Training then needs neither the supervisor nor its connection.
"""

from __future__ import annotations

import fcntl
import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from typing import IO, TypedDict

from ..._common import processes, state
from ..._common.findings import FleetError
from ..protocol import NodeRecord, RunNote
from . import standby
from .files import NodeFiles
from .shared_memory import SharedMemory
from .standby import Standby

_LOOK_EVERY = 0.2  # seconds
_KILL_PATIENCE = 60  # seconds, after which it tries again
_LOG_PUT_BACK = 1 << 20  # bytes
_COULD_NOT_START = 127  # the exit code that a shell would give


class Launch(TypedDict):
    """What the agent tells a keeper to run."""

    run: str  # its name
    id: str  # the attempt's
    command: list[str]  # whole, with any wrapper
    env: dict[str, str]  # is added to the keeper's own
    chdir: str | None
    note: RunNote


class Keeper:
    """The agent's end of one. With `wait_as`, it stands by until launched or dismissed."""

    def __init__(self, bundle: str, attempt_id: str, wait_as: Standby | None = None) -> None:
        self.attempt_id = attempt_id
        self._process = subprocess.Popen(
            [sys.executable, "-I", bundle, "keep"],
            env={**os.environ, processes.MARK: attempt_id},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._send(wait_as)

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def launch(self, launch: Launch) -> None:
        """Returns once the attempt is on record. Raises FleetError if it could not be."""
        self._send(launch)
        complaint = self._hang_up()
        threading.Thread(target=self._process.wait, daemon=True).start()
        if complaint:
            message = f"The attempt could not start: {complaint.splitlines()[-1]}"
            raise FleetError("launch_failed", message, "Check the node's disk and permissions.")

    def dismiss(self) -> None:
        self._hang_up()
        self._process.wait()

    def _send(self, message: Standby | Launch | None) -> None:
        assert self._process.stdin
        self._process.stdin.write(json.dumps(message).encode() + b"\n")
        self._process.stdin.flush()

    def _hang_up(self) -> str:
        """Returns what the keeper printed, which is nothing if all is well."""
        assert self._process.stdin
        assert self._process.stdout
        with self._process.stdout:
            self._process.stdin.close()
            return self._process.stdout.read().decode(errors="replace").strip()


def keeper_of(attempt_id: str) -> int | None:
    """Its process id, found without the files that somebody may have deleted."""
    for pid in processes.members(attempt_id):
        command = processes.command_of(pid)
        if command[-1:] == ["keep"] and "-I" in command and command[-2].endswith(".pyz"):
            return pid
    return None


def keep() -> int:
    """The keeper's own process. It reads two lines of JSON from stdin.

    The first is the Standby to start, or null. The second is the Launch. It closes stdout
    once the attempt is on record. Its lock is held until the attempt's last process is gone, and
    with it whatever held a GPU.
    """
    wait_as: Standby | None = json.loads(sys.stdin.readline())
    warm = None
    if wait_as:
        warm = standby.warm_up(wait_as["job"], wait_as["ranks"])
    line = sys.stdin.readline()
    if line:
        _see_through(json.loads(line), warm)
    elif warm:  # the agent has gone, or has no use for this keeper
        warm.kill()
        warm.wait()
    return 0


def _see_through(launch: Launch, warm: subprocess.Popen[bytes] | None) -> None:
    memory = SharedMemory(launch["id"])
    # Orphans then come to this process, and stay findable even if they cleared their environment.
    processes.adopt_orphans()
    files = _AttemptFiles(launch)
    os.dup2(files.log.fileno(), sys.stdout.fileno())
    os.dup2(files.log.fileno(), sys.stderr.fileno())

    ended = threading.Event()
    watcher = threading.Thread(target=_watch, args=(memory, files, ended))
    watcher.start()
    if warm:
        go = standby.go_for(launch["command"], launch["env"], launch["chdir"], files.log.name)
        if not standby.set_off(warm, go):
            warm = None
    exit_code = _run(launch, warm)
    ended.set()
    watcher.join()

    with suppress(OSError):  # on a full disk, the release of the lock tells of the end
        files.note_end(exit_code)
    _end_what_is_left(launch["id"])
    memory.remove_ours()


def _end_what_is_left(attempt_id: str) -> None:
    """Ranks outlive a torchrun that was killed."""
    processes.ask_ranks_to_end(attempt_id)
    while processes.kill_all(attempt_id, spare=os.getpid(), patience=_KILL_PATIENCE):
        pass
    with suppress(ChildProcessError):
        while True:
            os.wait()


class _AttemptFiles:
    """The attempt's lock, record and log. They are put back if they are lost."""

    def __init__(self, launch: Launch) -> None:
        self._files = NodeFiles(launch["run"])
        self._record = NodeRecord(id=launch["id"], keeper=os.getpid(), note=launch["note"])
        self._log_path = self._files.log(launch["id"])
        self._files.make_folder()
        self._lock = self._locked()
        self.log = open(self._log_path, "a+b", buffering=0)  # noqa: SIM115
        self._files.record(self._record)

    def put_back(self) -> None:
        self._files.make_folder()
        if not self._files.lock.exists():
            self._lock = self._locked()
        if not self._files.latest_if_readable():
            self._files.record(self._record)
        if not os.path.lexists(self._log_path):  # the ranks still write to the deleted file
            self._log_path.symlink_to(f"/proc/{os.getpid()}/fd/{self.log.fileno()}")

    def note_end(self, exit_code: int) -> None:
        with suppress(OSError, FleetError):
            self.put_back()
            if self._log_path.is_symlink():
                self._replace_link_by_log()
        self._files.record({**self._record, "exit_code": exit_code})

    def _replace_link_by_log(self) -> None:
        """Only its end, as whoever deleted it wanted the space."""
        size = os.fstat(self.log.fileno()).st_size
        offset = max(size - _LOG_PUT_BACK, 0)
        end = os.pread(self.log.fileno(), _LOG_PUT_BACK, offset)
        state.write_atomically(self._log_path, end)

    def _locked(self) -> IO[str]:
        lock = open(self._files.lock, "a")  # noqa: SIM115
        fcntl.flock(lock, fcntl.LOCK_EX)
        return lock


def _watch(memory: SharedMemory, files: _AttemptFiles, ended: threading.Event) -> None:
    while not ended.wait(_LOOK_EVERY):
        memory.look()
        with suppress(OSError, FleetError):
            files.put_back()


def _run(launch: Launch, torchrun: subprocess.Popen[bytes] | None) -> int:
    """Starts torchrun unless a standby was set off, and returns its exit code."""
    if torchrun is None:
        env = {**os.environ, **launch["env"]}
        try:
            torchrun = subprocess.Popen(
                launch["command"], env=env, cwd=launch["chdir"], stdin=subprocess.DEVNULL
            )
        except (OSError, ValueError) as error:
            os.write(sys.stderr.fileno(), f"{type(error).__name__}: {error}\n".encode())
            return _COULD_NOT_START
    while True:
        pid, status = os.wait()  # which reaps adopted orphans too
        if pid == torchrun.pid:
            return os.waitstatus_to_exitcode(status)
