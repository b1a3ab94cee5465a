"""Entering the hub, the namespaces that hold the whole lab, and running servers in it."""

import os
import signal
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from tests.lab import linux
from tests.lab.errors import LabError, exit_code_of
from tests.lab.paths import OPT, RUN, state_folder
from tests.lab.processes import Daemon, PidFile

_SERVERS = RUN / "servers"
_FORWARDED = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
}
_SI_KERNEL = 0x80


def pid_file(state: Path) -> PidFile:
    return PidFile(state / "hub.pid")


def is_inside(state: Path) -> bool:
    return RUN.exists() and state.exists() and RUN.samefile(state)


def mark_up(state: Path) -> None:
    (state / "up").touch()


def is_up(state: Path) -> bool:
    """Whether `up` has finished and the hub still lives."""
    return (state / "up").exists() and (is_inside(state) or pid_file(state).living() is not None)


def call(state: Path, action: Callable[[], int | None]) -> int:
    """Run the action in the hub, in the current folder, and give its exit code as a shell would."""
    if is_inside(state):
        return exit_code_of(action)
    pid = pid_file(state).living()
    if pid is None:
        raise LabError("the lab has stopped; start it with 'bin/lab up'")
    own_pids = os.open("/proc/self/ns/pid", os.O_RDONLY)
    pids, *others = (
        os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY) for kind in ("pid", "net", "mnt")
    )
    if rootless := os.geteuid() != 0:
        linux.setns(os.open(f"/proc/{pid}/ns/user", os.O_RDONLY))
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD, *_FORWARDED})
    try:
        linux.setns(pids)  # moves only the children to come
        if not (child := os.fork()):
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            _finish_with(lambda: _enter_and_run(others, action))
        if not rootless:  # a user namespace has no way back, and is only ever entered once
            linux.setns(own_pids)
        return _wait_forwarding_signals(child)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _enter_and_run(namespaces: list[int], action: Callable[[], int | None]) -> int | None:
    linux.die_with_parent()
    folder = Path.cwd()
    for namespace in namespaces:
        linux.setns(namespace)
    os.chdir(folder)
    return action()


def _finish_with(action: Callable[[], int | None]) -> NoReturn:
    """End a forked child without unwinding into its parent's code."""
    code = 1
    try:
        code = exit_code_of(action)
    except Exception:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(code)


def _wait_forwarding_signals(child: int) -> int:
    while True:
        received = signal.sigwaitinfo({signal.SIGCHLD, *_FORWARDED})
        if received.si_signo == signal.SIGCHLD:
            ended, status = os.waitpid(child, os.WNOHANG)
            if ended:
                code = os.waitstatus_to_exitcode(status)
                return code if code >= 0 else 128 - code
        elif received.si_code != _SI_KERNEL or received.si_signo == signal.SIGHUP:
            # Not for a key press, which has reached the child already, through the terminal.
            os.kill(child, received.si_signo)


def start_server(
    name: str,
    arguments: Sequence[str],
    variables: Mapping[str, str] | None = None,
    program: str | None = None,
) -> Daemon:
    log = f"logs/{name}.log"
    command = [program or OPT / "bin" / name, *arguments]
    server = Daemon(command, RUN / log, state_folder() / log, variables)
    PidFile(_SERVERS / name).record(server.process.pid)
    return server


def check_servers() -> None:
    for record in sorted(_SERVERS.iterdir()):
        if PidFile(record).living() is None:
            log = state_folder() / f"logs/{record.name}.log"
            raise LabError(
                f"{record.name} has stopped; see {log}, then run 'bin/lab down' and 'bin/lab up'"
            )
