"""The first process of a PID namespace. Killing it ends everything in the hub, or on a node."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from tests.lab import environment, linux
from tests.lab.cgroups import Cgroup
from tests.lab.errors import LabError
from tests.lab.paths import CHECKOUT
from tests.lab.processes import PidFile

BOOTED = "booted"


def launch(module: str, name: str, log: Path) -> None:
    """Run a module that calls `start`, and return when it has booted."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as output:
        # A fresh interpreter, because the caller may have threads and must not fork.
        result = subprocess.run(
            [sys.executable, "-m", module, name],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=output,
            cwd=CHECKOUT,
            env=environment.for_daemons(),
            start_new_session=True,
            check=False,
        )
    report = os.fsdecode(result.stdout)
    if report != BOOTED:
        raise LabError(f"{name} did not start: {report or f'see {log}'}")


def start(cgroup: Cgroup, pid_file: PidFile, boot: Callable[[], None]) -> None:
    """Fork an init that runs `boot`, reports on standard output, and stays."""
    os.umask(0o022)
    # Joining comes first, so that there is never a lasting process that `down` cannot find.
    cgroup.join()
    if os.geteuid():
        linux.become_root()
    linux.unshare(linux.CLONE_NEWPID)
    wait_for_parent, parent_alive = os.pipe()
    if pid := os.fork():
        pid_file.record(pid)
        os._exit(0)
    os.close(parent_alive)
    os.read(
        wait_for_parent, 1
    )  # in cgroup v2 a node cannot delegate controllers while the parent is in its cgroup
    try:
        linux.unshare(linux.CLONE_NEWNS)
        linux.set_propagation(linux.MS_PRIVATE)
        boot()
    except (LabError, OSError) as error:
        os.write(1, os.fsencode(str(error)))
        os._exit(1)
    os.write(1, BOOTED.encode())
    os.dup2(2, 1)
    os.chdir("/")
    signal.signal(
        signal.SIGCHLD, signal.SIG_IGN
    )  # survives exec, and has the kernel reap every orphan
    os.execvp("sleep", ["sleep", "infinity"])
