"""Copies what changed in the folder into the store, so that no later write can alter it."""

from __future__ import annotations

import errno
import os
import stat as stat_module
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from ..protocol import CHUNK_BYTES, Entry, Role
from . import listing
from .index import Known
from .listing import Stat
from .store import Store, digest_of

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)

_THREADS = 4  # hashing, reading and writing all let go of the GIL
_LARGEST_LOG = 64 << 20  # a log is read anew for each snapshot
_TRIES_FOR_STATUS = 20

Item = TypeVar("Item")
Result = TypeVar("Result")
Pulse = Callable[[], None]  # tells the supervisor of progress; raises if it has other plans

_buffers = threading.local()


class Changed(Exception):
    """The script wrote to a file while it was being read."""


def in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """The first error ends the work that has not begun."""
    threads = ThreadPoolExecutor(_THREADS)
    try:
        return list(threads.map(work, items))
    finally:
        threads.shutdown(cancel_futures=True)


def chunk_buffer() -> memoryview:
    """This thread's. Fresh memory for each chunk would cost as much as the copy itself."""
    if not hasattr(_buffers, "memory"):
        _buffers.memory = memoryview(bytearray(CHUNK_BYTES))
    buffer: memoryview = _buffers.memory
    return buffer


def is_worth_keeping(stat: Stat, role: Role) -> bool:
    return role != "log" or stat.size <= _LARGEST_LOG


class Reader:
    """Hashes files of the folder and, while there is room, stores the chunks that are new."""

    def __init__(self, folder: Path, store: Store | None, pulse: Pulse) -> None:
        self.new_chunks: set[str] = set()
        self.is_storing = store is not None
        self._folder = folder
        self._store = store
        self._pulse = pulse

    def read(self, path: str, stat: Stat, role: Role, *, written: bool) -> Known:
        """Raises Changed unless the result is one state of the file. A log may grow meanwhile."""
        tries = 1
        if role == "status":
            tries = _TRIES_FOR_STATUS
        for _try in range(tries):
            try:
                entry = self._entry_of(path, stat, role, written)
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
                raise Changed(path) from error
            now = listing.stat_of(self._folder / path)
            is_being_rewritten = role == "status" and not stat.size
            if role == "log" or (stat.is_same(now) and not is_being_rewritten):
                return Known(stat, entry, borrowed=False)
            if now is not None:
                stat = now
        if role == "status" and not stat.size:  # it stays empty, then
            return Known(stat, entry, borrowed=False)
        raise Changed(path)

    def _entry_of(self, path: str, stat: Stat, role: Role, written: bool) -> Entry:
        found = os.lstat(self._folder / path)
        entry = Entry(
            kind=stat.kind,
            role=role,
            size=0,
            mode=stat_module.S_IMODE(found.st_mode),
            owner=[found.st_uid, found.st_gid],
            mtime_ns=stat.mtime_ns,
            chunks=[],
            target="",
            written=written,
        )
        if stat.kind == "file":
            entry["size"] = stat.size
            entry["chunks"] = self._chunks_of(path, stat, role)
        elif stat.kind == "link":
            entry["target"] = os.readlink(self._folder / path)
        return entry

    def _chunks_of(self, path: str, stat: Stat, role: Role) -> list[str]:
        def read_chunk(offset: int) -> str:
            self._pulse()
            content = chunk_buffer()[: min(CHUNK_BYTES, stat.size - offset)]
            length = os.preadv(descriptor, [content], offset)
            is_rewritten = role == "save" and os.fstat(descriptor).st_ctime_ns != stat.ctime_ns
            if is_rewritten or (length < len(content) and role != "status"):
                raise Changed(path)
            chunk = digest_of(content)
            self._keep(chunk, content)
            return chunk

        descriptor = os.open(self._folder / path, os.O_RDONLY | os.O_NOFOLLOW)
        try:
            offsets = range(0, stat.size, CHUNK_BYTES)
            if len(offsets) > 1:
                return in_threads(read_chunk, offsets)
            return list(map(read_chunk, offsets))
        finally:
            os.close(descriptor)

    def _keep(self, chunk: str, content: memoryview) -> None:
        if not self._store or not self.is_storing or self._store.path_of(chunk).exists():
            return
        try:
            self._store.put(chunk, content, durable=False)
            self.new_chunks.add(chunk)
        except OSError as error:
            if error.errno not in DISK_FULL:
                raise
            self.is_storing = False
