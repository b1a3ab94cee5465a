"""One line on how a transfer is going."""

from __future__ import annotations

from collections.abc import Collection
from datetime import timedelta

from ...module_utils._common.text import count, size
from ...module_utils._dataset.protocol import Status


def progress_line(dest: str, statuses: Collection[Status | None], seconds: float) -> str:
    """`statuses` has one for each worker, and `seconds` is how long they have been at it."""
    moved = 0
    expected = 0
    for status in statuses:
        if status:
            moved += status["moved"]["origin"] + status["moved"]["peers"]
            expected += status["expected"]
    nodes = count(len(statuses), "node")
    if not moved:
        return f"{dest}: preparing on {nodes}"

    rate = moved / seconds
    if expected > moved:
        time_left = timedelta(seconds=round((expected - moved) / rate))
        outlook = f"{time_left} left"
    else:
        outlook = "verifying"
    total = max(expected, moved)
    return f"{dest}: {size(moved)} of {size(total)} on {nodes}, {size(rate)}/s, {outlook}"
