"""The stacks of a run's hang, as the status playbook shows them."""

from __future__ import annotations

from ...module_utils._common.text import count
from ...module_utils._supervisor.hangs.record import StackGroup
from ...module_utils._supervisor.status import RunSummary

_SHOWN_AFTER_RELAUNCH = 12 * 3600  # seconds, for someone who was asleep


def hang_lines(run: RunSummary) -> list[str]:
    """Of a hang that lasts, or has lately ended an attempt. Empty if there is none."""
    if run["status"] == "done":
        return []
    age = 0.0
    for attempt in reversed(run["attempts"]):
        hang = attempt["hang"]
        if hang and not hang["cleared"] and hang["stacks"]:
            verb = "hung" if attempt["ended"] else "hangs"
            lines = [f"{run['name']}: attempt {attempt['number']} {verb} here, innermost call last"]
            for group in hang["stacks"]:
                lines += _lines_of(group)
            return lines
        age += attempt["seconds"]
        if age > _SHOWN_AFTER_RELAUNCH:
            break
    return []


def _lines_of(group: StackGroup) -> list[str]:
    first = f"rank {group['ranks'][0]} on {group['hosts'][0]}"
    if group["count"] > 1:
        first = f"{count(group['count'], 'rank')} like {first}, which"
    return [f"- {first} {group['doing']}", *(f"|   {line}" for line in group["stack"])]
