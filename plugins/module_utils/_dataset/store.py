"""A dataset's folder on one node.

    DEST -> .NAME.gpufleet/versions/VERSION
    .NAME.gpufleet/versions/VERSION/      the files
    .NAME.gpufleet/versions/VERSION.json  their manifest
    .NAME.gpufleet/incoming/              a transfer that is under way or can be resumed
    .NAME.gpufleet/spool/                 the unproven files of an archive that is downloading
    .NAME.gpufleet/in-place.json          the manifest of a correct copy that others put at DEST

DEST changes by one rename, after its version is verified and on disk, so it is whole or absent.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
from pathlib import Path

from .._common import state
from .._common.findings import FleetError
from . import disk
from .checksums import hex_of
from .manifest import Manifest, load_manifest, save_manifest
from .usage import in_use

_NAME_DIGITS = 16  # of a hash that names a version or an upload
_STORE_NAME = re.compile(r"\.(.+)\.gpufleet", re.DOTALL)


def dest_of_store(folder: Path) -> Path | None:
    """The `dest` that this folder would serve, going by its name."""
    match = _STORE_NAME.fullmatch(folder.name)
    return folder.parent / match[1] if match else None


class Store:
    def __init__(self, dest: str) -> None:
        self.dest = Path(dest)
        self.root = self.dest.with_name(f".{self.dest.name}.gpufleet")
        self.versions = self.root / "versions"
        self.incoming = self.root / "incoming"
        self.spool = self.root / "spool"
        self.upload = self.root / "upload"  # for archives from the controller
        self.listing = self.root / "listing"  # the origin's plan, which an inspection leaves
        self.lock = self.root / "lock"  # a worker holds it for as long as it lives
        self._next = self.root / "next"  # the link that becomes dest

    def upload_of(self, source: str) -> Path:
        """Named by what it holds, so that an earlier run's is never taken for a later source."""
        return self.upload / hashlib.sha256(source.encode()).hexdigest()[:_NAME_DIGITS]

    def current(self) -> Path | None:
        """The version that `dest` links to."""
        if not self.dest.is_symlink():
            return None
        target = self.dest.parent / os.readlink(self.dest)
        if target.parent != self.versions:
            return None
        return target

    def is_foreign(self) -> bool:
        """Whether someone else has put something at `dest`. An empty folder does not count."""
        if self.current() or not os.path.lexists(self.dest):
            return False
        return not self._dest_is_an_empty_folder()

    def was_accepted_in_place(self) -> bool:
        return os.path.exists(self._manifest_path(self.dest)) and self.is_foreign()

    def tree(self) -> Path | None:
        """The files that `dest` shows, whoever put them there."""
        if self.is_foreign():
            return self.dest
        return self.current()

    def manifest(self, tree: Path) -> Manifest | None:
        return load_manifest(self._manifest_path(tree))

    def record(self, tree: Path, manifest: Manifest) -> None:
        save_manifest(self._manifest_path(tree), manifest)

    def not_ours(self, difference: str) -> FleetError:
        return FleetError(
            "dest_not_ours",
            f"{self.dest} was not staged by gpufleet.ops and is not this dataset ({difference}), "
            "so it was left alone.",
            "Move it away, or choose another dest; for a mount point, choose a folder inside it.",
        )

    def removed_meanwhile(self) -> FleetError:
        message = (
            f"Something removed {self.root}, or files in it, while {self.dest} was being staged."
        )
        fix = "Run again. Keep what cleans this disk away from that folder, and the disk mounted."
        return FleetError("dest_changed", message, fix)

    def create(self) -> None:
        umask = os.umask(0o022)  # pods read the data as any user
        try:
            self.versions.mkdir(parents=True, exist_ok=True)
        finally:
            os.umask(umask)

    def commit(self, tree: Path, manifest: Manifest) -> None:
        """Makes a verified tree the current version. `dest` is whole wherever this is cut short."""
        version = self._unused_name(manifest.digest)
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
        """The version then goes once it is unused, and takes no good one's place among the kept."""
        self._manifest_path(version).unlink(missing_ok=True)

    def all_versions(self) -> list[Path]:
        return [path for path in self.versions.glob("*") if path.is_dir()]

    def prunable(self, keep: int) -> list[Path]:
        """The versions that are unused, and older than the current one and `keep` before it."""
        current = self.current()
        earlier = [version for version in self.all_versions() if version != current]
        newest_first = sorted(earlier, key=self._made_at, reverse=True)
        old = []
        for number, version in enumerate(newest_first):
            if number >= keep or not self._made_at(version):
                old.append(version)
        used = in_use(old)
        return [version for version in old if version not in used]

    def prune(self, keep: int) -> list[Path]:
        """Removes the prunable versions, and returns them."""
        old = self.prunable(keep)
        for version in old:
            self.disown(version)  # first, so that what is left of it is never kept
            shutil.rmtree(version)
        return old

    def clear_scratch(self) -> None:
        for folder in (self.incoming, self.upload):
            if folder.exists():
                shutil.rmtree(folder)
        self.listing.unlink(missing_ok=True)

    def _unused_name(self, digest: str) -> Path:
        name = hex_of(digest)[:_NAME_DIGITS]
        version = self.versions / name
        copies = 0
        while version.exists():  # a damaged or earlier copy, which a job may be reading
            copies += 1
            version = self.versions / f"{name}-{copies}"
        return version

    def _made_at(self, version: Path) -> float:
        """0 for a version that is not worth keeping."""
        manifest = self._manifest_path(version)
        if not manifest.exists() or self._commit_was_cut_short(version):
            return 0
        return manifest.stat().st_mtime

    def _commit_was_cut_short(self, version: Path) -> bool:
        return self._next.is_symlink() and self._next.readlink().name == version.name

    def _manifest_path(self, tree: Path) -> Path:
        if tree == self.dest:
            return self.root / "in-place.json"
        return tree.with_name(f"{tree.name}.json")

    def _dest_is_an_empty_folder(self) -> bool:
        """One that a link can take the place of, so no mount point."""
        if not self.dest.is_dir() or self.dest.is_symlink() or os.path.ismount(self.dest):
            return False
        return not any(self.dest.iterdir())
