"""torchrun's side of the standby ranks: it gets one in place of a process that it would start."""

from __future__ import annotations

import importlib
import json
import os
import socket
import subprocess
import sys
from contextlib import suppress
from tempfile import TemporaryFile
from typing import IO, Protocol

from . import protocol
from .protocol import Orders, Preparation, RankCommand, Takeover

_ANSWER_PATIENCE = 10  # seconds for a rank to look whether its files have changed
_ROOM = 4096  # bytes, for the late variables


class _Handler(Protocol):
    """PyTorch's SubprocessHandler. Its names are private, so we do without if they are gone."""

    _stdout: IO[str] | None
    _stderr: IO[str] | None


class WaitingRanks:
    def __init__(self) -> None:
        self._by_local_rank: dict[str, _WaitingRank] = {}

    def start(self, preparation: Preparation) -> None:
        ranks = [rank for rank in preparation["ranks"] if _is_our_python(rank["args"])]
        if not ranks:
            return
        self._hook_torchrun()
        # Held open, as a rank that did not find our sitecustomize would run its script at once.
        bundle = os.open(preparation["bundle"], os.O_RDONLY)
        try:
            folder = f"/proc/self/fd/{bundle}/{preparation['folder']}"
            if not _is_held_back(ranks[0], folder, bundle):
                return
            for rank in ranks:
                self._by_local_rank[rank["env"]["LOCAL_RANK"]] = _WaitingRank(rank, folder, bundle)
        finally:
            os.close(bundle)

    def dismiss(self) -> None:
        for rank in self._by_local_rank.values():
            rank.process.kill()

    def _hook_torchrun(self) -> None:
        api = importlib.import_module("torch.distributed.elastic.multiprocessing.api")
        start_plainly = api.SubprocessHandler._popen

        def start(handler: _Handler, args: tuple[str, ...], env: dict[str, str]) -> object:
            rank = self._by_local_rank.pop(env.get("LOCAL_RANK", ""), None)
            if rank:
                with suppress(Exception):
                    if rank.take_over(RankCommand(args=list(args), env=env), handler):
                        return rank.process
                rank.process.kill()
            return start_plainly(handler, args, env)

        api.SubprocessHandler._popen = start


class _WaitingRank:
    def __init__(self, expected: RankCommand, folder: str, bundle: int) -> None:
        self._expected = expected
        self._cpus = os.sched_getaffinity(0)
        self._channel, theirs = socket.socketpair()
        env = _known_early(expected["env"])
        orders = Orders(
            channel=theirs.fileno(),
            bundle=bundle,
            local_rank=env.pop("LOCAL_RANK"),
            python_path=env.get("PYTHONPATH"),
            most_imports=None,
            room=" " * _ROOM,
        )
        # What its imports print is kept for the log.
        with theirs, TemporaryFile() as stdout, TemporaryFile() as stderr:
            self.process = subprocess.Popen(
                expected["args"],
                env=_with_orders(env, folder, json.dumps(orders)),
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                pass_fds=[theirs.fileno(), bundle],
                start_new_session=True,
            )

    def take_over(self, wanted: RankCommand, handler: _Handler) -> bool:
        """Whether it has become that rank. Raises OSError if it is dead, stuck or not ready."""
        with self._channel as channel:
            if not self._is_as_expected(wanted):
                return False
            if channel.recv(1, socket.MSG_DONTWAIT) != protocol.READY:
                return False
            stdout = handler._stdout or sys.stdout
            stderr = handler._stderr or sys.stderr
            channel.settimeout(_ANSWER_PATIENCE)
            socket.send_fds(channel, [b"\n"], [stdout.fileno(), stderr.fileno()])
            channel.sendall(json.dumps(Takeover(env=wanted["env"], chdir=os.getcwd())).encode())
            channel.shutdown(socket.SHUT_WR)
            return channel.recv(1) == protocol.ACCEPTED

    def _is_as_expected(self, wanted: RankCommand) -> bool:
        if wanted["args"] != self._expected["args"]:
            return False
        if os.sched_getaffinity(0) != self._cpus:  # torchrun binds this rank to a NUMA node
            return False
        return _known_early(wanted["env"]) == _known_early(self._expected["env"])


def _is_our_python(args: list[str]) -> bool:
    """As torchrun starts a script or a module. Any other option might skip our sitecustomize."""
    if len(args) < 3 or args[:2] != [sys.executable, "-u"]:
        return False
    return args[2] == "-m" or not args[2].startswith("-")


def _is_held_back(rank: RankCommand, folder: str, bundle: int) -> bool:
    """Whether our sitecustomize gets its turn. This tries it with an empty script."""
    env = _known_early(rank["env"])
    del env["LOCAL_RANK"]
    exit_code = subprocess.call(
        [sys.executable, "-u", "-c", ""],
        env=_with_orders(env, folder, protocol.PROBE),
        stdin=subprocess.DEVNULL,
        pass_fds=[bundle],
    )
    return exit_code == protocol.PROBE_ANSWER


def _known_early(env: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in protocol.LATE_VARIABLES}


def _with_orders(env: dict[str, str], folder: str, orders: str) -> dict[str, str]:
    python_path = folder
    if env.get("PYTHONPATH"):
        python_path += os.pathsep + env["PYTHONPATH"]
    return {**env, "PYTHONPATH": python_path, protocol.ORDERS_VARIABLE: orders}
