"""Follows an attempt's growing log, in constant memory."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Sequence
from pathlib import Path

from ..._training_log.crash_log import CrashLog
from ..masking import masked

_BLOCK = 1 << 20  # bytes
# A log that grows faster than it can be read must not make its node look silent.
_MOST_AT_ONCE = 8 << 20
_LONGEST_QUOTE = 400  # characters
_TRAINKIT_WARNING = "WARNING trainkit: "
_CLOSING = re.compile(r"Sending process (\d+) closing signal")
_GAVE_UP = re.compile(r"failed \(exitcode: (-?\d+)\) local_rank: (\d+)")
_TORCHRUNS_OWN = re.compile(r"[IWE]\d{4} .*torch/distributed/")


class LogFollower:
    """Feeds each new line to `log`, with the secrets masked. Times are on the monotonic clock."""

    def __init__(self, path: Path, log: CrashLog, secrets: Sequence[str] = ()) -> None:
        self.path = path
        self.log = log
        self.advanced_after: float | None = None  # the last step was logged no earlier than this
        self.size = 0
        self.last_line = ""  # that is not torchrun's own
        self.warning: str | None = None  # trainkit's last
        # The process ids of ranks that torchrun has asked to end, as another one failed.
        self.closing: set[int] = set()
        self.torchrun_gave_up = False
        self._torchrun_was_signalled = False
        self._last_line_is_final = False
        self._offset = 0
        self._secrets = secrets
        self._read_at: float | None = None
        self._unread_since: float | None = None  # what is still unread was written after this

    def catch_up(self, *, to_the_end: bool = False) -> None:
        """Without `to_the_end`, a line that is still being written is left for later."""
        now = time.monotonic()
        advances_before = self.log.advances
        offset_before = self._offset
        size_before = self.size
        self._read_new_lines(to_the_end)
        if self.log.advances > advances_before:
            self.advanced_after = self._unread_since
        # A bar's last drawing has no end yet, so it waits here, and is older than the next.
        if self._offset == self.size:
            self._unread_since = now
        elif self._offset > offset_before and self._offset >= size_before:
            self._unread_since = self._read_at
        self._read_at = now

    def _read_new_lines(self, to_the_end: bool) -> None:
        try:
            self.size = os.stat(self.path).st_size
        except FileNotFoundError:
            return
        if self.size == self._offset:
            return
        if self.size < self._offset:  # somebody has truncated it
            self._offset = 0
        self._offset = max(self._offset, self.size - _MOST_AT_ONCE)
        with open(self.path, "rb") as file:
            while self._offset < self.size:
                file.seek(self._offset)
                block = _ready_part(file.read(_BLOCK), to_the_end)
                if not block:
                    return
                self._offset += len(block)
                text = masked(block.decode(errors="replace"), self._secrets)
                for line in filter(str.strip, text.splitlines()):
                    self._read(line)

    def _read(self, line: str) -> None:
        self.log.read(line)
        if not self._last_line_is_final and not _TORCHRUNS_OWN.match(line):
            self.last_line = line.strip()[:_LONGEST_QUOTE]
        if _TRAINKIT_WARNING in line:
            warning = line.partition(_TRAINKIT_WARNING)[2]
            self.warning = warning.strip()[:_LONGEST_QUOTE]
            return
        if "death signal" in line:
            self._torchrun_was_signalled = True
            return
        closing = _CLOSING.search(line)
        if closing and not self._torchrun_was_signalled:
            self.closing.add(int(closing[1]))
            return
        gave_up = _GAVE_UP.search(line)
        if gave_up:
            self._note_giving_up(exit_code=gave_up[1], local_rank=gave_up[2])

    def _note_giving_up(self, exit_code: str, local_rank: str) -> None:
        self.torchrun_gave_up = True
        self._last_line_is_final = True  # what follows is torchrun's own traceback
        summary = f"Local rank {local_rank} exited with {exit_code}"
        if self.last_line:
            summary += f" after: {self.last_line}"
        else:
            summary += "."
        self.last_line = summary[:_LONGEST_QUOTE]


def _ready_part(block: bytes, to_the_end: bool) -> bytes:
    """Its whole lines. If it has none, all of it, unless the line's end may yet fit in."""
    end_of_lines = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1
    if end_of_lines:
        return block[:end_of_lines]
    if to_the_end or len(block) == _BLOCK:
        return block
    return b""
