"""One line on how a transfer is going."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import timedelta

from ...module_utils._common.findings import Json
from ...module_utils._common.text import count, size


def progress_line(dest: str, statuses: Iterable[Json], seconds: float) -> str:
    statuses = list(statuses)
    moved = sum(sum(status.get("moved", {}).values()) for status in statuses)
    expected = sum(status.get("expected", 0) for status in statuses)
    nodes = count(len(statuses), "node")
    if not moved:
        return f"{dest}: preparing on {nodes}"
    rate = moved / seconds
    left = (
        f"{timedelta(seconds=round((expected - moved) / rate))} left"
        if expected > moved
        else "verifying"
    )
    return (
        f"{dest}: {size(moved)} of {size(max(expected, moved))} on {nodes}, {size(rate)}/s, {left}"
    )
