"""Finds a chunk: in this host's store, in its folder, or on another host."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ...._common.findings import FleetError
from ..protocol import EMPTY_PART, Endpoint, Part
from . import listing
from .capture import Pulse
from .index import Extent, Known, extents_of
from .peers import Location, Peers
from .store import Store, chunks_in, digest_of, unpacked


class LocalChunks:
    """The chunks that this host can give. One in the folder counts while its file is unchanged."""

    def __init__(self, folder: Path, store: Store) -> None:
        self.store = store
        self.part_lists: dict[str, bytes] = {}  # of the last restore, for the hosts that come next
        self._folder = folder
        self._extents: dict[str, Extent] = {}

    def note_files(self, files: dict[str, Known]) -> None:
        self._extents = dict(extents_of(files))

    def locate(self, chunk: str) -> Location | bytes | None:
        """Where it lies, or its content if that is in memory. Nothing is checked."""
        if chunk in self.part_lists:
            return self.part_lists[chunk]
        with suppress(FileNotFoundError):
            path = self.store.path_of(chunk)
            return Location(path, 0, path.stat().st_size)
        extent = self._extents.get(chunk)
        if extent and listing.stat_of(self._folder / extent.path) == extent.stat:
            return Location(self._folder / extent.path, extent.offset, extent.length)
        return None

    def read(self, chunk: str) -> bytes | None:
        """None if it is missing or damaged."""
        content = self.store.get(chunk)
        if content is not None:
            return content
        found = self.locate(chunk)
        if not isinstance(found, Location):
            return found
        with suppress(FileNotFoundError), open(found.path, "rb") as file:
            content = os.pread(file.fileno(), found.length, found.offset)
            if digest_of(content) == chunk:
                return content
        return None

    def has_whole(self, part_id: str) -> bool:
        content = self.read(part_id)
        if content is None:
            return False
        return all(self.locate(chunk) is not None for chunk in chunks_in(unpacked(content)))

    def has_stored(self, part_id: str) -> bool:
        part = self.store.part(part_id)
        return part is not None and self.store.chunks().issuperset(chunks_in(part))


class Sources:
    """The chunks of some parts, each part from the hosts that have it."""

    def __init__(
        self, local: LocalChunks, endpoints: Mapping[str, list[Endpoint]], secret: str, pulse: Pulse
    ) -> None:
        self.part_lists: dict[str, bytes] = {}
        self._local = local
        self._endpoints = dict(endpoints)  # by part, and then by each of its chunks too
        self._peers = Peers(secret)
        self._pulse = pulse

    def part(self, part_id: str) -> Part:
        if part_id == EMPTY_PART:
            return {}
        self.part_lists[part_id] = bytes(self.chunk(part_id))
        part = unpacked(self.part_lists[part_id])
        for chunk in chunks_in(part):
            self._endpoints.setdefault(chunk, self._endpoints.get(part_id, []))
        return part

    def chunk(self, chunk: str) -> bytes | memoryview:
        """Checked, and good until this thread's next. Raises FleetError if no host gives it."""
        self._pulse()
        content: bytes | memoryview | None = self._local.read(chunk)
        if content is None:
            content = self._peers.fetch(chunk, self._endpoints.get(chunk, []))
        if content is not None:
            return content
        if self._peers.is_any_unreachable:
            message = "The host that has the save could not be reached from here."
            fix = "Let the hosts reach each other by TCP on any port, or set gpu_address."
            raise FleetError("checkpoint_unreachable", message, fix)
        message = "No host has an undamaged copy of a piece of the save."
        fix = (
            "Check the hosts' disks and their free space: "
            "without room for a snapshot, the next save can overwrite one that is being copied."
        )
        raise FleetError("checkpoint_damaged", message, fix)

    def close(self) -> None:
        self._peers.close()
