"""Which of the driver's errors in the kernel log count. check.py says how to add a rule."""

from __future__ import annotations

from collections.abc import Iterator

from ..._common.findings import Finding, Severity
from .host import Host, Rule
from .kernel_log import Xid

_SECONDS_IN_AN_HOUR = 3600

# What each Xid of the hardware means, and how bad it is.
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


def recent_xids(host: Host) -> Iterator[Finding]:
    """An Xid that a device has logged many times gives one finding, for the latest."""
    max_age = host.options["xid_hours"] * _SECONDS_IN_AN_HOUR
    latest = {}
    for xid in host.evidence.xids or []:
        if xid.age <= max_age:
            latest[xid.device, xid.number] = xid

    for xid in latest.values():
        if xid.on_switch:
            yield _of_switch(xid)
        elif xid.number in _SERIOUS:
            yield _of_gpu(xid)


def _of_switch(xid: Xid) -> Finding:
    message = f"The NVSwitch at {xid.device} logged the fatal SXid {xid.number}, {_when(xid)}."
    fix = "Drain the host and reboot it; have the board checked if this comes back."
    return Finding("xid", message, fix)


def _of_gpu(xid: Xid) -> Finding:
    meaning, severity = _SERIOUS[xid.number]
    message = f"The GPU at {xid.device} logged Xid {xid.number} ({meaning}), {_when(xid)}."
    if severity == "error":
        fix = (
            "Drain the host and reboot it, which also clears this; "
            "have the GPU replaced if it comes back."
        )
    else:
        fix = "Reboot the host when it is next idle, and watch for more."
    return Finding("xid", message, fix, severity)


def _when(xid: Xid) -> str:
    return f"{max(xid.age, 0) / 60:.0f} min ago"


RULES: list[Rule] = [
    recent_xids,
]
