"""What /proc tells of a process and its threads, without touching its memory or its files."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import NamedTuple

_TICKS = os.sysconf("SC_CLK_TCK")  # a second
_PAGE = os.sysconf("SC_PAGE_SIZE")  # bytes
# The fields of `stat`, counted from the state.
_FAULTS = (7, 8, 9, 10)  # minor and major, its own and its reaped children's
_OWN_FAULTS = (7, 9)
_CPU = (11, 12)
_REAPED_CPU = (13, 14)
_RESIDENT = 21


class Task(NamedTuple):
    """A process, with the counts of all its threads, or one thread."""

    id: int
    folder: str
    name: str
    state: str
    cpu: float  # seconds
    reaped_cpu: float  # of the children that the process has waited for
    page_faults: int
    memory: int  # the process's resident bytes


def process(pid: int) -> Task | None:
    return _task(pid, f"/proc/{pid}", _FAULTS)


def threads_of(pid: int) -> list[Task]:
    """The main thread first. Empty if the process is gone."""
    threads = []
    for tid in _numbers_in(f"/proc/{pid}/task"):
        thread = _task(tid, f"/proc/{pid}/task/{tid}", _OWN_FAULTS)
        if thread:
            threads.append(thread)
    return sorted(threads, key=lambda thread: thread.id != pid)


def numbers(folder: str, name: str) -> dict[str, int]:
    """The last number on each line of a file such as `status`, by the line's name."""
    found = {}
    for line in text(f"{folder}/{name}").splitlines():
        words = line.split()
        if len(words) > 1 and words[-1].isdecimal():
            found[words[0].rstrip(":")] = int(words[-1])
    return found


def flushed() -> int:
    """The bytes that this host has written back from its page cache, to disks and to servers."""
    return numbers("/proc", "vmstat").get("nr_written", 0) * _PAGE


def open_files(pid: int) -> dict[str, str]:
    """What each descriptor's link points to, by the link."""
    files = {}
    for descriptor in _numbers_in(f"/proc/{pid}/fd"):
        link = f"/proc/{pid}/fd/{descriptor}"
        files[link] = target_of(link)
    return files


def target_of(link: str) -> str:
    try:
        return os.readlink(link)
    except OSError:
        return ""


def text(path: str) -> str:
    """Empty if the process is gone, or another user's."""
    with suppress(OSError), open(path, "rb") as file:
        return file.read().decode(errors="replace")
    return ""


def _numbers_in(folder: str) -> list[int]:
    try:
        return sorted(map(int, os.listdir(folder)))
    except OSError:
        return []


def _task(task_id: int, folder: str, fault_fields: tuple[int, ...]) -> Task | None:
    head, _bracket, tail = text(f"{folder}/stat").rpartition(")")
    fields = tail.split()
    if not fields:
        return None
    return Task(
        id=task_id,
        folder=folder,
        name=head.partition("(")[2],
        state=fields[0],
        cpu=sum(int(fields[index]) for index in _CPU) / _TICKS,
        reaped_cpu=sum(int(fields[index]) for index in _REAPED_CPU) / _TICKS,
        page_faults=sum(int(fields[index]) for index in fault_fields),
        memory=int(fields[_RESIDENT]) * _PAGE,
    )
