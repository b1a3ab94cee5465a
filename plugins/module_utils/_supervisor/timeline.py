"""How a run spent its time."""

from __future__ import annotations

from dataclasses import asdict
from typing import TypedDict, cast

from .._common.findings import FindingDict
from .hangs.record import Hang
from .journal import Attempt


class _AddedLater(TypedDict, total=False):
    """The reports of earlier releases lack these."""

    trainkit_saved_at: float | None
    trainkit_saved_step: int | None


class AttemptStatus(_AddedLater):
    """An attempt as users see it. Attempt, in journal.py, explains all but the last three."""

    number: int
    hosts: list[str]
    started: float
    ended: float | None
    cause: str | None
    host: str | None
    evidence: str | None
    logs: dict[str, str]
    launch: int
    first_step: int | None
    last_step: int | None
    steps_wrapped: bool
    first_progress: float | None
    last_progress: float | None
    code_digest: str | None
    observed: bool
    resumed_from: int | None
    log_shows_steps: bool | None
    loss: float | None
    steps_per_second: float | None
    snapshot: int | None
    saved_step: int | None
    uses_trainkit: bool
    lost_progress: bool
    longest_pause: int
    hang: Hang | None
    findings: list[FindingDict]
    seconds: float  # until the next attempt began, or else until it ended
    downtime: float | None  # seconds from its last progress to the next; None if none followed
    useful_seconds: float  # that it spent on steps which were kept


class Timeline(TypedDict):
    attempts: list[AttemptStatus]  # the oldest first
    elapsed: float  # seconds
    downtime: float  # seconds
    goodput: float | None  # the useful share of `elapsed`; None if no progress was ever seen


def accounted(attempts: list[Attempt], now: float) -> Timeline:
    """The time between an end and a restart by request is nobody's fault, and does not count."""
    shows_progress = any(attempt.first_progress for attempt in attempts)
    rows = []
    elapsed = 0.0
    for position, attempt in enumerate(attempts):
        relaunches = [each for each in attempts[position + 1 :] if each.launch == attempt.launch]
        row = cast(AttemptStatus, asdict(attempt))
        if relaunches:
            until = relaunches[0].started
            row["downtime"] = _downtime(attempt, relaunches[0], now, shows_progress)
        else:
            until = attempt.ended or now
            row["downtime"] = None
        seconds = until - attempt.started
        row["seconds"] = round(seconds, 1)
        row["useful_seconds"] = _useful_seconds(attempt, _first_step_of(relaunches))
        rows.append(row)
        elapsed += seconds

    goodput = None
    if shows_progress and elapsed > 0:
        useful = sum(row["useful_seconds"] for row in rows)
        goodput = round(min(useful / elapsed, 1), 4)
    downtime = sum(row["downtime"] or 0 for row in rows)
    return Timeline(
        attempts=rows, elapsed=round(elapsed, 1), downtime=round(downtime, 1), goodput=goodput
    )


def _first_step_of(attempts: list[Attempt]) -> int | None:
    for attempt in attempts:
        if attempt.first_step is not None:
            return attempt.first_step
    return None


def _downtime(attempt: Attempt, following: Attempt, now: float, shows_progress: bool) -> float:
    """From the last progress to the next. For a run that shows none, from an end to a start."""
    if following.first_progress:
        until = following.first_progress
    elif shows_progress:
        # An attempt that never got going lies wholly within the downtime of the one before it.
        until = following.ended or now
    else:
        until = following.started
    since = attempt.last_progress or attempt.ended or until
    return round(max(until - since, 0), 1)


def _useful_seconds(attempt: Attempt, resumed_at: int | None) -> float:
    """Its time in training, less the share of the steps that were done again."""
    if attempt.first_progress is None or attempt.last_progress is None:
        return 0
    first_step = attempt.first_step or 0
    steps_taken = (attempt.last_step or 0) - first_step
    share_kept = 1.0
    if resumed_at is not None and steps_taken > 0 and not attempt.steps_wrapped:
        steps_kept = resumed_at - first_step
        share_kept = min(max(steps_kept / steps_taken, 0), 1)
    return round((attempt.last_progress - attempt.first_progress) * share_kept, 1)
