"""Lateness that comes every few steps, as when a data loader's workers all deliver at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .lateness import ComparedStep

_PAUSE = 12  # times the usual step. A longer one is an evaluation or a save.
WAIT = 0.15  # of a step, from which that step is a late one
_OFTEN = 1 / 6  # of the steps are late ones
_FEWEST = 8  # late steps
_PARTS = 4  # of the window, each of which has a late step


class Bursts(NamedTuple):
    """Of one rank to one group."""

    share: float  # of the time, for which the others wait
    step_seconds: float  # the mean
    are_regular: bool
    are_recent: bool  # there was one in the window's later half


NO_BURSTS = Bursts(share=0, step_seconds=0, are_regular=False, are_recent=False)


def bursts_in(window: Sequence[ComparedStep], group: str, usual_seconds: float) -> Bursts:
    steps = [step for step in window if step.seconds <= _PAUSE * usual_seconds]
    seconds = sum(step.seconds for step in steps)
    waited = sum(step.seconds * step.late.get(group, 0) for step in steps)
    late = [index for index, step in enumerate(steps) if step.late.get(group, 0) >= WAIT]
    parts = {index * _PARTS // len(steps) for index in late}
    return Bursts(
        share=waited / seconds,
        step_seconds=seconds / len(steps),
        are_regular=len(late) >= max(_OFTEN * len(steps), _FEWEST) and len(parts) == _PARTS,
        are_recent=any(part >= _PARTS / 2 for part in parts),
    )
