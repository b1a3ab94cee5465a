"""A huge file that arrives in ranges, is served as they arrive, and can be resumed.

A SHA-256 tells nothing before the last byte. So each range has a CRC, from the node that got it
first. That finds a range that a peer sent wrong or that a power cut lost, and only it is refetched.
"""

from __future__ import annotations

import hashlib
import json
import os
import threading
import zlib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import IO, TypedDict

from .._common import state
from .._common.findings import FleetError
from .meter import Meter, Source
from .partial_file import PartialFile, Range

_FORMAT = 1
_BLOCK = 1 << 20


class _Journal(TypedDict):
    """Stored beside the file. It may be ahead of what is on the disk, as the CRCs will tell."""

    ranges: list[tuple[int, int, int]]  # start, end and CRC
    claims: list[str]  # see SplitFile


def name_for(*identity: str | int | None) -> str:
    """Of a split file. `identity` must tell two versions apart, so that they are never joined."""
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]


def remove_others(folder: Path, names: Collection[str]) -> None:
    """Removes what earlier runs left in `folder`, but for the split files of these names."""
    for path in folder.glob("*"):
        if path.stem not in names:
            path.unlink()


class SplitFile:
    """Its methods may be called from any thread, but only one may be fetching a given range."""

    def __init__(self, place: Path, size: int, algorithms: tuple[str, ...]) -> None:
        """Takes over the ranges that an earlier run left at `place`, if they are intact."""
        place.parent.mkdir(parents=True, exist_ok=True)
        self.place = place
        self.size = size
        self.partial = PartialFile(place, size, algorithms)
        self.claims: set[str] = set()  # what peers that had all of it gave as its SHA-256
        self.has_ended = False  # no more ranges will come
        self._journal = place.with_suffix(".json")
        self._crcs: dict[Range, int] = {}  # of the ranges that count
        self._changed = threading.Condition()
        self._saving = threading.Lock()  # its own, so that no peer waits for a busy disk
        self._descriptor = os.open(place, os.O_RDONLY)  # stays good when the file is renamed
        self._resume()

    @property
    def bytes_missing(self) -> int:
        with self._changed:
            return self.size - sum(part.size for part in self._crcs)

    def holds(self, part: Range) -> bool:
        return part in self._crcs

    def receive(
        self,
        part: Range,
        read: Callable[[int], bytes],
        meter: Meter,
        source: Source,
        expected_crc: int | None = None,
    ) -> None:
        """Raises EOFError if the range is cut short, and ValueError if it is wrong."""
        crc = 0

        def read_and_sum(size: int) -> bytes:
            nonlocal crc
            block = read(size)
            crc = zlib.crc32(block, crc)
            return block

        with self.partial.writer(part.start) as file:
            copied = meter.copy(source, read_and_sum, file, part.size)
        if copied < part.size:
            raise EOFError(f"it broke off {part.size - copied:,} bytes early")
        if expected_crc not in (None, crc):
            raise ValueError("the range has another CRC")
        self.partial.add(part)
        self._record(part, crc)

    def count_if_written(self, part: Range) -> None:
        """For a range that an origin was asked to write into `partial`."""
        if self.partial.holds(part):
            self._record(part, self._crc_on_disk(part))

    def add_claim(self, sha256: str) -> None:
        with self._changed:
            self.claims.add(sha256)

    def await_crc(self, part: Range, seconds: float) -> int | None:
        """None if the range is not here after so long, or will never be."""
        with self._changed:
            self._changed.wait_for(lambda: self.holds(part) or self.has_ended, seconds)
            return self._crcs.get(part)

    def opened(self) -> IO[bytes]:
        """For sendfile, which does not depend on the position in the file."""
        return open(self._descriptor, "rb", closefd=False)

    def end(self) -> None:
        """What is here stays, for the peers and for the next run."""
        with self._changed:
            self.has_ended = True
            self._changed.notify_all()

    def discard(self) -> None:
        """Frees its room at once, also while a peer is being served."""
        self.end()
        with self._changed:
            self._crcs.clear()
        self.partial.close()
        self._journal.unlink(missing_ok=True)
        if self.place.exists():
            os.truncate(self.place, 0)
            self.place.unlink()

    def _resume(self) -> None:
        try:
            journal = state.load(self._journal, _FORMAT, _Journal)
        except FleetError:  # it only ever saves work
            return
        if journal is None:
            return
        self.claims.update(journal["claims"])
        for start, end, crc in journal["ranges"]:
            part = Range(start, end)
            if self._crc_on_disk(part) == crc:
                self._crcs[part] = crc
                self.partial.add(part)

    def _record(self, part: Range, crc: int) -> None:
        with self._changed:
            self._crcs[part] = crc
            self._changed.notify_all()
        with self._saving:
            state.save(self._journal, _FORMAT, self._as_journal(), durable=False)

    def _as_journal(self) -> _Journal:
        with self._changed:
            ranges = [(part.start, part.end, crc) for part, crc in self._crcs.items()]
            return _Journal(ranges=ranges, claims=sorted(self.claims))

    def _crc_on_disk(self, part: Range) -> int:
        crc = 0
        for start in range(part.start, part.end, _BLOCK):
            block = os.pread(self._descriptor, min(_BLOCK, part.end - start), start)
            crc = zlib.crc32(block, crc)
        return crc
