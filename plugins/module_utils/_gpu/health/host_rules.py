"""What can be wrong with the host's memory and disks. check.py says how to add a rule."""

from __future__ import annotations

from collections.abc import Iterator

from ..._common.findings import Finding
from .host import MIB, Host, Rule


def small_shm(host: Host) -> Iterator[Finding]:
    size_mib = host.evidence.shm_bytes / MIB
    least_mib = host.options["min_shm_mib"]
    if size_mib < least_mib:
        message = f"/dev/shm holds {size_mib:.0f} MiB; at least {least_mib} is expected."
        fix = "Enlarge it: `mount -o remount,size=50% /dev/shm`."
        yield Finding("shm_small", message, fix, "warning")


def full_disks(host: Host) -> Iterator[Finding]:
    for path, percent in host.evidence.disks_used.items():
        finding = too_full(path, percent, host.options["max_nvme_percent"])
        if finding:
            yield finding


def too_full(path: str, percent: float, most_percent: int) -> Finding | None:
    if percent <= most_percent:
        return None
    message = f"{path} is {percent:.0f}% full; at most {most_percent}% is expected."
    return Finding("nvme_full", message, "Remove old checkpoints and datasets.", "warning")


def unread_evidence(host: Host) -> Iterator[Finding]:
    """A rule that had nothing to judge has not passed, so the user is told."""
    unread = []
    if host.evidence.xids is None:
        unread.append("Xids")
    if host.evidence.acs_switches is None:
        unread.append("ACS")
    if host.evidence.nvlinks is None and host.gpus:
        unread.append("NVLinks")
    yield from map(not_checked, unread)


def not_checked(subject: str) -> Finding:
    message = f"{subject} could not be checked."
    return Finding("not_checked", message, "Run as root, with become.", "info")


RULES: list[Rule] = [
    small_shm,
    full_disks,
    unread_evidence,
]
