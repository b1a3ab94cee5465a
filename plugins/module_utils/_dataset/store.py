"""A dataset's folder on one node.

    DEST -> .NAME.gpufleet/versions/VERSION
    .NAME.gpufleet/versions/VERSION/      the files
    .NAME.gpufleet/versions/VERSION.json  their manifest
    .NAME.gpufleet/incoming/              a transfer that is under way or can be resumed
    .NAME.gpufleet/in-place.json          the manifest of a correct copy that someone else put at DEST

DEST changes by one rename, after its version is verified and on disk, so it is whole or absent.
"""

from __future__ import annotations

import hashlib
import os
import shutil
from pathlib import Path

from .._common import state
from .._common.findings import FleetError
from . import disk
from .manifest import Entry, Manifest
from .usage import in_use

FORMAT = 1


class Store:
    def __init__(self, dest: str) -> None:
        self.dest = Path(dest)
        self.root = self.dest.with_name(f".{self.dest.name}.gpufleet")
        self.versions = self.root / "versions"
        self.incoming = self.root / "incoming"
        self.upload = self.root / "upload"
        self.listing = self.root / "listing"
        self.lock = self.root / "lock"
        self._next = self.root / "next"  # the link that becomes dest

    def upload_of(self, source: str) -> Path:
        """Named by what it holds, so that one left by an earlier run is never taken for a later source."""
        return self.upload / hashlib.sha256(source.encode()).hexdigest()[:16]

    def current(self) -> Path | None:
        """The version that `dest` links to."""
        target = self.dest.parent / os.readlink(self.dest) if self.dest.is_symlink() else None
        return target if target and target.parent == self.versions else None

    def is_foreign(self) -> bool:
        return (
            not self.current()
            and os.path.lexists(self.dest)
            and not self._dest_is_an_empty_folder()
        )

    def tree(self) -> Path | None:
        """The files that `dest` shows, whoever put them there."""
        return self.dest if self.is_foreign() else self.current()

    def manifest(self, tree: Path) -> Manifest | None:
        stored = state.load(self._manifest_path(tree), FORMAT, dict)
        if stored is None:
            return None
        entries = {path: Entry(*entry) for path, entry in stored.pop("files").items()}
        return Manifest(entries=entries, **stored)

    def record(self, tree: Path, manifest: Manifest) -> None:
        stored = {"digest": manifest.digest, "source": manifest.source, "access": manifest.access}
        state.save(
            self._manifest_path(tree), FORMAT, {**stored, "files": manifest.entries}, mode=0o644
        )

    def not_ours(self, difference: str) -> FleetError:
        return FleetError(
            "dest_not_ours",
            f"{self.dest} was not staged by gpufleet.ops and is not this dataset ({difference}), so it was left alone.",
            "Move it away, or choose another dest; for a mount point, choose a folder inside it.",
        )

    def create(self) -> None:
        umask = os.umask(0o022)  # pods read the data as any user
        try:
            self.versions.mkdir(parents=True, exist_ok=True)
        finally:
            os.umask(umask)

    def commit(self, tree: Path, manifest: Manifest) -> None:
        """Make a verified tree the current version."""
        name = manifest.digest.partition(":")[2][:16]
        version, copies = self.versions / name, 0
        while version.exists():  # a damaged or earlier copy, which a job may be reading
            copies += 1
            version = self.versions / f"{name}-{copies}"
        disk.flush(self.root)
        self._next.unlink(missing_ok=True)
        self._next.symlink_to(version.relative_to(self.dest.parent))
        self.record(version, manifest)
        tree.rename(version)
        state.sync_folder(self.versions)
        if self.is_foreign():
            raise self.not_ours("it appeared during the transfer")
        if self._dest_is_an_empty_folder():
            self.dest.rmdir()
        self._next.replace(self.dest)
        state.sync_folder(self.dest.parent)
        self._manifest_path(self.dest).unlink(missing_ok=True)

    def disown(self, version: Path) -> None:
        """A version without a manifest goes as soon as it is unused, and takes no good one's place among those kept."""
        self._manifest_path(version).unlink(missing_ok=True)

    def prunable(self, keep: int) -> list[Path]:
        """The versions that are unused, and older than the current one and `keep` before it."""
        earlier = [
            each for each in self.versions.glob("*") if each.is_dir() and each != self.current()
        ]
        newest_first = sorted(earlier, key=self._made_at, reverse=True)
        old = [
            each
            for number, each in enumerate(newest_first)
            if number >= keep or not self._made_at(each)
        ]
        used = in_use(old)
        return [each for each in old if each not in used]

    def prune(self, keep: int) -> list[Path]:
        for version in (old := self.prunable(keep)):
            self.disown(version)  # first, so that what is left of it is never kept
            shutil.rmtree(version)
        return old

    def clear_scratch(self) -> None:
        for folder in (self.incoming, self.upload):
            if folder.exists():
                shutil.rmtree(folder)
        self.listing.unlink(missing_ok=True)

    def _made_at(self, version: Path) -> float:
        """0 for a version that is not worth keeping: a disowned one, or one whose commit was cut short."""
        manifest = self._manifest_path(version)
        never_linked = (
            self._next.is_symlink() and os.path.basename(os.readlink(self._next)) == version.name
        )
        return manifest.stat().st_mtime if manifest.exists() and not never_linked else 0

    def _manifest_path(self, tree: Path) -> Path:
        return (
            self.root / "in-place.json"
            if tree == self.dest
            else tree.with_name(f"{tree.name}.json")
        )

    def _dest_is_an_empty_folder(self) -> bool:
        plain = self.dest.is_dir() and not self.dest.is_symlink() and not os.path.ismount(self.dest)
        return plain and not any(self.dest.iterdir())
