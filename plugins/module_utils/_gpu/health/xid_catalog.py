"""What an Xid means, after NVIDIA's Xid catalog.

An error is an Xid for which the catalog's immediate action is a reset or more. A warning is one
that tells of ageing hardware and needs no action yet. Others, such as 13, 31, 43 and 45, come from
faulty or killed programs.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from ..._common.findings import Severity
from .kernel_log import Xid

CONTEXT_SWITCH_TIMEOUT = 109  # the one error that may concern only the process that it names
RECOVERY_ACTION_CHANGED = 154


class Meaning(NamedTuple):
    text: str
    severity: Severity


_BY_NUMBER = {
    46: Meaning("it stopped processing", "error"),
    48: Meaning("a double-bit memory error", "error"),
    54: Meaning("its auxiliary power is not connected", "error"),
    62: Meaning("a halted microcontroller", "error"),
    63: Meaning("a memory row marked for remapping", "warning"),
    64: Meaning("a failed row remapping", "error"),
    74: Meaning("an NVLink error", "error"),
    79: Meaning("it has fallen off the bus", "error"),
    92: Meaning("a high rate of single-bit memory errors", "warning"),
    94: Meaning("a contained memory error", "warning"),
    95: Meaning("an uncontained memory error", "error"),
    109: Meaning("a context switch timed out", "error"),
    110: Meaning("a security fault", "error"),
    119: Meaning("its GSP timed out", "error"),
    120: Meaning("a GSP error", "error"),
    136: Meaning("a link failed to train", "error"),
    140: Meaning("an unrecovered memory error", "error"),
    143: Meaning("it failed to initialise", "error"),
    151: Meaning("a key rotation failed", "error"),
    155: Meaning("software took an NVLink down", "error"),
    156: Meaning("a part of it is to be retired", "error"),
    157: Meaning("a part of it could not be retired", "warning"),
    158: Meaning("a fatal timeout", "error"),
    160: Meaning("a memory channel is to be retired", "warning"),
    161: Meaning("a memory channel could not be retired", "warning"),
}

_NVLINK5 = range(144, 151)
_NVLINK5_MOSTLY_FATAL = (149, 150)
# As in `NETIR_LINK_EVT Fatal XC0 i0 Link 08 (0x004505c6 0x00000000 …)`.
_NVLINK5_REPORT = re.compile(r"(?P<unit>\S+)\s+(?P<kind>Fatal|Non-?fatal)\b", re.IGNORECASE)
_NVLINK5_LINK = re.compile(r"Link\s+(?P<link>\d+)")
_NVLINK5_INTERRUPT = re.compile(r"\((?P<bits>0x[0-9a-fA-F]+)")
# A link that goes down gives its reason in bits 20 to 25. For these two the catalog asks no reset.
_REASON_SHIFT = 20
_REASON_MASK = 0b111111
_REASONS_WITHOUT_RESET = (0b100110, 0b101000)

_NEW_ACTION = re.compile(r"\bto 0x[0-9a-fA-F]+ \((?P<action>[^)]+)\)")


def meaning_of(xid: Xid) -> Meaning | None:
    """None if a GPU's Xid says nothing against the hardware."""
    if xid.number in _NVLINK5:
        return _of_nvlink5(xid)
    if xid.number == RECOVERY_ACTION_CHANGED:
        return _of_recovery_action(xid)
    return _BY_NUMBER.get(xid.number)


def severity_of_action(action: str) -> Severity:
    """Every recovery action takes the GPU out of service, but the one for its NVLink domain."""
    return "warning" if "IMEX" in action.upper() else "error"


def _of_nvlink5(xid: Xid) -> Meaning:
    """One number covers corrected errors and dead links. The line says which it is."""
    report = _NVLINK5_REPORT.search(xid.detail)
    if not report:
        severity: Severity = "error" if xid.number in _NVLINK5_MOSTLY_FATAL else "warning"
        return Meaning("an NVLink error", severity)

    place = f"in {report['unit']}"
    link = _NVLINK5_LINK.search(xid.detail)
    if link:
        place += f" of link {int(link['link'])}"
    if report["kind"].lower() != "fatal":
        # If it does need a reset, the driver says so with an Xid 154.
        return Meaning(f"a non-fatal NVLink error {place}", "info")
    if report["unit"].startswith("NETIR_LINK") and _reason(xid) in _REASONS_WITHOUT_RESET:
        return Meaning(f"an NVLink event {place} that needs no reset", "warning")
    return Meaning(f"a fatal NVLink error {place}", "error")


def _reason(xid: Xid) -> int | None:
    interrupt = _NVLINK5_INTERRUPT.search(xid.detail)
    if not interrupt:
        return None
    return (int(interrupt["bits"], 16) >> _REASON_SHIFT) & _REASON_MASK


def _of_recovery_action(xid: Xid) -> Meaning | None:
    change = _NEW_ACTION.search(xid.detail)
    if not change:
        return Meaning("its recovery action changed", "warning")
    action = change["action"]
    if action == "None":
        return None
    return Meaning(f"recovery action: {action}", severity_of_action(action))
