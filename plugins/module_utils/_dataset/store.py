"""A dataset's folder on one node.

    DEST -> .NAME.gpufleet/versions/VERSION
    .NAME.gpufleet/versions/VERSION/      the files
    .NAME.gpufleet/versions/VERSION.json  their manifest
    .NAME.gpufleet/incoming/              a transfer under way

DEST changes by one rename, after its version is verified and on disk, so it is whole or absent.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._common import state
from .._common.findings import FleetError
from .manifest import Entry, Manifest

FORMAT = 1


class Store:
    def __init__(self, dest: str) -> None:
        self.dest = Path(os.path.normpath(dest))
        if not self.dest.is_absolute() or not self.dest.name:
            raise FleetError("bad_option", f"dest is {dest!r}.", "Give the absolute path of a folder below /.")
        self.root = self.dest.with_name(f".{self.dest.name}.gpufleet")
        self.versions = self.root / "versions"
        self.incoming = self.root / "incoming"

    def current(self) -> Path | None:
        """The version that `dest` links to."""
        target = self.dest.parent / os.readlink(self.dest) if self.dest.is_symlink() else None
        return target if target and target.parent == self.versions else None

    def manifest(self, version: Path) -> Manifest | None:
        stored = state.load(_manifest_path(version), FORMAT)
        if stored is None:
            return None
        return Manifest(stored["digest"], stored["source"], {k: Entry(*v[:3]) for k, v in stored["files"].items()})

    def refuse_foreign_dest(self) -> None:
        if self.current() or not os.path.lexists(self.dest) or self._dest_is_an_empty_folder():
            return
        raise FleetError(
            "dest_not_ours",
            f"{self.dest} exists and was not staged by gpufleet.ops, so it was left alone.",
            "Move it away, or choose another dest; for a mount point, choose a folder inside it.",
        )

    @contextmanager
    def writing(self) -> Iterator[None]:
        umask = os.umask(0o022)  # pods read the data as any user
        try:
            self.versions.mkdir(parents=True, exist_ok=True)
            with state.locked(self.root / "lock"):
                yield
        finally:
            os.umask(umask)

    def fresh_incoming(self) -> Path:
        self.discard_incoming()
        self.incoming.mkdir()
        return self.incoming

    def discard_incoming(self) -> None:
        if self.incoming.exists():
            shutil.rmtree(self.incoming)

    def record(self, version: Path, manifest: Manifest) -> None:
        stored = {"digest": manifest.digest, "source": manifest.source, "files": manifest.entries}
        state.save(_manifest_path(version), FORMAT, stored, mode=0o644)

    def commit(self, tree: Path, manifest: Manifest) -> Path:
        """Make a verified tree the current version. Earlier versions stay, for the jobs that are reading them."""
        name = manifest.digest.partition(":")[2][:16]
        version = self.versions / name
        repairs = 0
        while version.exists():
            repairs += 1
            version = self.versions / f"{name}-{repairs}"
        os.sync()
        self.record(version, manifest)
        tree.rename(version)
        state.sync_folder(self.versions)
        link = self.root / "next"
        link.unlink(missing_ok=True)
        link.symlink_to(version.relative_to(self.dest.parent))
        if self._dest_is_an_empty_folder():
            self.dest.rmdir()
        self.refuse_foreign_dest()
        link.replace(self.dest)
        state.sync_folder(self.dest.parent)
        return version

    def _dest_is_an_empty_folder(self) -> bool:
        plain = self.dest.is_dir() and not self.dest.is_symlink() and not os.path.ismount(self.dest)
        return plain and not any(self.dest.iterdir())


def _manifest_path(version: Path) -> Path:
    return version.with_name(f"{version.name}.json")
