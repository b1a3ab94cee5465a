"""Starts and ends the supervisor's own process on the orchestrator."""

from __future__ import annotations

import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from .._common import processes
from .._common.findings import FleetError
from .._common.text import last_line
from .run_folder import RunFolder
from .settings import Settings

_POLL = 0.05  # seconds
_EXIT_PATIENCE = 10  # seconds


def usable_settings(folder: RunFolder) -> Settings | None:
    """None if the stored settings are gone or damaged. The next start writes them again."""
    try:
        return folder.settings()
    except FleetError:
        return None


def can_supervise(folder: RunFolder) -> bool:
    """Whether the run has a supervisor, or its folder has all that is needed to start one."""
    if folder.is_supervised():
        return True
    return usable_settings(folder) is not None and bool(folder.command())


def spawn(folder: RunFolder, until: Callable[[], bool]) -> None:
    """Starts a supervisor that outlives this task, and waits `until` it is so far, or has ended.

    Raises FleetError if it dies and leaves the run running.
    """
    command = folder.command()
    if not command:
        message = f"{folder.path} no longer says how to start the supervisor."
        raise FleetError("state_unreadable", message, "Run the train playbook again.")
    with open(folder.log, "ab") as log:
        supervisor = subprocess.Popen(
            command,
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    while not until() and supervisor.poll() is None:
        time.sleep(_POLL)
    if supervisor.returncode is not None and folder.existing_journal().status == "running":
        said = last_line(folder.log.read_text(errors="replace"))
        message = f"The supervisor of {folder.name} died: {said}"
        raise FleetError("supervisor_died", message, f"See {folder.log}.")


def spawn_unless_supervised(folder: RunFolder) -> None:
    if not folder.is_supervised():
        spawn(folder, until=folder.is_supervised)


def stop_by_supervisor(folder: RunFolder) -> None:
    """Returns when the run has ended. If it has no supervisor, one is started to end it."""
    folder.stop_request.touch()
    while folder.is_supervised():
        time.sleep(_POLL)
    if folder.existing_journal().status == "running":
        spawn(folder, until=lambda: False)
    folder.stop_request.unlink(missing_ok=True)


def dismiss(folder: RunFolder, unless_it_runs: Path | None = None) -> None:
    """Ends the supervisors that run a program from this run's folder.

    The ranks do not notice, and the next supervisor goes on from the journal.
    """
    supervisors = []
    for process in Path("/proc").glob("[0-9]*"):
        pid = int(process.name)
        program = _supervisor_program(pid, folder.name)
        if program and program.parent == folder.path and program != unless_it_runs:
            supervisors.append(pid)
    processes.send(supervisors, signal.SIGTERM)  # which systemd does not answer with a restart
    deadline = time.monotonic() + _EXIT_PATIENCE
    while any(map(processes.is_alive, supervisors)) and time.monotonic() < deadline:
        time.sleep(_POLL)


def _supervisor_program(pid: int, run: str) -> Path | None:
    """None unless the process's command ends with `PROGRAM supervise RUN`."""
    command = processes.command_of(pid)
    if len(command) < 3 or command[-2:] != ["supervise", run]:
        return None
    return Path(command[-3])
