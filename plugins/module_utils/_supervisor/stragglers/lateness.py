"""Compares the ranks' samples: how late was each to its process groups, step by step?

Late is later than the median member, by more than the clocks leave in doubt.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ..observer.gpufleet_observer.arrivals import Sample, Step
from .clocks import Offset

_JITTER = 0.0005  # seconds that mean nothing, even on one clock


class Received(NamedTuple):
    host: str
    rank: int
    sample: Sample
    offset: Offset  # of the host's clock


class ComparedStep(NamedTuple):
    """One step of one rank."""

    rank: int
    number: int
    seconds: float
    late: dict[str, float]  # by group: the share of the step for which it kept the group waiting


@dataclass
class _Round:
    group: str
    weight: int
    late: float | None = None  # seconds, at its worst collective; None if no other rank sampled any


class _Arrival(NamedTuple):
    round: _Round
    at: float  # on its host's clock
    offset: Offset
    at_most: float


@dataclass
class _Collective:
    hosts: set[str] = field(default_factory=set)
    arrivals: list[_Arrival] = field(default_factory=list)


_Collectives = dict[tuple[str, int, bool], _Collective]  # by group, sequence, and whether timed
_NO_OFFSET = Offset(0, 0)


def compare(samples: Iterable[Received]) -> list[ComparedStep]:
    """Each rank's steps keep their order. Those that no other rank sampled are left out."""
    collectives: _Collectives = defaultdict(_Collective)
    steps = []
    for received in samples:
        age = _age_of(received.sample)
        for step in received.sample["steps"]:
            rounds = _enter(step, received, received.offset.after(age), collectives)
            steps.append((received.rank, step, rounds))

    for collective in collectives.values():
        if len(collective.arrivals) > 1:
            _note_lateness(collective)

    compared = []
    for rank, step, rounds in steps:
        late = _shares(rounds, step["seconds"])
        if late:
            compared.append(ComparedStep(rank, step["number"], step["seconds"], late))
    return compared


def _age_of(sample: Sample) -> float:
    """About how long ago its first step began."""
    steps = sample["steps"]
    usual = sorted(step["seconds"] for step in steps)[len(steps) // 2]
    return (steps[-1]["number"] - steps[0]["number"] + 1) * usual


def _enter(
    step: Step, received: Received, offset: Offset, collectives: _Collectives
) -> list[_Round]:
    taken_at = received.sample["taken_at"]
    rounds = []
    for sampled in step["rounds"]:
        entered = _Round(sampled["group"], sampled["weight"])
        rounds.append(entered)
        for sequence, ago, at_most, timed in sampled["arrivals"]:
            limit = step["seconds"] if at_most is None else at_most / 1e6
            collective = collectives[entered.group, sequence, timed]
            collective.hosts.add(received.host)
            if timed:  # all members end together, so no clock is needed
                collective.arrivals.append(_Arrival(entered, -ago / 1e6, _NO_OFFSET, limit))
            else:
                collective.arrivals.append(_Arrival(entered, taken_at - ago / 1e6, offset, limit))
    return rounds


def _note_lateness(collective: _Collective) -> None:
    arrivals = collective.arrivals
    if len(collective.hosts) == 1:
        earliest = latest = [arrival.at for arrival in arrivals]
    else:
        earliest = [arrival.at - arrival.offset.most for arrival in arrivals]
        latest = [arrival.at - arrival.offset.least for arrival in arrivals]
    # The lower median, so that one of two ranks can be late, or half of all.
    on_time = sorted(latest)[(len(latest) - 1) // 2] + _JITTER
    for arrival, at in zip(arrivals, earliest):
        late = min(at - on_time, arrival.at_most)
        arrival.round.late = max(late, arrival.round.late or 0)


def _shares(rounds: list[_Round], step_seconds: float) -> dict[str, float]:
    total: dict[str, float] = defaultdict(float)
    longest: dict[str, float] = defaultdict(float)
    for each in rounds:
        if each.late is not None and step_seconds > 0:
            total[each.group] += each.weight * each.late / step_seconds
            longest[each.group] = max(longest[each.group], each.late / step_seconds)
    # More than the whole step shows that the rounds overlapped, as buckets of one size do.
    return {group: share if share < 1 else longest[group] for group, share in total.items()}
