"""The standby torchrun: it imports PyTorch, starts standby ranks, and waits for its command."""

from __future__ import annotations

import importlib
import json
import os
import runpy
import select
import socket
import sys
import time
from contextlib import suppress

from .protocol import Go, Preparation
from .snapshot import Snapshot
from .waiting_ranks import WaitingRanks

_MASTER_PATIENCE = 2  # seconds, as is the next
_POLL = 0.01


def main(script: str) -> None:
    """`script` is the path of torchrun."""
    sys.path[0] = os.path.dirname(script)
    preparation: Preparation = json.loads(_read_line())
    files = Snapshot()
    files.add_libraries()
    importlib.import_module("torch.distributed.run")
    files.add_modules()

    ranks = WaitingRanks()
    is_launched = bool(select.select([0], [], [], 0)[0])
    if not is_launched:
        with suppress(Exception):  # torchrun then starts its own
            ranks.start(preparation)

    line = _read_line()
    if not line:
        return
    go: Go = json.loads(line)
    _take_on(go)
    arguments = go["command"][1:]
    if files.has_changed():
        ranks.dismiss()
        os.execv(script, [script, *arguments])
    if go["master"]:
        _await_master(*go["master"])
    sys.argv = [script, *arguments]
    runpy.run_path(script, run_name="__main__")


def _read_line() -> bytes:
    """Unbuffered, so that select sees whether another has come."""
    with open(0, "rb", buffering=0, closefd=False) as stdin:
        return stdin.readline()


def _take_on(go: Go) -> None:
    os.environ.update(go["env"])
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    log = os.open(go["log"], os.O_WRONLY | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.chdir(go["chdir"])  # the folder may have been made anew


def _await_master(address: str, port: int) -> None:
    """torchrun would try a master that is not listening yet again only after a pause."""
    deadline = time.monotonic() + _MASTER_PATIENCE
    while time.monotonic() < deadline:
        try:
            socket.create_connection((address, port), 1).close()
            return
        except ConnectionRefusedError:
            time.sleep(_POLL)
        except OSError:
            return
