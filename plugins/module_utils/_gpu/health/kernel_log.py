"""Reads Xids, the driver's error reports, from the kernel log."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import BinaryIO, NamedTuple

_RECORD = re.compile(r"\d+,(?P<number>\d+),(?P<microseconds>\d+),[^;]*;(?P<text>.*)")
_XID = re.compile(r"NVRM: Xid \((?:PCI:)?(?P<device>[^ )]+)[^)]*\): (?P<number>\d+)")
_FATAL_SXID = re.compile(r"SXid \((?:PCI:)?(?P<device>[^ )]+)\): (?P<number>\d+), Fatal")
_BUFFER_BYTES = 1 << 16  # /dev/kmsg refuses a read that is shorter than its next record


class Xid(NamedTuple):
    device: str  # its PCI address
    number: int
    age: float  # seconds
    on_switch: bool = False  # it is an NVSwitch's fatal SXid
    detail: str = ""  # the rest of its line


class KernelLog:
    """Follows the kernel's buffer, which holds this boot only."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: BinaryIO | None = None

    def __del__(self) -> None:
        self.close()

    def new_records(self) -> list[str]:
        """All of them at first, and again if the device was made anew. It never waits for one."""
        if self._file and not os.path.samestat(os.fstat(self._file.fileno()), self._path.stat()):
            self.close()
        if self._file is None:
            descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
            self._file = os.fdopen(descriptor, "rb", buffering=0)

        chunks: list[bytes] = []
        while True:
            try:
                chunk = self._file.read(_BUFFER_BYTES)
            except BrokenPipeError:  # the kernel overwrote a record before we had read it
                continue
            if not chunk:
                return b"".join(chunks).decode(errors="replace").splitlines()
            chunks.append(chunk)

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None


def kernel_records(path: Path) -> list[str]:
    with closing(KernelLog(path)) as log:
        return log.new_records()


def number_of(record: str) -> int:
    """The kernel counts its records from 0. A line that only continues one gets -1."""
    fields = _RECORD.match(record)
    if not fields:
        return -1
    return int(fields["number"])


def xids(records: Iterable[str], uptime: float) -> list[Xid]:
    """Every Xid in the records, serious or not, the oldest first. `uptime` is in seconds."""
    found = []
    for line in records:
        if "Xid" not in line:
            continue
        record = _RECORD.match(line)
        if not record:
            continue
        xid = _XID.search(record["text"]) or _FATAL_SXID.search(record["text"])
        if xid:
            age = uptime - int(record["microseconds"]) / 1e6
            on_switch = xid.re is _FATAL_SXID
            detail = record["text"][xid.end() :].lstrip(", ")
            found.append(Xid(xid["device"], int(xid["number"]), age, on_switch, detail))
    return found
