"""Wording shared by messages and tables."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


def some(names: Iterable[str], most: int = 8) -> str:
    """A list that stays short on a fleet of any size."""
    listed = list(names)
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(number: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if number < 1000:
            return f"{number:.0f} B" if unit == "B" else f"{number:.1f} {unit}"
        number /= 1000
    return f"{number:.1f} TB"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def last_line(text: str, most: int = 300) -> str:
    lines = text.strip().splitlines()
    return lines[-1].strip()[:most] if lines else ""


def is_one_line(command: Sequence[str]) -> bool:
    """What `-a "command='train.py --epochs 3'"` gives, as Ansible splits a list only at commas."""
    return len(command) == 1 and " -" in command[0]


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return [
        "  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in rows
    ]
