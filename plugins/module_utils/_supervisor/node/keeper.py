"""Stays with one attempt's torchrun on a node, so that training needs neither the supervisor nor its connection."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress

from ..._common import processes, state
from .files import NodeFiles
from .shared_memory import SharedMemory

_LOOK_EVERY = 0.2


def keep() -> int:
    """Reads the launch from stdin, and closes stdout once the attempt is on record.

    The lock is held until the attempt's last process is gone, and with it whatever held a GPU.
    """
    launch = json.load(sys.stdin)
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
        exit_code = _run(launch["command"], {**os.environ, **launch["env"]}, launch["chdir"])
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


def _run(command: list[str], environment: dict[str, str], folder: str | None) -> int:
    try:
        torchrun = subprocess.Popen(command, env=environment, cwd=folder, stdin=subprocess.DEVNULL)
    except (OSError, ValueError) as error:
        os.write(2, f"{type(error).__name__}: {error}\n".encode())
        return 127
    while True:
        pid, status = os.wait()
        if pid == torchrun.pid:
            return os.waitstatus_to_exitcode(status)
