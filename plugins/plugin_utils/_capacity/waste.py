"""What a supervised run lost to failures, and how often it should therefore save."""

from __future__ import annotations

import math

from ...module_utils._common.findings import Json


def losses_of(run: Json, checkpoint_seconds: float) -> Json:
    """`run` is as supervised_run_info gives it."""
    attempts = run["attempts"]
    failures = sum(attempt["cause"] not in (None, "none", "stopped") for attempt in attempts)
    lost = run["downtime"] if run["goodput"] is None else run["elapsed"] * (1 - run["goodput"])
    between = run["elapsed"] / failures if failures else None
    # Young's rule: the time spent saving then equals the work expected to be lost.
    interval = between and math.sqrt(2 * checkpoint_seconds * between)
    paced = [
        each for each in attempts if each["first_step"] is not None and not each["steps_wrapped"]
    ]
    steps = sum(each["last_step"] - each["first_step"] for each in paced)
    seconds = sum(
        each["last_progress"] - each["first_progress"] for each in paced if each["first_progress"]
    )
    return {
        "failures": failures,
        "lost_gpu_hours": round(run["gpus"] * lost / 3600, 3),
        "seconds_between_failures": between and round(between),
        "checkpoint_every_seconds": interval and round(interval),
        "checkpoint_every_steps": max(round(interval * steps / seconds), 1)
        if interval and steps > 0 and seconds
        else None,
    }
