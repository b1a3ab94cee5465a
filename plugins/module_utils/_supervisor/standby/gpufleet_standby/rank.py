"""A standby rank: a Python that was started with a rank's very command, and has not run it yet.

It runs the script's first imports, and waits. Whenever it is in doubt it exits, and torchrun
starts the rank in the plain way.
"""

from __future__ import annotations

import ctypes
import importlib
import importlib.util
import json
import os
import signal
import socket
import sys
from contextlib import suppress
from typing import NoReturn

from . import protocol
from .first_imports import first_imports, imports_ahead_of_pytorch
from .guard import Guard
from .protocol import Orders, Takeover
from .snapshot import Snapshot

_STREAMS = (1, 2)  # stdout and stderr, which are temporary files until the launch
_OOM_SCORE = "/proc/self/oom_score_adj"
_FIRST_TO_BE_KILLED = b"1000"
_PR_SET_PDEATHSIG = 1
_ENVIRONMENT_FIELDS = slice(47, 49)  # its start and end, in /proc/PID/stat from the state on


def stand_by(our_folder: str) -> None:
    """Returns only if this process is now a rank."""
    if os.environ[protocol.ORDERS_VARIABLE] == protocol.PROBE:
        os._exit(protocol.PROBE_ANSWER)
    standby = _StandbyRank(our_folder)
    standby.prepare()
    standby.await_launch()


class _StandbyRank:
    def __init__(self, our_folder: str) -> None:
        self._our_folder = our_folder
        self._first_env = dict(os.environ)
        self._orders: Orders = json.loads(os.environ.pop(protocol.ORDERS_VARIABLE))
        self._command = [
            os.fsdecode(word) for word in _read("/proc/self/cmdline").split(b"\0")[:-1]
        ]
        self._chdir = os.getcwd()
        self._oom_score = _read(_OOM_SCORE)
        self._files = Snapshot()
        self._guard = Guard(self._files, self._back_off)
        self._imports_done: int | None = None  # None before the first

    def prepare(self) -> None:
        _write(_OOM_SCORE, _FIRST_TO_BE_KILLED)
        _die_with_parent(signal.SIGKILL)
        for stream in _STREAMS:  # it may have started over
            os.ftruncate(stream, 0)
            os.lseek(stream, 0, os.SEEK_SET)
        self._assume_environment()
        self._files.add_libraries()
        with self._guard.watching():
            _run_hidden_sitecustomize()
        if importlib.util.find_spec("usercustomize"):  # it would have to come before the imports
            os._exit(1)
        self._import_libraries()

    def await_launch(self) -> None:
        with socket.socket(fileno=self._orders["channel"]) as channel:
            channel.sendall(protocol.READY)
            _mark, outputs, _flags, _address = socket.recv_fds(channel, 1, len(_STREAMS))
            with channel.makefile("rb") as message:
                takeover: Takeover = json.load(message)
            if not os.path.samefile(takeover["chdir"], self._chdir) or self._is_stale():
                os._exit(1)
            self._become_rank(takeover["env"])
            channel.sendall(protocol.ACCEPTED)
        for stream, output in zip(_STREAMS, outputs):
            _redirect(stream, output)
        with suppress(Exception):  # as in the observer's own sitecustomize
            sys.modules["gpufleet_observer.rank"].start()

    def _assume_environment(self) -> None:
        os.environ["LOCAL_RANK"] = self._orders["local_rank"]
        del os.environ["PYTHONPATH"]
        if self._orders["python_path"] is not None:
            os.environ["PYTHONPATH"] = self._orders["python_path"]
        sys.path.remove(self._our_folder)
        # libc then has copies, and no longer points to where _show_environment writes.
        for name, value in os.environb.items():
            os.putenv(name, value)

    def _import_libraries(self) -> None:
        program = self._command[2:]
        # Python adds this only once we have returned, but it decides what an import finds.
        script_folder = []
        if not getattr(sys.flags, "safe_path", False):
            script_folder = [_script_folder(program)]
        sys.path[:0] = script_folder
        self._guard.note_own_folders()

        statements = first_imports(program, self._files)
        statements += imports_ahead_of_pytorch(statements)
        for number, statement in enumerate(statements[: self._orders["most_imports"]]):
            self._imports_done = number
            try:
                with self._guard.watching():
                    exec(statement, {"__name__": "__main__"})
            except BaseException:  # the script is to meet this error by itself
                self._back_off()
            if sys.path[: len(script_folder)] != script_folder:
                self._back_off()
            _die_with_any_children()
        del sys.path[: len(script_folder)]
        self._files.add_modules()

    def _back_off(self) -> NoReturn:
        """Starts over, and stops short of the statement that is running. None can be undone."""
        _die_with_any_children()
        if self._imports_done:
            orders: Orders = {**self._orders, "most_imports": self._imports_done}
            env = {**self._first_env, protocol.ORDERS_VARIABLE: json.dumps(orders)}
            with suppress(OSError):
                _write(_OOM_SCORE, self._oom_score)
                os.chdir(self._chdir)
                os.execve(self._command[0], self._command, env)
        os._exit(1)

    def _is_stale(self) -> bool:
        if not os.path.samefile(self._chdir, os.curdir):
            return True
        return self._files.has_changed() or self._guard.is_shadowed()

    def _become_rank(self, env: dict[str, str]) -> None:
        for name in protocol.LATE_VARIABLES:
            if name in env:
                os.environ[name] = env[name]
        _show_environment(env)
        os.close(self._orders["bundle"])
        # These would open whatever file gets that descriptor next, and so drop its POSIX locks.
        for path in list(sys.path_importer_cache):
            if path.startswith(self._our_folder):
                del sys.path_importer_cache[path]
        importlib.invalidate_caches()
        _write(_OOM_SCORE, self._oom_score)
        _die_with_parent(0)


def _run_hidden_sitecustomize() -> None:
    """That is the observer's, which finds no counters yet, or the site's own."""
    ours = sys.modules.pop("sitecustomize")
    if importlib.util.find_spec("sitecustomize"):
        importlib.import_module("sitecustomize")
    sys.modules.setdefault("sitecustomize", ours)


def _script_folder(program: list[str]) -> str:
    if program[0] == "-m":
        return os.getcwd()
    return os.path.dirname(os.path.realpath(program[0]))


def _show_environment(env: dict[str, str]) -> None:
    """Puts it into /proc/PID/environ, by which the agent and users' tools know a rank."""
    fields = _read("/proc/self/stat").rpartition(b")")[2].split()
    start, end = map(int, fields[_ENVIRONMENT_FIELDS])
    block = os.fsencode("".join(f"{name}={value}\0" for name, value in env.items()))
    if len(block) > end - start:
        raise OSError("The environment does not fit.")
    with open("/proc/self/mem", "r+b", buffering=0) as memory:
        memory.seek(start)
        memory.write(block.ljust(end - start, b"\0"))


def _redirect(stream: int, output: int) -> None:
    """What was kept goes there first."""
    kept = os.pread(stream, os.fstat(stream).st_size, 0)
    os.dup2(output, stream)
    os.close(output)
    with suppress(OSError):  # a full disk
        os.write(stream, kept)


def _die_with_any_children() -> None:
    """Workers that an import has started would miss the launch, and outlive a dismissal."""
    with suppress(ChildProcessError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        os.killpg(os.getpid(), signal.SIGKILL)


def _die_with_parent(signal_number: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal_number), 0, 0, 0)


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _write(path: str, content: bytes) -> None:
    with open(path, "wb") as file:
        file.write(content)
