"""Reads the log of one host's burn."""

from __future__ import annotations

import json
from dataclasses import dataclass, field

from ...module_utils._burn.events import MARK, Event, Finished, GpuBurn
from ...module_utils._common.shapes import checked
from ...module_utils._common.text import last_line

_EVENT_TYPES: dict[str, type[Event]] = {"gpu": GpuBurn, "finished": Finished}


@dataclass(frozen=True)
class Burn:
    """One try on one host."""

    gpus: list[GpuBurn] = field(default_factory=list)
    broke_off: str | None = None  # why the result is not whole; None if it is


def read_burn(log: str, exit_code: int | None) -> Burn:
    """`exit_code` is None if the burn ran out of time."""
    gpus = []
    other_lines = []
    reported = None
    for line in log.splitlines():
        event = _event_in(line)
        if event is None:
            other_lines.append(line)
        elif event["event"] == "gpu":
            gpus.append(event)
        else:
            reported = event["gpus"]
    if gpus and len(gpus) == reported:
        return Burn(gpus)
    if exit_code is None:
        return Burn(gpus, "it ran out of time")
    said = last_line("\n".join(other_lines)) or "no message"
    return Burn(gpus, f"it exited with {exit_code}: {said}")


def _event_in(line: str) -> Event | None:
    """None for any other line, and for an event that is torn or damaged."""
    if not line.startswith(MARK):
        return None
    try:
        event = json.loads(line.removeprefix(MARK))
        return checked(event, _EVENT_TYPES[event["event"]])
    except (ValueError, KeyError, TypeError):
        return None
