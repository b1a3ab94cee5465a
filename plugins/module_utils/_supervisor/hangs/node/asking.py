"""The agent's end of a mailbox: gets the stacks of a rank or a loader worker."""

from __future__ import annotations

import ctypes
import json
import os
import re
import time
from array import array
from contextlib import ExitStack, suppress

from ...._common.shapes import checked
from ...observer.gpufleet_observer import mailbox, stacks
from ..protocol import INSPECT_EVERY, Frame, Inside, Stack
from . import procfs
from .procfs import Task

_SILENCE_BEFORE_SIGNAL = 5  # seconds
_MOMENT = 0.05  # seconds
_DUMP_PATIENCE = 3  # seconds
_LONGEST_DUMP = 1 << 20  # bytes
_TGKILL = {"x86_64": 234, "aarch64": 131}.get(os.uname().machine)  # older libcs have no function

_THREAD = re.compile(r"(Current thread|Thread) 0x([0-9a-f]+)")
_FRAME = re.compile(r'  File "(.*)", line (\d+|\?+) in (.*)')
_ESCAPE = re.compile(r"\\x[0-9a-f]{2}|\\u[0-9a-f]{4}|\\U000[0-9a-f]{5}")


def mailbox_of(pid: int, closing: ExitStack) -> Asker | None:
    """None if it has none of its own. A forked child also has its parent's open."""
    own_pid = procfs.numbers(f"/proc/{pid}", "status").get("NSpid", pid)
    ending = f"/{mailbox.file_name(own_pid)} (deleted)"
    for link, target in procfs.open_files(pid).items():
        if not target.endswith(ending):
            continue
        with suppress(OSError):
            descriptor = os.open(link, os.O_RDWR)
            closing.callback(os.close, descriptor)
            asker = Asker(pid, descriptor)
            is_the_same_file = procfs.target_of(f"/proc/self/fd/{descriptor}") == target
            if is_the_same_file and asker.alive_at:  # which is 0 while it is being made
                return asker
    return None


class Asker:
    def __init__(self, pid: int, descriptor: int) -> None:
        self.pid = pid
        self._descriptor = descriptor
        self._asked_at = 0

    @property
    def rank(self) -> int:
        return self._cell(mailbox.RANK)

    @property
    def alive_at(self) -> float:
        return self._cell(mailbox.ALIVE_AT) / 1e9

    def ask(self) -> None:
        self._asked_at = time.time_ns()
        os.pwrite(self._descriptor, array("q", [self._asked_at]), 8 * mailbox.ASKED_AT)

    def has_answered(self) -> bool:
        return self._cell(mailbox.ANSWERED) == self._asked_at

    def answer(self) -> Inside | None:
        """On a busy host it may be that to the question before."""
        age = (self._asked_at - self._cell(mailbox.ANSWERED)) / 1e9
        if age > 2 * INSPECT_EVERY and not self._cell(mailbox.IN_RECORDER):
            return None
        length = min(self._cell(mailbox.LENGTH), mailbox.SIZE)
        try:
            return checked(json.loads(self._read(mailbox.ANSWER_OFFSET, length)), Inside)
        except ValueError:  # it is being written just now
            return None

    def stacks_by_signal(self, threads: list[Task]) -> list[Stack] | None:
        """Has faulthandler write them, if the observer's thread has long waited for the GIL.

        The signal goes to that thread alone. In any other it would cut a sleep or a poll short.
        None if no signal was sent, and empty if nothing came of it.
        """
        observer = next((each for each in threads if each.name == mailbox.THREAD_NAME), None)
        if observer is None or _TGKILL is None or not self._cell(mailbox.HAS_OUR_HANDLER):
            return None
        if not _waits_for_the_gil(observer):
            return None
        if time.time() - self.alive_at < _SILENCE_BEFORE_SIGNAL:
            return None
        start = os.fstat(self._descriptor).st_size
        ctypes.CDLL(None).syscall(_TGKILL, self.pid, observer.id, mailbox.SIGNAL.value)
        dump = self._await_dump(start)
        if not dump:
            return []
        return stacks_in(dump, main_thread=self._cell(mailbox.MAIN_THREAD))

    def _await_dump(self, start: int) -> str:
        """It has no mark at its end, so it is whole when it stops growing."""
        deadline = time.monotonic() + _DUMP_PATIENCE
        dump = b""
        while time.monotonic() < deadline:
            time.sleep(_MOMENT)
            before, dump = dump, self._read(start, _LONGEST_DUMP)
            if dump.endswith(b"\n") and dump == before:
                break
        return dump.decode(errors="replace")

    def _cell(self, index: int) -> int:
        return array("q", self._read(8 * index, 8).ljust(8, b"\0"))[0]

    def _read(self, offset: int, length: int) -> bytes:
        return os.pread(self._descriptor, length, offset)


def stacks_in(dump: str, main_thread: int) -> list[Stack]:
    """Reads what faulthandler wrote. Its "current thread" is the observer's."""
    by_thread: dict[int, list[Frame]] = {}
    frames: list[Frame] = []
    for line in dump.split("\n"):
        thread = _THREAD.match(line)
        frame = _FRAME.fullmatch(line)
        if thread:
            frames = []
            if thread[1] == "Thread":
                by_thread[int(thread[2], 16)] = frames
        elif frame:
            number = int(frame[2]) if frame[2].isdecimal() else 0
            frames.insert(0, stacks.frame_at(_unescaped(frame[1]), number, _unescaped(frame[3])))
    main = by_thread.pop(main_thread, [])
    return stacks.bounded(main, [Stack(thread="", frames=each) for each in by_thread.values()])


def _unescaped(name: str) -> str:
    return _ESCAPE.sub(lambda escape: chr(int(escape[0][2:], 16)), name)


def _waits_for_the_gil(observer: Task) -> bool:
    """Such a thread wakes every 5 ms to ask for it. One that is stopped or frozen does not."""
    before = procfs.numbers(observer.folder, "status").get("voluntary_ctxt_switches")
    time.sleep(_MOMENT)
    return procfs.numbers(observer.folder, "status").get("voluntary_ctxt_switches") != before
