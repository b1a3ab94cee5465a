"""What is in the checkpoint folder now, and who is writing there."""

from __future__ import annotations

import os
import stat
import zipfile
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...._common.blocking import read_each
from ..protocol import Kind

STORE_SUFFIX = ".gpufleet"

ZIP_MAGIC = b"PK\x03\x04"  # torch.save, numpy.savez and Keras write zip files

_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}


class Stat(NamedTuple):
    """Changes whenever the file does. The ctime is in it, as no script can set that back."""

    kind: Kind
    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int

    @property
    def changed_at(self) -> float:
        """The latest time at which it may have been written. Lustre counts whole seconds."""
        seconds = self.ctime_ns / 1e9
        if self.ctime_ns % 10**9 == 0:
            return seconds + 1
        return seconds

    def is_same(self, other: Stat | None) -> bool:
        """A folder is the same whatever happens in it."""
        if other is None or self.kind != other.kind:
            return False
        return self.kind == "folder" or self == other


Listing = dict[str, Stat]  # by path within the folder


def without_folders(listing: Listing) -> Listing:
    return {path: found for path, found in listing.items() if found.kind != "folder"}


def bytes_in(listing: Listing) -> int:
    return sum(found.size for found in listing.values() if found.kind == "file")


def stat_of(path: Path) -> Stat | None:
    """None for what is gone, and for sockets, pipes and devices."""
    try:
        found = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    kind = _KINDS.get(stat.S_IFMT(found.st_mode))
    if kind is None:
        return None
    return Stat(kind, found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino)


def scan(folder: Path, ignored: Collection[str]) -> Listing:
    """All that is in the folder, at any depth. Links are not followed."""
    listing: Listing = {}
    pending = [""]
    while pending:
        parent = pending.pop()
        try:
            names = os.listdir(folder / parent)
        except (FileNotFoundError, NotADirectoryError):
            continue
        for name in names:
            path = parent + name
            if path in ignored or _is_never_saved(name):
                continue
            found = stat_of(folder / path)
            if found is None:
                continue
            listing[path] = found
            if found.kind == "folder":
                pending.append(f"{path}/")
    return listing


def open_for_writing(folder: Path, pids: Iterable[int]) -> dict[int, str]:
    """The files that these processes have open for writing on the folder's file system.

    They are keyed by inode, as a container may know a file by another path.
    """
    names = {}
    with suppress(FileNotFoundError):
        device = folder.stat().st_dev
        # A rank may have a file open on a dead mount.
        for descriptor, found in read_each(_target_of, _writable_descriptors(pids)).items():
            if found and found.st_dev == device:
                with suppress(OSError):  # closed meanwhile
                    names[found.st_ino] = os.readlink(descriptor)
    return names


def is_cut_short(path: Path) -> bool:
    """Whether a file shows by its own format that its end is missing. Only a zip file can."""
    try:
        with open(path, "rb") as file:
            return file.read(len(ZIP_MAGIC)) == ZIP_MAGIC and not zipfile.is_zipfile(file)
    except OSError:
        return False


def _is_never_saved(name: str) -> bool:
    is_a_store = name.startswith(".") and name.endswith(STORE_SUFFIX)
    return is_a_store or name == "lost+found" or name.startswith(".nfs")


def _writable_descriptors(pids: Iterable[int]) -> list[Path]:
    writable = []
    for pid in pids:
        for descriptor in descriptors_of(pid):
            with suppress(OSError):  # closed meanwhile
                if os.lstat(descriptor).st_mode & stat.S_IWUSR:
                    writable.append(descriptor)
    return writable


def _target_of(descriptor: Path) -> os.stat_result | None:
    try:
        return os.stat(descriptor)
    except OSError:
        return None


def descriptors_of(pid: int) -> list[Path]:
    try:
        return list(Path(f"/proc/{pid}/fd").iterdir())
    except OSError:
        return []
