"""Stays with one attempt's torchrun on a node, so that training needs neither the supervisor nor its connection."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from contextlib import suppress

from .._common import processes, state
from .node_files import NodeFiles


def keep() -> int:
    """Reads the launch from stdin, and closes stdout once the attempt is on record."""
    launch = json.load(sys.stdin)
    files = NodeFiles(launch["run"])
    # Orphans then come to this process, and stay findable even if they cleared their environment.
    processes.adopt_orphans()
    with state.locked(files.lock), open(files.log(launch["id"]), "ab", buffering=0) as log:
        attempt = {"id": launch["id"], "keeper": os.getpid()}
        files.record(attempt)
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
        exit_code = _run(launch["command"], {**os.environ, **launch["env"]}, launch["chdir"])
        processes.kill_all(launch["id"], spare=os.getpid(), patience=60)
        with suppress(OSError):  # on a full disk the attempt counts as lost, which also ends it
            files.record({**attempt, "exit_code": exit_code})
    return 0


def _run(command: list[str], environment: dict[str, str], folder: str | None) -> int:
    try:
        torchrun = subprocess.Popen(command, env=environment, cwd=folder, stdin=subprocess.DEVNULL)
    except OSError as error:
        os.write(2, f"{type(error).__name__}: {error}\n".encode())
        return 127
    while True:
        pid, status = os.wait()
        if pid == torchrun.pid:
            return os.waitstatus_to_exitcode(status)
