"""Gets every rank its part of one checkpoint, from whichever host and tier has it."""

from __future__ import annotations

import errno
from collections.abc import Callable
from typing import NamedTuple

from trainkit.checkpoint._buddy import rebuilt
from trainkit.checkpoint._catalog import Source
from trainkit.checkpoint._ranks import Ranks, Transfer
from trainkit.checkpoint._records import CheckpointError, Key, warn
from trainkit.checkpoint._state import SavedState
from trainkit.checkpoint._survey import Survey
from trainkit.checkpoint._tiers import Tiers
from trainkit.checkpoint._tree import packed, unpacked

_NOTHING = memoryview(b"")


class Found(NamedTuple):
    tree: SavedState
    source: str  # memory, disk, s3, or the rank that sent it
    from_afar: bool  # some rank had no copy of its own


class Fetch:
    """One try at one checkpoint. Make it, and run it, on every rank."""

    def __init__(self, key: Key, tiers: Tiers, ranks: Ranks, survey: Survey) -> None:
        self._key = key
        self._tiers = tiers
        self._ranks = ranks
        self._survey = survey
        self._task = f"load {key.folder}"
        self._tree: SavedState | None = None
        self._source = ""

    def run(self) -> Found | None:
        """None, on every rank, if any part is damaged wherever it is kept."""
        self._ranks.each(self._task, self._load_own)
        lacking = self._lacking()
        if not lacking and self._tree is not None:
            return Found(self._tree, self._source, from_afar=False)
        untried = self._survey.catalog.sources(self._key)
        while chosen := _next_sources(lacking, untried):
            self._move(chosen)
            lacking = self._lacking()
        self._ranks.each(self._task, self._download)
        if self._lacking() or self._tree is None:
            return None
        return Found(self._tree, self._source, from_afar=True)

    def _lacking(self) -> list[int]:
        loaded = self._ranks.gather(self._tree is not None)
        return [rank for rank in range(self._ranks.count) if not loaded[rank]]

    def _load_own(self) -> None:
        self._source = "memory"
        self._tree = self._from_memory(self._ranks.me)
        if self._tree is None:
            self._source = "disk"
            self._tree = self._from_disk(self._ranks.me)

    def _move(self, chosen: dict[int, Source]) -> None:
        outgoing = self._ranks.each(self._task, lambda: self._outgoing(chosen))
        transfers = [Transfer(source.holder, rank) for rank, source in chosen.items()]
        received = self._ranks.transfer(transfers, outgoing)
        tree = self._ranks.each(self._task, lambda: unpacked(received) if received else None)
        if tree is not None:
            self._tree = tree
            self._source = f"rank {chosen[self._ranks.me].holder}"

    def _outgoing(self, chosen: dict[int, Source]) -> memoryview:
        read = {"memory": self._from_memory, "disk": self._from_disk, "patch": self._from_patch}
        for rank, source in chosen.items():
            if source.holder == self._ranks.me:
                tree = read[source.tier](rank)
                return _NOTHING if tree is None else packed(tree)
        return _NOTHING

    def _download(self) -> None:
        bucket = self._tiers.bucket
        record = self._survey.in_s3.get(self._key)
        if self._tree is None and bucket and record:
            scratch = self._tiers.disk.folder
            self._source = "s3"
            self._tree = self._tried(lambda: bucket.load(record, scratch), bucket.url)

    def _from_memory(self, rank: int) -> SavedState | None:
        return self._tried(lambda: self._tiers.memory.load(self._key, rank), "memory")

    def _from_disk(self, rank: int) -> SavedState | None:
        disk = self._tiers.disk
        return self._tried(lambda: disk.load(self._key, rank), disk.folder)

    def _from_patch(self, rank: int) -> SavedState | None:
        holder = self._survey.patch_holders[self._key, rank]
        base = self._tree
        if holder != self._ranks.me:
            base = self._from_memory(holder) or self._from_disk(holder)
        if base is None:
            return None
        path = self._tiers.disk.path(self._key, "patch", holder)
        return self._tried(lambda: rebuilt(self._key, rank, base, path.read_bytes()), path)

    def _tried(self, load: Callable[[], SavedState | None], where: object) -> SavedState | None:
        """None if that copy is damaged. A lack of room is no reason to go back to an older one."""
        try:
            return load()
        except MemoryError:
            raise
        except Exception as error:  # damage shows in many ways
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                problem = f"{self._key.folder} cannot be fetched to {self._tiers.disk.folder}"
                raise CheckpointError(f"{problem}: {error}") from error
            reason = str(error).strip().partition("\n")[0] or repr(error)
            warn(f"Skipping {self._key.folder} in {where}: {reason}")
            return None


def _next_sources(lacking: list[int], untried: dict[int, list[Source]]) -> dict[int, Source]:
    """Takes from `untried` the transfers that can go on at once, as they share no rank."""
    chosen = {}
    engaged: set[int] = set()
    for rank in lacking:
        if not untried.get(rank):
            continue
        pair = {rank, untried[rank][0].holder}
        if not pair & engaged:
            chosen[rank] = untried[rank].pop(0)
            engaged |= pair
    return chosen
