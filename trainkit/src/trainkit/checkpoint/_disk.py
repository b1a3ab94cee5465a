"""The disk tier.

`step-N/rank-R.pt` is a plain torch.save, and `rank-R.json`, written last, has its checksum.
A supervisor that moves a run relies on this layout, and on the name of the lease in _lease.py.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

import torch

from trainkit.checkpoint import _records
from trainkit.checkpoint._records import CheckpointError, Key, Part, Record, file_name, warn
from trainkit.checkpoint._run import Run
from trainkit.checkpoint._state import SavedState
from trainkit.checkpoint._tree import loaded

_SUFFIXES = ("json", "pt", "patch")
_MARK = "trainkit.run-"  # and the name of a run that has saved here, for a teardown to read
_SAVED = "trainkit.saved"  # tells a checkpoint that lost a part from a first one that was cut short


class Disk:
    def __init__(self, folder: Path, rank: int, run: Run) -> None:
        self.folder = folder
        self._rank = rank
        self._run = run
        folder.mkdir(parents=True, exist_ok=True)

    def identity(self) -> str:
        """Names the folder's copies in memory, so that none outlives a deleted folder."""
        marker = self.folder / "trainkit.id"
        with suppress(FileExistsError):
            marker.touch(exist_ok=False)
        return f"{marker.stat().st_ino}-{marker.stat().st_mtime_ns}"

    def legacy_writers(self) -> list[str]:
        """The runs that saved here with trainkit 0.1, whose marks are empty."""
        names = []
        for mark in self.folder.glob(f"{_MARK}*"):
            if mark.stat().st_size == 0:
                names.append(mark.name.removeprefix(_MARK))
        return names

    def path(self, key: Key, suffix: str, rank: int | None = None) -> Path:
        if rank is None:
            rank = self._rank
        return self.folder / key.folder / file_name(rank, suffix)

    def require_vacant(self, key: Key) -> None:
        record = self._record(key.folder, self._rank)
        if record and not self._run.wrote(record):
            raise CheckpointError("another run's checkpoint is there")

    def write(self, record: Record, saved: SavedState) -> None:
        self._mark()
        self.path(record.key, "json").unlink(missing_ok=True)
        digest = hashlib.sha256()

        def save(file: IO[bytes]) -> None:
            torch.save(saved, _Hashing(file, digest.update))

        _write_atomically(self.path(record.key, "pt"), save)
        content = record._replace(checks={"sha256": digest.hexdigest()}).packed()
        _write_atomically(self.path(record.key, "json"), lambda file: file.write(content))
        _sync(self.folder)

    def write_patch(self, key: Key, patch: bytes) -> None:
        _write_atomically(self.path(key, "patch"), lambda file: file.write(patch))

    def parts(self, *, of_all_ranks: bool) -> list[Part]:
        """A host may have been another rank before."""
        parts = []
        for name in self._folders():
            ranks = {self._rank}
            if of_all_ranks:
                ranks = _records.ranks_in(self.folder / name)
            for rank in sorted(ranks):
                path = self.folder / name / file_name(rank, "json")
                with suppress(FileNotFoundError, NotADirectoryError):
                    if record := Record.unpacked(path.read_bytes(), path):
                        parts.append(Part(rank, record))
        return parts

    def last_step_begun(self) -> int:
        """Even a checkpoint without a readable record shows how far a run had come."""
        last = 0
        for name in self._folders():
            if _records.ranks_in(self.folder / name):
                _branch, step = _records.branch_and_step(name)
                last = max(last, step)
        return last

    def note_whole(self) -> None:
        """All ranks have saved a step."""
        with suppress(OSError):  # a second checkpoint will tell as much
            (self.folder / _SAVED).touch(exist_ok=False)

    def was_whole(self) -> bool:
        return (self.folder / _SAVED).exists()

    def has(self, key: Key) -> bool:
        record = self._record(key.folder, self._rank)
        return record is not None and record.key == key

    def load(self, key: Key, rank: int) -> SavedState | None:
        """None if it is not here. Raises if it is damaged."""
        record = self._record(key.folder, rank)
        if record is None or record.key != key:
            return None
        with open(self.path(key, "pt", rank), "rb") as file:
            return verified(file, record)

    def prune(self, whole: list[Key], keep: int, *, strays_too: bool) -> None:
        """Strays are the files of ranks that now save on another disk.

        A rank that shares this disk removes its own files. On NFS, only that keeps them readable
        for its upload.
        """
        try:
            for name in _records.obsolete(self._folders(), whole, keep):
                ranks = {self._rank}
                if strays_too:
                    saving_here = _records.ranks_in(self.folder / whole[-1].folder)
                    ranks |= _records.ranks_in(self.folder / name) - saving_here
                for rank in ranks:
                    self.remove(name, rank)
        except (OSError, CheckpointError) as error:
            warn(f"Old checkpoints stay in {self.folder}: {error}")

    def remove(self, name: str, rank: int) -> None:
        """Another run's files stay."""
        if not self._run.may_remove(name, self._record(name, rank)):
            return
        for suffix in _SUFFIXES:
            for ending in ("", ".partial"):
                (self.folder / name / file_name(rank, suffix + ending)).unlink(missing_ok=True)
        with suppress(OSError):  # other ranks' files are still in it
            (self.folder / name).rmdir()

    def _folders(self) -> list[str]:
        return sorted(filter(_records.is_checkpoint, os.listdir(self.folder)))

    def _record(self, name: str, rank: int) -> Record | None:
        path = self.folder / name / file_name(rank, "json")
        try:
            return Record.parsed(path.read_bytes(), path)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def _mark(self) -> None:
        mark = self.folder / f"{_MARK}{self._run.name}"
        if not self._run.name or mark.exists():
            return
        try:
            with open(mark, "w") as file:
                json.dump({"format": _records.FORMAT}, file)
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            mark.unlink(missing_ok=True)  # an empty one would claim what trainkit 0.1 saved here
            raise


def verified(file: IO[bytes], record: Record) -> SavedState:
    digest = hashlib.sha256()
    file.seek(0)
    while block := file.read(1 << 20):
        digest.update(block)
    if digest.hexdigest() != record.checks["sha256"]:
        raise ValueError("its checksum is wrong")
    file.seek(0)
    saved: SavedState = loaded(file)
    return saved


class _Hashing:
    """As much of a file as torch.save needs. What is written also goes to `update_hash`."""

    def __init__(self, file: IO[bytes], update_hash: Callable[[bytes], None]) -> None:
        self._file = file
        self._update_hash = update_hash
        self.flush = file.flush

    def write(self, content: bytes) -> int:
        self._update_hash(content)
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
