"""Writes a transfer to disk as it goes, and knows how much of it a power cut has spared."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypedDict

from .._common import state
from .._common.findings import FleetError
from . import disk

_FORMAT = 1
_PAUSE = 0.5  # seconds
_FILE_TIME_MARGIN = 1  # seconds by which a file's time may lag behind the clock


class _FlushMark(TypedDict):
    """Stored beside the tree. After a power cut, it tells which files were safely on the disk."""

    boot: str  # the kernel's boot id
    time: float  # seconds since the epoch; a file that was last changed before then is on the disk


class Flusher:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._mark_file = folder / "flushed.json"

    def durable_before(self) -> float:
        """A file that was last changed before this time has lost nothing."""
        mark = self._read_mark()
        if mark["boot"] == _boot_id():  # no power cut
            return math.inf
        return mark["time"]

    def renew_mark(self, *, has_files: bool) -> None:
        """For this boot. Call it once the files that may be torn are gone."""
        self._write_mark(self._read_mark()["time"] if has_files else 0)

    @contextmanager
    def running(self) -> Iterator[None]:
        ended = threading.Event()

        def flush_until_ended() -> None:
            while not ended.wait(_PAUSE):
                began = time.time()
                disk.flush(self._folder)
                self._write_mark(began - _FILE_TIME_MARGIN)

        with ThreadPoolExecutor(1) as thread:
            flusher = thread.submit(flush_until_ended)
            try:
                yield
            finally:
                ended.set()
        flusher.result()  # the kernel reports a failed write only once

    def _read_mark(self) -> _FlushMark:
        """Without a readable mark, no file is known to be on the disk."""
        try:
            mark = state.load(self._mark_file, _FORMAT, _FlushMark)
        except FleetError:
            mark = None
        return mark or _FlushMark(boot="", time=0)

    def _write_mark(self, durable_before: float) -> None:
        state.save(self._mark_file, _FORMAT, _FlushMark(boot=_boot_id(), time=durable_before))


def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text()
