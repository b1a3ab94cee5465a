"""Wording shared by messages and tables."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence

ISO_8601 = "%Y-%m-%dT%H:%M:%SZ"


def some(names: Iterable[str], most: int = 8) -> str:
    """A list that stays short on a fleet of any size."""
    listed = list(names)
    shown = ", ".join(listed[:most])
    if len(listed) <= most:
        return shown
    return f"{shown} and {len(listed) - most} more"


def count(number: int, noun: str) -> str:
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}s"


def size(number: float) -> str:
    """So many bytes, in decimal units."""
    if number < 1000:
        return f"{number:.0f} B"
    for unit in ("kB", "MB", "GB"):
        number /= 1000
        if number < 1000:
            return f"{number:.1f} {unit}"
    return f"{number / 1000:.1f} TB"


def duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f} s"
    if seconds < 2 * 60:
        return f"{seconds:.0f} s"
    if seconds < 2 * 3600:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def last_line(text: str, most: int = 300) -> str:
    lines = text.strip().splitlines()
    if not lines:
        return ""
    return lines[-1].strip()[:most]


def is_one_line(command: Sequence[str]) -> bool:
    """True for `-a "command='train.py --epochs 3'"`, as Ansible splits a list only at commas."""
    return len(command) == 1 and " -" in command[0]


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """The rows as lines, with their columns lined up."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = []
    for row in rows:
        cells = map(str.ljust, row, widths)
        lines.append("  ".join(cells).rstrip())
    return lines


def utc(seconds: float) -> str:
    """A moment in ISO 8601. Such times sort as text."""
    return time.strftime(ISO_8601, time.gmtime(seconds))
