"""Tells logs and status files from the files of a save, by their names and by how they change."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from ..protocol import Role
from .listing import ZIP_MAGIC, Listing, Stat

_LOG_NAME = re.compile(
    r"\.(log|out|err|wandb)$|tfevents|(^|/)wandb/"
    r"|(^|/)(logs?|metrics|stdout|stderr)[^/]*\.(txt|csv|tsv|jsonl)$",
    re.IGNORECASE,
)
# Some scripts save into wandb's folder.
_CHECKPOINT_NAME = re.compile(
    r"\.(pt|pth|ckpt|safetensors|bin|distcp|h5|keras|npz|pkl|tar)$", re.IGNORECASE
)
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x07\x0e-\x1a]")
_SAMPLE_BYTES = 256
_CHECKPOINT_MAGIC = (ZIP_MAGIC, b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")  # and pickle
_APPENDS_OF_TEXT = 2
_REPEATS = 5  # changes, over _STEADY_SECONDS, that make a habit
_STEADY_SECONDS = 3
_LARGEST_APPEND = 1 << 20  # bytes
_ALWAYS_SMALL = 256 << 10  # bytes
_NEVER_SMALL = 64 << 20


@dataclass
class _History:
    """How a file has changed from one look to the next."""

    stat: Stat
    tail: bytes  # its last bytes, which an append leaves as they are
    appends: int = 0  # in a row
    appending_since: float = 0
    rewrites: int = 0  # since the last confirmed save
    rewriting_since: float = 0


class Roles:
    def __init__(self, folder: Path, learned: dict[str, Role]) -> None:
        self.learned = learned
        self._folder = folder
        self._histories: dict[str, _History] = {}
        self._largest_status = _ALWAYS_SMALL

    def of(self, path: str, stat: Stat) -> Role:
        if stat.kind == "folder":
            return "save"
        if _LOG_NAME.search(path) and not _CHECKPOINT_NAME.search(path):
            return "log"
        return self.learned.get(path, "save")

    def note_largest_file(self, size: int) -> None:
        """A status file is small beside the run's checkpoints."""
        self._largest_status = min(max(size // 4, self._largest_status), _NEVER_SMALL)

    def watch(self, files: Listing, now: float, last_step_at: float | None) -> None:
        """Learns from the files that are newer than the last confirmed save."""
        changed = {}
        for path, stat in files.items():
            history = self._histories.get(path)
            if stat.kind == "file" and (history is None or history.stat != stat):
                changed[path] = stat
        # What changes together with a large file is a piece of the same save.
        is_saving = False
        for path, stat in changed.items():
            if stat.size > self._largest_status and self.of(path, stat) == "save":
                is_saving = True
        for path, stat in changed.items():
            self._note_change(path, stat, now, last_step_at, is_saving=is_saving)
        for path in self._histories.keys() - files.keys():
            del self._histories[path]

    def note_confirmed_save(self) -> None:
        """A file that lets a save settle need not be a status file, however often it changes."""
        for history in self._histories.values():
            history.rewrites = 0

    def _note_change(
        self, path: str, stat: Stat, now: float, last_step_at: float | None, *, is_saving: bool
    ) -> None:
        tail = self._tail(path, stat.size)
        history = self._histories.get(path)
        if history is None:
            self._histories[path] = _History(stat, tail)
            return
        # What is written with no step in between is one slow save.
        is_training = last_step_at is None or last_step_at > history.stat.changed_at
        if self._was_appended(path, history, stat):
            if is_training:
                self._note_append(path, history, stat, tail, now)
        else:
            history.appends = 0
            is_small = stat.size <= self._largest_status
            if self.learned.get(path) == "log" or not is_small:
                self.learned.pop(path, None)
            if is_training and not is_saving and is_small:
                self._note_rewrite(path, history, now)
        history.stat = stat
        history.tail = tail

    def _was_appended(self, path: str, history: _History, stat: Stat) -> bool:
        before = history.stat
        if stat.inode != before.inode or stat.size <= before.size:
            return False
        return self._tail(path, before.size) == history.tail

    def _note_append(
        self, path: str, history: _History, stat: Stat, tail: bytes, now: float
    ) -> None:
        if stat.size - history.stat.size > _LARGEST_APPEND:
            history.appends = 0
            return
        if not history.appends:
            history.appending_since = now
        history.appends += 1
        is_steady = history.appends >= _REPEATS and now - history.appending_since > _STEADY_SECONDS
        if self._read(path, 0, _SAMPLE_BYTES).startswith(_CHECKPOINT_MAGIC):
            return
        if is_steady or (_is_text(tail) and history.appends >= _APPENDS_OF_TEXT):
            self.learned[path] = "log"

    def _note_rewrite(self, path: str, history: _History, now: float) -> None:
        if not history.rewrites:
            history.rewriting_since = now
        history.rewrites += 1
        if history.rewrites >= _REPEATS and now - history.rewriting_since > _STEADY_SECONDS:
            self.learned[path] = "status"

    def _tail(self, path: str, end: int) -> bytes:
        return self._read(path, max(end - _SAMPLE_BYTES, 0), min(end, _SAMPLE_BYTES))

    def _read(self, path: str, offset: int, length: int) -> bytes:
        try:
            with open(self._folder / path, "rb") as file:
                return os.pread(file.fileno(), length, offset)
        except OSError:
            return b""


def _is_text(sample: bytes) -> bool:
    return b"\n" in sample and not _CONTROL_CHARACTER.search(sample)
