"""Which files in /dev/shm are an attempt's. Their names say nothing of their owner, so its processes are watched."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ..._common import processes

_WATCHED_FOR = 30  # seconds; a file that no rank has used by then is someone else's

File = tuple[str, int]  # its name and inode


class SharedMemory:
    def __init__(self, attempt_id: str, folder: Path = Path("/dev/shm")) -> None:
        self._attempt_id, self._folder = attempt_id, folder
        self._first_seen = dict.fromkeys(self._files(), float("-inf"))
        self._ours: set[File] = set()

    def look(self) -> None:
        """Call this often: a killed rank leaves no trace of what it had mapped."""
        now = time.monotonic()
        self._first_seen = {file: self._first_seen.get(file, now) for file in self._files()}
        self._ours &= set(self._first_seen)
        if (
            new := {file for file, seen in self._first_seen.items() if now - seen < _WATCHED_FOR}
            - self._ours
        ):
            used = self._used_by(processes.members(self._attempt_id))
            self._ours |= {file for file in new if file[0] in used}

    def remove_ours(self) -> None:
        if left := self._ours & self._files():
            used = self._used_by(int(each.name) for each in Path("/proc").glob("[0-9]*"))
            for name, _inode in left:
                if name not in used:
                    (self._folder / name).unlink(missing_ok=True)

    def _files(self) -> set[File]:
        with suppress(OSError):
            return {
                (each.name, each.inode()) for each in os.scandir(self._folder) if each.is_file()
            }
        return set()

    def _used_by(self, pids: Iterable[int]) -> set[str]:
        prefix, lines = f"{self._folder}/", []
        for pid in pids:
            with suppress(OSError):  # gone meanwhile, or another user's
                lines += os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes()).splitlines()
                for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                    with suppress(OSError):
                        lines.append(os.readlink(descriptor))
        return {line.partition(prefix)[2] for line in lines if prefix in line}
