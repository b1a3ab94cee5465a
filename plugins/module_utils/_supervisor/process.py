"""Starts and ends the supervisor's own process on the orchestrator. The ranks notice neither."""

from __future__ import annotations

import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from .._common import processes
from .._common.findings import FleetError
from .._common.text import last_line
from .journal import RunFolder

_POLL = 0.05  # seconds
_PATIENCE = 10


def spawn(folder: RunFolder, until: Callable[[], bool]) -> None:
    """Start a supervisor that outlives this task, and wait `until` it has come so far, or to its end."""
    with open(folder.log, "ab") as log:
        supervisor = subprocess.Popen(
            folder.command(),
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    while not until() and supervisor.poll() is None:
        time.sleep(_POLL)
    if supervisor.returncode is not None and folder.existing_journal().status == "running":
        message = f"The supervisor of {folder.name} died: {last_line(folder.log.read_text(errors='replace'))}"
        raise FleetError("supervisor_died", message, f"See {folder.log}.")


def spawn_unless_supervised(folder: RunFolder) -> None:
    if not folder.is_supervised():
        spawn(folder, until=folder.is_supervised)


def dismiss(folder: RunFolder, unless_it_runs: Path | None = None) -> None:
    """Ends the supervisors that run a program from this run's folder. Each leaves a journal to go on from."""
    supervisors = []
    for process in Path("/proc").glob("[0-9]*"):
        command = processes.command_of(int(process.name))
        if len(command) >= 3 and command[-2:] == ["supervise", folder.name]:
            program = Path(command[-3])
            if program.parent == folder.path and program != unless_it_runs:
                supervisors.append(int(process.name))
    processes.send(supervisors, signal.SIGTERM)  # which systemd does not answer with a restart
    deadline = time.monotonic() + _PATIENCE
    while any(map(processes.is_alive, supervisors)) and time.monotonic() < deadline:
        time.sleep(_POLL)
