"""Where the agent asks a rank, or a loader worker, for its stacks.

It is a file in shared memory that is deleted at once, so none is ever left behind. The agent finds
it among the process's open files, whatever the process's id is in its container. It begins with
64-bit cells, and the answer follows as JSON. faulthandler appends to it.
"""

from __future__ import annotations

import ctypes
import faulthandler
import json
import mmap
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from . import groups, motion, pytorch, stacks

if TYPE_CHECKING:  # a rank has only this package
    from ...hangs.protocol import Inside

THREAD_NAME = "gpufleet-observ"  # Linux keeps 15 characters
SIGNAL = signal.SIGURG  # without a handler it is ignored, so it can kill nothing

# The cells. Times are nanoseconds on the host's clock.
RANK = 0  # or LOADER
MAIN_THREAD = 1  # as faulthandler calls it
ALIVE_AT = 2
HAS_OUR_HANDLER = 3  # 0 if the script, or a library of its, handles SIGNAL
ASKED_AT = 4  # the only one that the agent writes
ANSWERED = 5  # the ASKED_AT that was last answered
LENGTH = 6  # of the answer
IN_RECORDER = 7  # 1 while the answer has its stacks, and waits for its groups
CELLS = 16

LOADER = -1
ANSWER_OFFSET = 8 * CELLS
SIZE = 64 << 10

_NAMING_PATIENCE = 1  # seconds

# Unlike signal.getsignal, this also sees a handler that C code has set. None is no handler.
_handler_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))


def file_name(pid: int) -> str:
    """`pid` is the one that the process itself sees."""
    return f"gpufleet-stacks-{pid}"


def start_thread(loop: Callable[[], None]) -> threading.Thread:
    """By its name the agent finds the thread, and tells its CPU time from the script's.

    It has that name when this returns, as the script may then take the GIL for good.
    """
    named = threading.Event()

    def run() -> None:
        with suppress(OSError), open("/proc/thread-self/comm", "wb") as name:
            name.write(THREAD_NAME.encode())
        named.set()
        loop()

    thread = threading.Thread(target=run, name="gpufleet-observer", daemon=True)
    thread.start()
    named.wait(_NAMING_PATIENCE)
    return thread


class Mailbox:
    """The process's end. Make it in the main thread."""

    _our_handler: int | None = None  # a forked worker inherits this with the handler

    def __init__(self, folder: str, rank: int) -> None:
        path = os.path.join(folder, file_name(os.getpid()))
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
        os.unlink(path)
        os.posix_fallocate(descriptor, 0, SIZE)
        self._memory = mmap.mmap(descriptor, SIZE)
        self._cells = memoryview(self._memory).cast("q")
        self._cells[RANK] = rank
        self._cells[MAIN_THREAD] = threading.get_ident()
        if _handler_of(SIGNAL) in (None, Mailbox._our_handler):
            faulthandler.register(SIGNAL, descriptor, all_threads=True)
            Mailbox._our_handler = _handler_of(SIGNAL)
        self._note_alive()

    def serve(self, *, with_groups: bool) -> None:
        """Call it often. Unless the agent has asked, it takes microseconds."""
        self._note_alive()
        asked_at = self._cells[ASKED_AT]
        if asked_at == self._cells[ANSWERED]:
            return
        uses_cuda = pytorch.uses_cuda()
        inside: Inside = {
            "stacks": stacks.of_other_threads(),
            "groups": [],
            "uses_cuda": uses_cuda,
            "in_empty_loop": motion.is_in_empty_loop(*motion.main_spot()),
            "spots": 1,
        }
        if with_groups:
            self._write(inside)  # first, as NCCL's recorder asks CUDA, which may hang
            self._cells[IN_RECORDER] = 1
            with suppress(Exception):
                entries = pytorch.recorder_entries()
                members = pytorch.members_by_group()
                inside["groups"] = groups.groups_in(entries, members, time.time_ns())
            self._cells[IN_RECORDER] = 0
        if uses_cuda:
            inside["spots"] = motion.spots()
        self._write(inside)
        self._cells[ANSWERED] = asked_at

    def _note_alive(self) -> None:
        handler = _handler_of(SIGNAL)
        self._cells[HAS_OUR_HANDLER] = handler is not None and handler == Mailbox._our_handler
        self._cells[ALIVE_AT] = time.time_ns()

    def _write(self, inside: Inside) -> None:
        answer = json.dumps(inside).encode()
        while ANSWER_OFFSET + len(answer) > SIZE:
            if len(inside["stacks"]) > 1 or not inside["groups"]:
                inside["stacks"].pop()
            else:
                inside["groups"].pop()
            answer = json.dumps(inside).encode()
        self._memory[ANSWER_OFFSET : ANSWER_OFFSET + len(answer)] = answer
        self._cells[LENGTH] = len(answer)
