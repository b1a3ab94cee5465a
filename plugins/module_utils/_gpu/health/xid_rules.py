"""Which of the driver's errors in the kernel log count. check.py says how to add a rule."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ..._common.findings import Finding, Severity, worst_first
from .host import Host, Rule
from .kernel_log import Xid
from .xid_catalog import RECOVERY_ACTION_CHANGED, meaning_of

_SECONDS_IN_AN_HOUR = 3600

_FIXES: dict[Severity, str] = {
    "error": (
        "Drain the host and reboot it, which also clears this; "
        "have the GPU replaced if it comes back."
    ),
    "warning": "Reboot the host when it is next idle, and watch for more.",
    "info": "None; have the link checked if it keeps coming.",
}


def recent_xids(host: Host) -> Iterator[Finding]:
    """An Xid that a device has logged many times gives one finding, for the latest of the worst."""
    max_age = host.options["xid_hours"] * _SECONDS_IN_AN_HOUR
    by_kind = defaultdict(list)
    for xid in host.evidence.xids or []:
        if xid.age <= max_age:
            by_kind[xid.device, xid.number].append(xid)

    for alike in by_kind.values():
        latest_first = alike[::-1]
        if alike[0].number == RECOVERY_ACTION_CHANGED:  # each takes the place of the one before
            latest_first = latest_first[:1]
        findings = [finding_of(xid, _when(xid)) for xid in latest_first]
        yield from worst_first(filter(None, findings))[:1]


def finding_of(xid: Xid, when: str) -> Finding | None:
    """None if it says nothing against the hardware. `when` is as `5 min ago`."""
    if xid.on_switch:
        message = f"The NVSwitch at {xid.device} logged the fatal SXid {xid.number}, {when}."
        fix = "Drain the host and reboot it; have the board checked if this comes back."
        return Finding("xid", message, fix)
    meaning = meaning_of(xid)
    if meaning is None:
        return None
    message = f"The GPU at {xid.device} logged Xid {xid.number} ({meaning.text}), {when}."
    return Finding("xid", message, _FIXES[meaning.severity], meaning.severity)


def _when(xid: Xid) -> str:
    return f"{max(xid.age, 0) / 60:.0f} min ago"


RULES: list[Rule] = [
    recent_xids,
]
