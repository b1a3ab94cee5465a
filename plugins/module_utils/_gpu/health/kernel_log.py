"""Xids, the driver's error reports in the kernel log."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..._common.findings import Finding, Severity

_RECORD = re.compile(r"\d+,\d+,(?P<microseconds>\d+),[^;]*;(?P<text>.*)")
_XID = re.compile(r"NVRM: Xid \((?:PCI:)?(?P<device>[^ )]+)[^)]*\): (?P<number>\d+)")
_FATAL_SXID = re.compile(r"SXid \((?:PCI:)?(?P<device>[^ )]+)\): (?P<number>\d+), Fatal")

_RESET = (
    "Drain the host and reboot it, which also clears this; have the GPU replaced if it comes back."
)
_WATCH = "Reboot the host when it is next idle, and watch for more."
# Others, such as 13, 31, 43 and 45, come from faulty or killed programs.
_SERIOUS: dict[int, tuple[str, Severity]] = {
    48: ("a double-bit memory error", "error"),
    62: ("a halted microcontroller", "error"),
    63: ("a memory row marked for remapping", "warning"),
    64: ("a failed row remapping", "error"),
    74: ("an NVLink error", "error"),
    79: ("it has fallen off the bus", "error"),
    92: ("a high rate of single-bit memory errors", "warning"),
    94: ("a contained memory error", "warning"),
    95: ("an uncontained memory error", "error"),
    119: ("its GSP timed out", "error"),
    120: ("a GSP error", "error"),
    140: ("an unrecovered memory error", "error"),
    143: ("it failed to initialise", "error"),
    149: ("an NVLink went down", "error"),
}


class Xid(NamedTuple):
    device: str
    number: int
    age: float  # seconds
    on_switch: bool = False


def kernel_records(path: Path) -> Iterator[str]:
    """The records in the kernel's buffer, which holds this boot only."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    with open(descriptor, errors="replace", buffering=1 << 16) as log:
        while True:
            try:
                yield from log
                return
            except BrokenPipeError:  # the kernel overwrote a record before we had read it
                continue
            except BlockingIOError:
                return


def xids(records: Iterable[str], uptime: float) -> list[Xid]:
    found = []
    for record in filter(None, (_RECORD.match(line) for line in records if "Xid" in line)):
        if xid := _XID.search(record["text"]) or _FATAL_SXID.search(record["text"]):
            age = uptime - int(record["microseconds"]) / 1e6
            found.append(Xid(xid["device"], int(xid["number"]), age, xid.re is _FATAL_SXID))
    return found


def xid_findings(found: list[Xid], hours: float) -> Iterator[Finding]:
    latest = {(xid.device, xid.number): xid for xid in found if xid.age <= hours * 3600}
    for xid in latest.values():
        when = f"{max(xid.age, 0) / 60:.0f} min ago"
        if xid.on_switch:
            message = f"The NVSwitch at {xid.device} logged the fatal SXid {xid.number}, {when}."
            yield Finding(
                "xid",
                message,
                "Drain the host and reboot it; have the board checked if this comes back.",
            )
        elif xid.number in _SERIOUS:
            meaning, severity = _SERIOUS[xid.number]
            message = f"The GPU at {xid.device} logged Xid {xid.number} ({meaning}), {when}."
            yield Finding("xid", message, _RESET if severity == "error" else _WATCH, severity)
