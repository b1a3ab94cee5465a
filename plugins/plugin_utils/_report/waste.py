"""What a supervised run lost to failures, and how often it should therefore save."""

from __future__ import annotations

import math
from typing import TypedDict

from ...module_utils._supervisor.status import RunSummary

# The causes of an attempt that runs, or ended as asked.
_NO_FAILURE = (None, "none", "stopped", "moved")
_SECONDS_AN_HOUR = 3600


class Losses(TypedDict):
    failures: int  # attempts that ended in one
    lost_gpu_hours: float
    seconds_between_failures: int | None  # the mean; None without a failure, as are the next two
    checkpoint_every_seconds: int | None  # the interval that would lose the least
    checkpoint_every_steps: int | None  # the same; also None if the run's pace is not known


def losses_of(run: RunSummary, checkpoint_seconds: float) -> Losses:
    """`checkpoint_seconds` is how long one save holds up the training."""
    failures = sum(attempt["cause"] not in _NO_FAILURE for attempt in run["attempts"])
    losses = Losses(
        failures=failures,
        lost_gpu_hours=round(run["gpus"] * _lost_seconds(run) / _SECONDS_AN_HOUR, 3),
        seconds_between_failures=None,
        checkpoint_every_seconds=None,
        checkpoint_every_steps=None,
    )
    if not failures:
        return losses

    between_failures = run["elapsed"] / failures
    # Young's rule: the time spent saving then equals the work expected to be lost.
    interval = math.sqrt(2 * checkpoint_seconds * between_failures)
    losses["seconds_between_failures"] = round(between_failures)
    losses["checkpoint_every_seconds"] = round(interval)
    losses["checkpoint_every_steps"] = _steps_in(interval, run)
    return losses


def _lost_seconds(run: RunSummary) -> float:
    """Without steps there is no goodput, and only the downtime is known to be lost."""
    if run["goodput"] is None:
        return run["downtime"]
    return run["elapsed"] * (1 - run["goodput"])


def _steps_in(interval: float, run: RunSummary) -> int | None:
    """At the run's mean pace, and at least 1. None if there is no pace or no interval."""
    steps = 0
    seconds = 0.0
    for attempt in run["attempts"]:
        if attempt["first_step"] is None or attempt["last_step"] is None:
            continue
        if attempt["steps_wrapped"]:
            continue
        steps += attempt["last_step"] - attempt["first_step"]
        if attempt["first_progress"] and attempt["last_progress"]:
            seconds += attempt["last_progress"] - attempt["first_progress"]
    if not interval or steps <= 0 or not seconds:
        return None
    return max(round(interval * steps / seconds), 1)
