"""An archive: downloaded, uploaded by the controller, or read where it lies."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple, Optional

from .._common.findings import FleetError
from . import disk
from .archive import UnpackedEarly, lone_top_folder, unpack
from .checksums import Checksum, Hashes
from .download import download, shown
from .incoming import Incoming
from .manifest import walk
from .meter import Meter
from .partial_file import PartialFile, Range
from .plan import Item, Plan, time_tag
from .shares import HUGE
from .spec import Spec
from .store import Store

# SplitDownload.fetch, which only a worker has.
InRanges = Callable[[str, int, Path, disk.RequireRoom], Optional[UnpackedEarly]]


class _FileIdentity(NamedTuple):
    """Differs once a file has been replaced or written to."""

    inode: int
    size: int
    ctime_ns: int


def archive_source(spec: Spec) -> str:
    """The fingerprint of what an archive unpacks to. It does not open the archive."""
    if spec["checksum"]:
        source = f"archive {spec['checksum']}"
    else:
        stat = os.stat(spec["src"])
        source = f"archive {stat.st_size} {time_tag(stat.st_mtime_ns, spec['src'])}"
    if not spec["strip_top_folder"]:
        source += " unstripped"
    return source


def changed_meanwhile(source: str) -> FleetError:
    message = f"{source} changed during the copy. Nothing was changed."
    return FleetError("origin_changed", message, "Run again once it is at rest.")


class Archive:
    """An Origin. All of it comes at the first call, and waits unpacked in the store."""

    def __init__(
        self, spec: Spec, store: Store, meter: Meter, in_ranges: InRanges | None = None
    ) -> None:
        self._spec = spec
        self._store = store
        self._meter = meter
        self._in_ranges = in_ranges
        self._early: UnpackedEarly | None = None
        # These three are set once it is unpacked.
        self._tree: Path | None = None
        self._source = ""
        self._hashes: dict[Path, Hashes] = {}

    def plan(self) -> Plan:
        tree = self._unpacked()
        items = {}
        for path, stat in walk(tree):
            items[path] = Item(stat.st_size, tag="", sha256=self._hashes[tree / path]["sha256"])
        listing = Plan.of_listing(items, shown(self._spec["src"]))
        return Plan(self._source, listing.items)

    def fetch(self, paths: list[str], incoming: Incoming) -> Iterator[str]:
        tree = self._unpacked()
        for path in paths:
            file = tree / path
            if file.exists():
                incoming.move_in(path, file, self._hashes[file])
                yield path

    def fetch_ranges(self, path: str, ranges: list[Range], file: PartialFile) -> None:
        """Its files come only whole."""

    def changed(self, paths: list[str], plan: Plan) -> list[str]:
        """What is unpacked cannot change."""
        return []

    def _unpacked(self) -> Path:
        if self._tree is None:
            self._tree = self._unpack()
        return self._tree

    def _unpack(self) -> Path:
        spec = self._spec
        tree = self._store.incoming / "unpacked"
        self._store.incoming.mkdir(exist_ok=True)
        shutil.rmtree(tree, ignore_errors=True)

        self._source = spec["upload_source"] or archive_source(spec)
        identity_before = self._identity()
        archive = self._checked_archive()
        self._hashes = unpack(archive, tree, shown(spec["src"]), self._require_room, self._early)
        if self._identity() != identity_before:
            raise changed_meanwhile(spec["src"])

        if spec["strip_top_folder"]:
            return lone_top_folder(tree)
        return tree

    def _identity(self) -> _FileIdentity | None:
        """None for a download or an upload, which nobody else replaces."""
        if self._spec["kind"] in ("http", "controller"):
            return None
        stat = os.stat(self._spec["src"])
        return _FileIdentity(stat.st_ino, stat.st_size, stat.st_ctime_ns)

    def _checked_archive(self) -> Path:
        """The archive as a file on this node, with the checksum that it should have."""
        if self._spec["kind"] == "http":
            return self._downloaded()
        if self._spec["kind"] == "controller":
            archive = self._uploaded()
        else:
            archive = Path(self._spec["src"])
        self._meter.add("origin", archive.stat().st_size)
        self._require_checksum(archive, self._spec["src"])
        return archive

    def _uploaded(self) -> Path:
        archive = self._store.upload_of(self._source)
        if not archive.exists():
            message = "Neither a peer nor the controller has given this host the dataset."
            raise FleetError("upload_needed", message, "Run again.")
        return archive

    def _downloaded(self) -> Path:
        """From the first address that gives the right file."""
        checksum = self._spec["checksum"]
        assert checksum  # the controller refuses a download without one
        archive = self._store.incoming / f"download-{checksum.replace(':', '-')}"
        faults = []
        for url in self._spec["urls"]:
            # What an earlier download left may be what is wrong, so that earns a second try.
            is_resumed = archive.exists() and archive.stat().st_size > 0
            tries = 2 if is_resumed else 1
            for _try in range(tries):
                try:
                    self._download(url, archive)
                    return archive
                except FleetError as error:
                    faults.append(error)
                    if error.finding.code != "checksum_mismatch":
                        break
                    archive.unlink()
        raise _most_telling(faults)

    def _download(self, url: str, archive: Path) -> None:
        timeout = self._spec["stall_timeout"]
        fetch = partial(download, url, archive, self._meter, timeout, self._require_room)
        if self._in_ranges is None:
            fetch()
        elif huge_size := fetch(ranges_above=HUGE):
            self._early = self._in_ranges(url, huge_size, archive, self._require_room)
            if self._early is not None:
                return
            fetch()
        self._require_checksum(archive, shown(url))

    def _require_checksum(self, archive: Path, name: str) -> None:
        if self._spec["checksum"]:
            Checksum.parse(self._spec["checksum"]).require_of_file(archive, name)

    def _require_room(self, sizes: list[int]) -> None:
        disk.require_room(self._store.root, sizes, self._spec["min_free_percent"])


def _most_telling(faults: list[FleetError]) -> FleetError:
    """A wrong checksum or a full disk says more than a mirror that is down."""
    for fault in reversed(faults):
        if fault.finding.code != "origin_failed":
            return fault
    return faults[0]
