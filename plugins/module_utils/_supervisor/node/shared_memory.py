"""Which files in /dev/shm are an attempt's.

Their names say nothing of their owner, so its processes are watched.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..._common import processes
from ..._common.blocking import read_each

_WATCHED_FOR = 30  # seconds; a file that no rank has used by then is someone else's


class File(NamedTuple):
    name: str
    inode: int


class SharedMemory:
    """Make it before the attempt starts: the files that are there by then are not its own."""

    def __init__(self, attempt_id: str, folder: Path = Path("/dev/shm")) -> None:
        self._attempt_id = attempt_id
        self._folder = folder
        self._first_seen = dict.fromkeys(self._files(), float("-inf"))
        self._ours: set[File] = set()

    def look(self) -> None:
        """Call this often: a killed rank leaves no trace of what it had mapped."""
        now = time.monotonic()
        present = self._files()
        self._first_seen = {file: self._first_seen.get(file, now) for file in present}
        self._ours &= present
        new = []
        for file in present - self._ours:
            if now - self._first_seen[file] < _WATCHED_FOR:
                new.append(file)
        if not new:
            return
        used = self._names_used_by(processes.members(self._attempt_id))
        for file in new:
            if file.name in used:
                self._ours.add(file)

    def remove_ours(self) -> None:
        """But for those that some other process still uses."""
        left = self._ours & self._files()
        if not left:
            return
        all_pids = [int(process.name) for process in Path("/proc").glob("[0-9]*")]
        used = self._names_used_by(all_pids)
        for file in left:
            if file.name not in used:
                (self._folder / file.name).unlink(missing_ok=True)

    def _files(self) -> set[File]:
        files = set()
        try:
            for entry in os.scandir(self._folder):
                if entry.is_file():
                    files.add(File(entry.name, entry.inode()))
        except OSError:
            return set()
        return files

    def _names_used_by(self, pids: Iterable[int]) -> set[str]:
        prefix = f"{self._folder}/"
        names = set()
        for lines in read_each(_mapped_and_open, pids).values():
            for line in lines:
                if prefix in line:
                    names.add(line.partition(prefix)[2])
        return names


def _mapped_and_open(pid: int) -> list[str]:
    """Lines that each end with the path of a file that the process has."""
    lines = []
    with suppress(OSError):  # gone meanwhile, or another user's
        lines += os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes()).splitlines()
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                lines.append(os.readlink(descriptor))
    return lines
