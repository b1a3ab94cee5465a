"""Makes one host's folder hold a save. Nothing in it is touched until all of that is here."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from ...._common.findings import FleetError
from ..merging import Wanted, entries_of, parents_of
from ..protocol import CHUNK_BYTES, Entry, Restored
from . import listing
from .capture import Changed, Pulse, Reader, in_threads
from .index import Known
from .looking import View
from .store import Store

_MOST_NAMED = 8

GetChunk = Callable[[str], "bytes | memoryview"]  # checked, from wherever it is; or it raises


class Restore:
    def __init__(self, view: View, store: Store, known: dict[str, Known], pulse: Pulse) -> None:
        """`known` has the files whose content can be trusted while their stat is the same."""
        self._view = view
        self._folder = view.folder
        self._store = store
        self._known = known
        self._reader = Reader(view.folder, None, pulse)

    def to(self, wanted: dict[str, Wanted], get: GetChunk, leave: Collection[str]) -> Restored:
        """`leave` has paths that stay as they are, though they are not wanted."""
        entries = entries_of(wanted)
        missing = {}
        for path, entry in entries.items():
            if not self._is_in_place(path, entry):
                missing[path] = entry
        build(missing, self._store, self._store.incoming, get)
        restored = self._clear_the_way(wanted, missing, leave)
        self._bring_in(missing)
        shutil.rmtree(self._store.incoming, ignore_errors=True)
        _date_folders(self._folder, entries)
        return restored

    def _is_in_place(self, path: str, entry: Entry) -> bool:
        stat = self._view.found.get(path)
        if stat is None or stat.kind != entry["kind"]:
            return False
        if stat.kind == "folder" or "log" in (entry["role"], self._view.roles.of(path, stat)):
            return True
        if stat.kind == "link":
            return os.readlink(self._folder / path) == entry["target"]
        if stat.size != entry["size"]:
            return False
        known = self._known.get(path)
        if known is None or known.stat != stat:
            try:
                known = self._reader.read(path, stat, "save", written=False)
            except Changed:
                return False
        return known.entry["chunks"] == entry["chunks"]

    def _clear_the_way(
        self, wanted: dict[str, Wanted], missing: dict[str, Entry], leave: Collection[str]
    ) -> Restored:
        """Moves aside all that is no piece of the save. Only our own stale copies are deleted."""
        unwanted = self._unwanted(wanted, missing, leave)
        aside = self._store.new_aside("torn")
        moved = []
        for path in sorted(unwanted, reverse=True):  # what is in a folder comes before the folder
            stat = self._view.found[path]
            known = self._known.get(path)
            if stat.kind == "folder":
                with suppress(OSError):  # a log is still in it
                    (self._folder / path).rmdir()
            elif known and known.borrowed and known.stat == stat:
                (self._folder / path).unlink()
            else:
                (aside / path).parent.mkdir(parents=True, exist_ok=True)
                os.rename(self._folder / path, aside / path)
                if self._view.roles.of(path, stat) == "save":
                    moved.append(path)
        if not moved:
            return Restored(moved=[], aside=None)
        return Restored(moved=sorted(moved)[:_MOST_NAMED], aside=str(aside))

    def _unwanted(
        self, wanted: dict[str, Wanted], missing: dict[str, Entry], leave: Collection[str]
    ) -> set[str]:
        logs = self._view.with_role("log", self._view.found)
        unwanted = set()
        for path in self._view.found.keys() - logs.keys() - set(leave):
            if path in missing or path not in wanted:
                unwanted.add(path)
        # A script would resume from a torn save's folder if a log kept that in being.
        torn_folders = set()
        for path in unwanted:
            if self._view.found[path].kind != "folder":
                torn_folders.update(unwanted.intersection(parents_of(path)))
        for path in logs:
            if path in missing or not torn_folders.isdisjoint(parents_of(path)):
                unwanted.add(path)
        return unwanted

    def _bring_in(self, missing: dict[str, Entry]) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        # The oldest first, for a script that takes the newest save by its ctime.
        for path in sorted(missing, key=lambda path: missing[path]["mtime_ns"]):
            entry = missing[path]
            if entry["kind"] == "folder":
                (self._folder / path).mkdir(parents=True, exist_ok=True)
                _set_access(self._folder / path, entry)
            else:
                (self._folder / path).parent.mkdir(parents=True, exist_ok=True)
                os.rename(self._store.incoming / path, self._folder / path)


def build(entries: dict[str, Entry], store: Store, place: Path, get: GetChunk) -> None:
    """Writes the files and links among `entries` to `place`, or leaves nothing there."""
    shutil.rmtree(place, ignore_errors=True)
    needed = sum(entry["size"] for entry in entries.values())
    no_room = store.lack_of_room(needed, reserve=0)
    if no_room:
        message = f"There is no room for the newest save. {no_room}"
        raise FleetError("checkpoint_disk_full", message, f"Free some; see {store.root}/aside.")
    write_files(entries, place, get, durable=False)


def write_files(entries: dict[str, Entry], place: Path, get: GetChunk, *, durable: bool) -> None:
    """As `build`, to a `place` that is empty and has room."""

    def write_chunk(piece: tuple[str, int]) -> None:
        path, position = piece
        content = get(entries[path]["chunks"][position])
        with open(place / path, "r+b") as file:
            file.seek(position * CHUNK_BYTES)
            file.write(content)
            if durable:  # by the chunk, as a whole file could take longer than a host may be silent
                file.flush()
                os.fsync(file.fileno())

    files = {path: entry for path, entry in entries.items() if entry["kind"] != "folder"}
    try:
        pieces = []
        for path, entry in files.items():
            (place / path).parent.mkdir(parents=True, exist_ok=True)
            if entry["kind"] == "link":
                (place / path).symlink_to(entry["target"])
            else:
                (place / path).touch()
            for position in range(len(entry["chunks"])):
                pieces.append((path, position))
        in_threads(write_chunk, pieces)
        for path, entry in files.items():
            _set_access(place / path, entry)
            os.utime(place / path, ns=(entry["mtime_ns"], entry["mtime_ns"]), follow_symlinks=False)
    except BaseException:
        shutil.rmtree(place, ignore_errors=True)
        raise


def _set_access(path: Path, entry: Entry) -> None:
    user, group = entry["owner"]
    with suppress(PermissionError):  # only root can, and only a container's ranks need it
        os.chown(path, user, group, follow_symlinks=False)
    if entry["kind"] != "link":
        os.chmod(path, entry["mode"])


def _date_folders(folder: Path, entries: dict[str, Entry]) -> None:
    """Some scripts take the newest save by its folder's mtime."""
    for path, entry in entries.items():
        stat = listing.stat_of(folder / path)
        if entry["kind"] == "folder" and stat and stat.mtime_ns != entry["mtime_ns"]:
            with suppress(PermissionError):
                os.utime(folder / path, ns=(entry["mtime_ns"], entry["mtime_ns"]))
