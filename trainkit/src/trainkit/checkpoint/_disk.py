"""The disk tier. `step-N/rank-R.pt` is a plain torch.save, and `rank-R.json`, written last, has its checksum."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import torch

from trainkit.checkpoint._records import Key, Record, file_name, is_checkpoint, obsolete
from trainkit.checkpoint._tree import unpacked

_SUFFIXES = ("json", "pt", "patch")


class Disk:
    def __init__(self, folder: Path, rank: int) -> None:
        self.folder, self._rank = folder, rank
        folder.mkdir(parents=True, exist_ok=True)

    def identity(self) -> str:
        """Names the folder's copies in memory, so that those of a deleted folder are never resumed from."""
        marker = self.folder / "trainkit.id"
        with suppress(FileExistsError):
            marker.touch(exist_ok=False)
        return f"{marker.stat().st_ino}-{marker.stat().st_mtime_ns}"

    def path(self, key: Key, suffix: str) -> Path:
        return self.folder / key.folder / file_name(self._rank, suffix)

    def write(self, record: Record, tree: Any) -> None:
        if run := os.environ.get("GPUFLEET_RUN"):  # a teardown tells by this whose checkpoints these are
            (self.folder / f"trainkit.run-{run}").touch()
        self.path(record.key, "json").unlink(missing_ok=True)
        digest = hashlib.sha256()
        _write_atomically(self.path(record.key, "pt"), lambda file: torch.save(tree, _Hashing(file, digest)))
        content = record._replace(checks={"sha256": digest.hexdigest()}).packed()
        _write_atomically(self.path(record.key, "json"), lambda file: file.write(content))
        _sync(self.folder)

    def write_patch(self, key: Key, patch: bytes) -> None:
        _write_atomically(self.path(key, "patch"), lambda file: file.write(patch))

    def records(self) -> list[Record]:
        paths = self.folder.glob(f"*/{file_name(self._rank, 'json')}")
        found = (Record.unpacked(path.read_bytes(), path) for path in paths if is_checkpoint(path.parent.name))
        return [record for record in found if record]

    def load(self, key: Key) -> Any:
        for record in self.records():
            if record.key == key:
                with open(self.path(key, "pt"), "rb") as file:
                    return verified(file, record)
        return None

    def prune(self, whole: Iterable[Key], keep: int) -> None:
        for name in obsolete(os.listdir(self.folder), whole, keep):
            self.remove(name)

    def remove(self, name: str) -> None:
        for suffix in _SUFFIXES:
            for ending in ("", ".partial"):
                (self.folder / name / file_name(self._rank, suffix + ending)).unlink(missing_ok=True)
        with suppress(OSError):  # other ranks' files are still in it
            (self.folder / name).rmdir()


def verified(file: IO[bytes], record: Record) -> Any:
    digest = hashlib.sha256()
    file.seek(0)
    while block := file.read(1 << 20):
        digest.update(block)
    if digest.hexdigest() != record.checks["sha256"]:
        raise ValueError("its checksum is wrong")
    file.seek(0)
    return unpacked(file)


class _Hashing:
    def __init__(self, file: IO[bytes], digest: Any) -> None:
        self._file, self._digest, self.flush = file, digest, file.flush

    def write(self, content: bytes) -> int:
        self._digest.update(content)
        return self._file.write(content)


def _write_atomically(path: Path, write: Callable[[IO[bytes]], object]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    try:
        with open(partial, "wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    _sync(path.parent)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
