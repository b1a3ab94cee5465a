"""Follows an attempt's growing log, in constant memory."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Sequence
from pathlib import Path

from ..._training_log.crash_log import CrashLog
from ..masking import masked

_BLOCK = 1 << 20
_MOST_AT_ONCE = (
    8 << 20
)  # a log that grows faster than it can be read must not make its node look silent
_TRAINKIT_WARNING = "WARNING trainkit: "
_CLOSING = re.compile(r"Sending process (\d+) closing signal")
_GAVE_UP = re.compile(r"failed \(exitcode: (-?\d+)\) local_rank: (\d+)")
_TORCHRUNS_OWN = re.compile(r"[IWE]\d{4} .*torch/distributed/")


class LogFollower:
    def __init__(self, path: Path, log: CrashLog, secrets: Sequence[str] = ()) -> None:
        self.path, self.log = path, log
        self.advanced_after: float | None = None  # the last step was logged no earlier than this
        self.size = 0
        self.last_line = ""
        self.warning: str | None = None
        self.closing: set[int] = (
            set()
        )  # ranks that torchrun has asked to end, as another one failed
        self.torchrun_gave_up = False
        self._torchrun_was_signalled = self._last_line_is_final = False
        self._offset = 0
        self._secrets = secrets
        self._read_at: float | None = None
        self._unread_since: float | None = None  # what is still unread was written after this

    def catch_up(self, *, to_the_end: bool = False) -> None:
        """Without `to_the_end`, a line that is still being written is left for later."""
        advances, offset, size, now = self.log.advances, self._offset, self.size, time.monotonic()
        self._read_new_lines(to_the_end)
        if self.log.advances > advances:
            self.advanced_after = self._unread_since
        # A bar's last drawing has no end yet, so it waits here, and is older than the next.
        if self._offset == self.size:
            self._unread_since = now
        elif self._offset > offset and self._offset >= size:
            self._unread_since = self._read_at
        self._read_at = now

    def _read_new_lines(self, to_the_end: bool) -> None:
        try:
            self.size = os.stat(self.path).st_size
        except FileNotFoundError:
            return
        if self.size == self._offset:
            return
        self._offset = max(
            self._offset if self._offset < self.size else 0, self.size - _MOST_AT_ONCE
        )
        with open(self.path, "rb") as file:
            while self._offset < self.size:
                file.seek(self._offset)
                block = file.read(_BLOCK)
                whole = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1
                if not block or not (whole or to_the_end or len(block) == _BLOCK):
                    return
                self._offset += whole or len(block)
                text = masked(block[: whole or None].decode(errors="replace"), self._secrets)
                for line in filter(str.strip, text.splitlines()):
                    self._read(line)

    def _read(self, line: str) -> None:
        self.log.read(line)
        if not self._last_line_is_final and not _TORCHRUNS_OWN.match(line):
            self.last_line = line.strip()[:400]
        if _TRAINKIT_WARNING in line:
            self.warning = line.partition(_TRAINKIT_WARNING)[2].strip()[:400]
        elif "death signal" in line:
            self._torchrun_was_signalled = True
        elif (closing := _CLOSING.search(line)) and not self._torchrun_was_signalled:
            self.closing.add(int(closing[1]))
        elif gave_up := _GAVE_UP.search(line):
            self.torchrun_gave_up = self._last_line_is_final = (
                True  # what follows is torchrun's own traceback
            )
            said = f" after: {self.last_line}" if self.last_line else "."
            self.last_line = f"Local rank {gave_up[2]} exited with {gave_up[1]}{said}"[:400]
