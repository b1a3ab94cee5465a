"""How a run spent its time."""

from __future__ import annotations

from dataclasses import asdict

from .._common.findings import Json
from .journal import Attempt


def accounted(attempts: list[Attempt], now: float) -> Json:
    """The attempts, each with its `downtime` and `useful_seconds`, and the whole run's figures.

    The time between an end and a restart by request is nobody's fault, and does not count.
    """
    rows, elapsed = [], 0.0
    measured = any(attempt.first_progress for attempt in attempts)
    for position, attempt in enumerate(attempts):
        later = [each for each in attempts[position + 1 :] if each.launch == attempt.launch]
        seconds = (
            later[0].started if later else attempt.ended or now
        ) - attempt.started  # until the next begins
        elapsed += seconds
        resumed_at = next((each.first_step for each in later if each.first_step is not None), None)
        downtime = _downtime(attempt, later[0], now, measured) if later else None
        figures = {
            "seconds": round(seconds, 1),
            "downtime": downtime,
            "useful_seconds": _useful(attempt, resumed_at),
        }
        rows.append({**asdict(attempt), **figures})
    useful = sum(row["useful_seconds"] for row in rows)
    return {
        "attempts": rows,
        "elapsed": round(elapsed, 1),
        "downtime": round(sum(row["downtime"] or 0 for row in rows), 1),
        "goodput": round(min(useful / elapsed, 1), 4) if measured and elapsed > 0 else None,
    }


def _downtime(attempt: Attempt, following: Attempt, now: float, measured: bool) -> float:
    """From the last progress to the next. For a run that shows none, from the attempt's end to the next start."""
    # An attempt that never got going lies wholly within the downtime of the one before it.
    until = following.first_progress or (
        (following.ended or now) if measured else following.started
    )
    return round(max(until - (attempt.last_progress or attempt.ended or until), 0), 1)


def _useful(attempt: Attempt, resumed_at: int | None) -> float:
    """Its time in training, less the share of the steps that were done again."""
    if attempt.first_progress is None or attempt.last_progress is None:
        return 0
    kept, first, last = 1.0, attempt.first_step or 0, attempt.last_step or 0
    if resumed_at is not None and last > first and not attempt.steps_wrapped:
        kept = min(max((resumed_at - first) / (last - first), 0), 1)
    return round((attempt.last_progress - attempt.first_progress) * kept, 1)
