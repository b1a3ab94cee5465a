"""The contents of an archive's files, passed from node to node while it is still downloading.

Nothing here is proven, as the archive's checksum is not known yet. So the files have numbers and no
names. A node later takes only those whose SHA-256 is in the plan, and fetches the rest as usual.
"""

from __future__ import annotations

import shutil
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import IO, NamedTuple

from . import disk
from .checksums import BLOCK, HashingWriter, Writer
from .store import Store

_KEEPALIVE = 5  # seconds; well within the silence that a peer bears


class SpooledFile(NamedTuple):
    place: Path
    sha256: str


class Spool:
    """One thread adds files, and others send them on as they grow. It is filled only once."""

    def __init__(self, store: Store, min_free_percent: float | None) -> None:
        self.files: list[SpooledFile] = []  # those that are whole, in the archive's order
        self.archive_size = 0  # until it has begun
        self.has_ended = False  # nothing more will be added
        self._folder = store.spool
        self._min_free_percent = min_free_percent
        self._sizes: list[int] = []  # of `files`, and of the one that is being added
        self._written: list[int] = []  # how much of each
        self._changed = threading.Condition()

    def begin(self, archive_size: int) -> None:
        self._folder.mkdir()
        with self._changed:
            self.archive_size = archive_size
            self._changed.notify_all()

    @contextmanager
    def adding(self, size: int) -> Iterator[Writer]:
        """Write all of the file, or raise. Raises FleetError if room is getting short."""
        # Nobody knows yet whether the whole dataset fits, so this must never fill the disk.
        # It leaves the archive's size, and as many inodes as it takes.
        sizes = [size, self.archive_size]
        taken = len(self.files)
        disk.require_room(self._folder, sizes, self._min_free_percent, inodes_to_keep=taken)
        place = self._place(len(self.files))
        with open(place, "wb") as file:
            with self._changed:
                self._sizes.append(size)
                self._written.append(0)
            writer = _ReportingWriter(file, self._note_written)
            yield writer
            if size > BLOCK:
                disk.start_writeback(file.fileno(), 0, size)
        self.files.append(SpooledFile(place, writer.hashes()["sha256"]))

    def end(self) -> None:
        with self._changed:
            self.has_ended = True
            self._changed.notify_all()

    def keep_only(self, places: Iterable[Path]) -> None:
        for place in set(self._folder.iterdir()).difference(places):
            place.unlink()

    def discard(self) -> None:
        """Removes the files that nobody has taken."""
        self.end()
        self.files = []
        shutil.rmtree(self._folder, ignore_errors=True)

    def await_beginning(self, seconds: float) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self.archive_size or self.has_ended, seconds)
            return bool(self.archive_size)

    def send(self, peer: socket.socket) -> None:
        """As peer_protocol.SPOOL describes. It ends before the first file that was taken away."""
        peer.sendall(b"%d\n" % self.archive_size)
        for number in count():
            if not self._await(partial(self._has_begun, number), peer):
                return
            try:
                self._send_file(number, peer)
            except (FileNotFoundError, EOFError):
                return

    def _send_file(self, number: int, peer: socket.socket) -> None:
        size = self._sizes[number]
        with open(self._place(number), "rb") as file:
            peer.sendall(b"%d\n" % size)
            sent = 0
            while sent < size:
                if not self._await(partial(self._has_grown, number, sent), peer):
                    raise EOFError
                piece = self._written[number] - sent
                peer.sendall(b"%d\n" % piece)
                if peer.sendfile(file, sent, piece) != piece:
                    raise EOFError
                sent += piece

    def _await(self, is_there: Callable[[], bool], peer: socket.socket) -> bool:
        """False if it will never be."""
        while True:
            with self._changed:
                if self._changed.wait_for(lambda: is_there() or self.has_ended, _KEEPALIVE):
                    return is_there()
            peer.sendall(b"\n")

    def _has_begun(self, number: int) -> bool:
        return number < len(self._sizes)

    def _has_grown(self, number: int, beyond: int) -> bool:
        return self._written[number] > beyond

    def _note_written(self, size: int) -> None:
        with self._changed:
            self._written[-1] += size
            self._changed.notify_all()

    def _place(self, number: int) -> Path:
        return self._folder / str(number)


class _ReportingWriter(HashingWriter):
    """Reports each block once others can read it."""

    def __init__(self, file: IO[bytes], report: Callable[[int], None]) -> None:
        super().__init__(file, ["sha256"])
        self._report = report

    def write(self, block: bytes) -> int:
        size = super().write(block)
        self._file.flush()
        self._report(size)
        return size
