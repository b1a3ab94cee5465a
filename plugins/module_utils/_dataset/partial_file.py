"""A large file that is hashed, and written to disk, while it is still arriving."""

from __future__ import annotations

import io
import os
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

from . import disk
from .checksums import BLOCK, Hashes, new_hash

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer


class Range(NamedTuple):
    start: int
    end: int  # the first byte after it

    @property
    def size(self) -> int:
        return self.end - self.start


class PartialFile:
    """Its ranges may be written in any order, by any thread or process.

    A thread for each algorithm hashes it as far as it is whole from the front. Those bytes have
    just been written, so they come from the page cache.
    """

    def __init__(self, place: Path, size: int, algorithms: Iterable[str] = ("sha256",)) -> None:
        """Creates `place` if it is absent. What it holds already counts only once it is added."""
        self.place = place
        self.size = size
        self._descriptor = os.open(place, os.O_RDONLY | os.O_CREAT, 0o666)
        self._added: list[Range] = []  # in order, and no two touch
        self._is_closed = False
        self._changed = threading.Condition()
        self._hashes: Hashes = {}
        self._hashers = []
        for algorithm in algorithms:
            hasher = threading.Thread(target=self._hash, args=[algorithm], daemon=True)
            hasher.start()
            self._hashers.append(hasher)

    def __enter__(self) -> PartialFile:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def writer(self, offset: int) -> IO[bytes]:
        """Close it before you `add` what it wrote."""
        file = open(self.place, "r+b")  # noqa: SIM115
        file.seek(offset)
        return file

    def reader(self) -> io.BufferedReader:
        """Reads from the front, and waits for each byte. It ends early if this file is closed."""
        return io.BufferedReader(_WaitingFile(self.place, self._wait_for_bytes_at))

    def add(self, part: Range) -> None:
        """These bytes are written, and will not change."""
        with self._changed:
            if self._is_closed or not part.size:
                return
            self._added = _merged([*self._added, part])
            self._changed.notify_all()
        disk.start_writeback(self._descriptor, part.start, part.size)

    def add_growth(self) -> None:
        """For a file that another process writes from front to back."""
        if self._is_closed:
            return
        written = min(os.fstat(self._descriptor).st_size, self.size)
        if written < self._whole_until():  # it was begun anew, so what is hashed is gone
            self.close()
        else:
            self.add(Range(self._whole_until(), written))

    def holds(self, part: Range) -> bool:
        if not part.size:
            return True
        return any(held.start <= part.start and part.end <= held.end for held in self._added)

    def hashes(self) -> Hashes | None:
        """Waits for them. None if the file is not whole, or is no longer the one at `place`."""
        if self._is_closed or not self.holds(Range(0, self.size)):
            return None
        for hasher in self._hashers:
            hasher.join()
        if len(self._hashes) < len(self._hashers) or not self._is_in_place():
            return None
        return self._hashes

    def close(self) -> None:
        """The file stays where it is, whole or not."""
        with self._changed:
            if self._is_closed:
                return
            self._is_closed = True
            self._changed.notify_all()
        for hasher in self._hashers:
            hasher.join()
        os.close(self._descriptor)

    def _hash(self, algorithm: str) -> None:
        """Leaves no hash if the file is closed early, has shrunk or cannot be read."""
        digest = new_hash(algorithm)
        buffer = memoryview(bytearray(BLOCK))
        offset = 0
        while offset < self.size:
            available = self._wait_for_bytes_at(offset)
            if not available:
                return
            try:
                count = os.preadv(self._descriptor, [buffer[:available]], offset)
            except OSError:
                return
            if not count:
                return
            digest.update(buffer[:count])
            offset += count
        self._hashes[algorithm] = digest.hexdigest()

    def _wait_for_bytes_at(self, offset: int) -> int:
        """How many there are; 0 at the end, and once the file is closed."""
        with self._changed:
            while offset < self.size and not self._is_closed:
                available = self._whole_until() - offset
                if available > 0:
                    return available
                self._changed.wait()
        return 0

    def _whole_until(self) -> int:
        added = self._added
        if added and added[0].start == 0:
            return added[0].end
        return 0

    def _is_in_place(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self._descriptor), os.stat(self.place))
        except FileNotFoundError:
            return False


class _WaitingFile(io.FileIO):
    def __init__(self, place: Path, wait_for_bytes_at: Callable[[int], int]) -> None:
        super().__init__(place)
        self._wait_for_bytes_at = wait_for_bytes_at

    def readinto(self, buffer: WriteableBuffer) -> int:
        available = self._wait_for_bytes_at(self.tell())
        return super().readinto(memoryview(buffer)[:available])


def _merged(parts: list[Range]) -> list[Range]:
    merged: list[Range] = []
    for part in sorted(parts):
        if merged and part.start <= merged[-1].end:
            merged[-1] = Range(merged[-1].start, max(merged[-1].end, part.end))
        else:
            merged.append(part)
    return merged
