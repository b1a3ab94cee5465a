"""What a host remembers of its checkpoint folder from one request to the next."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypedDict

from ...._common import state
from ...._common.findings import FleetError
from ..protocol import CHUNK_BYTES, FORMAT, Entry, Kind, Role
from .listing import Listing, Stat


class Known(NamedTuple):
    """A file whose content is known for as long as its `stat` stays the same."""

    stat: Stat
    entry: Entry
    borrowed: bool  # a restore put it here, and another node rank wrote it


class Extent(NamedTuple):
    """Where in the folder a chunk lies."""

    path: str
    stat: Stat
    offset: int
    length: int


_StatRow = tuple[Kind, int, int, int, int]  # JSON stores a Stat as a list


class _StoredIndex(TypedDict):
    files: Mapping[str, tuple[_StatRow, Entry, bool]]  # each a Known
    baseline: Mapping[str, _StatRow]
    left: Mapping[str, _StatRow] | None
    roles: dict[str, Role]
    boot: str


@dataclass
class Index:
    files: dict[str, Known] = field(default_factory=dict)  # at the last snapshot or restore
    baseline: Listing = field(default_factory=dict)  # at the last confirmed one
    left: Listing | None = None  # when the last attempt ended, until the next restore
    roles: dict[str, Role] = field(default_factory=dict)  # those that were learned
    boot: str = ""  # a power cut can spoil a file's content and leave its stat as it was

    @classmethod
    def read(cls, path: Path) -> Index:
        """An index that is lost or damaged only costs some hashing."""
        stored = None
        with suppress(FleetError):
            stored = state.load(path, FORMAT, _StoredIndex)
        if stored is None:
            return cls()
        index = cls(
            baseline=_listing(stored["baseline"]), roles=stored["roles"], boot=stored["boot"]
        )
        for name, (stat, entry, borrowed) in stored["files"].items():
            index.files[name] = Known(Stat(*stat), entry, borrowed)
        if stored["left"] is not None:
            index.left = _listing(stored["left"])
        return index

    def write(self, path: Path) -> None:
        stored = _StoredIndex(
            files=self.files,
            baseline=self.baseline,
            left=self.left,
            roles=self.roles,
            boot=self.boot,
        )
        state.save(path, FORMAT, stored, durable=False)

    def stats(self) -> Listing:
        return {path: known.stat for path, known in self.files.items()}


class _StoredCaptures(TypedDict):
    existed_at: dict[str, float]


class CapturedPaths:
    """Paths that a capture has found and the index may lack, each with a time when it was there.

    A host may die between a capture and its commit. One that shares the folder can then still
    tell a file that is being rewritten from a new one, which a ctime does not.
    """

    def __init__(self, path: Path) -> None:
        self._path = path

    def existing_at(self, moment: float) -> set[str]:
        """`moment` is on the file system's clock."""
        return {path for path, time in self._read().items() if time <= moment}

    def note(self, found: Listing) -> None:
        earlier = self._read()
        existed_at = {path: earlier.get(path, stat.changed_at) for path, stat in found.items()}
        if existed_at != earlier:
            state.save(self._path, FORMAT, _StoredCaptures(existed_at=existed_at), durable=False)

    def forget(self) -> None:
        self._path.unlink(missing_ok=True)

    def _read(self) -> dict[str, float]:
        with suppress(FleetError):
            stored = state.load(self._path, FORMAT, _StoredCaptures)
            if stored:
                return stored["existed_at"]
        return {}


def extents_of(files: dict[str, Known]) -> Iterator[tuple[str, Extent]]:
    for path, known in files.items():
        for position, chunk in enumerate(known.entry["chunks"]):
            offset = position * CHUNK_BYTES
            length = min(CHUNK_BYTES, known.entry["size"] - offset)
            yield chunk, Extent(path, known.stat, offset, length)


def this_boot() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def _listing(stored: Mapping[str, _StatRow]) -> Listing:
    return {path: Stat(*stat) for path, stat in stored.items()}
