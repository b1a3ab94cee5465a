"""What the page shows of a run: where its time went, its attempts, and its training loss."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, TypedDict

from ...module_utils._supervisor.timeline import AttemptStatus
from .results import RunRow

_SHORTEST_SPAN = 0.05  # seconds; less is only rounding


class Span(TypedDict):
    """A stretch of a run's time: training that was kept or redone, or no training."""

    kind: Literal["kept", "redone", "down"]
    seconds: float
    attempt: int  # its number


@dataclass(frozen=True)
class AttemptRow:
    attempt: AttemptStatus
    left: list[str]  # the hosts of the attempt before that this one lacks
    joined: list[str]
    steps_lost: int | None  # that the next attempt did again; None if that is not known


@dataclass(frozen=True)
class LossPoint:
    attempt: int
    step: int
    loss: float
    x: float  # percent of the chart's width
    y: float  # percent of its height, from the top


def timeline(run: RunRow) -> list[Span]:
    """All of the run's time, in order."""
    spans = []
    for attempt in run["attempts"]:
        if run["goodput"] is None:  # without steps, nothing tells training from waiting
            spans.append(Span(kind="kept", seconds=attempt["seconds"], attempt=attempt["number"]))
        else:
            spans += _spans_of(attempt)
    return [span for span in spans if span["seconds"] > _SHORTEST_SPAN]


def attempt_rows(run: RunRow) -> list[AttemptRow]:
    attempts = run["attempts"]
    rows = []
    for position, attempt in enumerate(attempts):
        hosts = attempt["hosts"]
        hosts_before = attempts[max(position - 1, 0)]["hosts"]
        left = [host for host in hosts_before if host not in hosts]
        joined = [host for host in hosts if host not in hosts_before]
        rows.append(
            AttemptRow(attempt, left, joined, _steps_lost(attempt, attempts[position + 1 :]))
        )
    return rows


def loss_chart(run: RunRow) -> list[LossPoint]:
    """The journal has the last loss of each attempt. Empty unless that makes two points."""
    known = []
    for attempt in run["attempts"]:
        loss = attempt.get("loss")
        if loss is not None and math.isfinite(loss) and attempt["last_step"] is not None:
            known.append((attempt["number"], attempt["last_step"], loss))
    if len(known) < 2:
        return []

    steps = [step for _number, step, _loss in known]
    losses = [loss for _number, _step, loss in known]
    points = []
    for number, step, loss in known:
        x = _percent(step, min(steps), max(steps))
        y = 100 - _percent(loss, min(losses), max(losses))
        points.append(LossPoint(number, step, loss, x, y))
    return points


def _spans_of(attempt: AttemptStatus) -> list[Span]:
    starting = 0.0
    training = 0.0
    if attempt["first_progress"] and attempt["last_progress"]:
        starting = attempt["first_progress"] - attempt["started"]
        training = attempt["last_progress"] - attempt["first_progress"]
    kept = attempt["useful_seconds"]
    number = attempt["number"]
    return [
        Span(kind="down", seconds=starting, attempt=number),
        Span(kind="kept", seconds=kept, attempt=number),
        Span(kind="redone", seconds=training - kept, attempt=number),
        Span(kind="down", seconds=attempt["seconds"] - starting - training, attempt=number),
    ]


def _steps_lost(attempt: AttemptStatus, later: list[AttemptStatus]) -> int | None:
    if attempt["last_step"] is None or attempt.get("steps_wrapped"):
        return None
    for following in later:
        if following["launch"] != attempt["launch"]:
            break
        # The first step that a log shows may be well after the one that the run began at.
        if following.get("resumed_from") is not None:
            return max(attempt["last_step"] - (following["resumed_from"] or 0), 0)
        if following["first_step"] is not None:
            return max(attempt["last_step"] - following["first_step"], 0)
    return None


def _percent(value: float, lowest: float, highest: float) -> float:
    if highest == lowest:
        return 50
    return round(100 * (value - lowest) / (highest - lowest), 1)
