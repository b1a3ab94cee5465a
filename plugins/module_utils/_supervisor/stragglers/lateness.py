"""Compares the ranks' samples: how late was each to its process groups, step by step?

Late is later than the median member, by more than the clocks leave in doubt.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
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


# Thousands of ranks make 100,000 arrivals at once, so each is a plain tuple: its round's index, its
# time on the host's clock, that clock's offset, and the most that it can have cost.
_Arrival = tuple[int, float, Offset, float]
_Collectives = dict[tuple[str, int, bool], list[_Arrival]]  # by group, sequence and whether timed
_NO_OFFSET = Offset(0, 0)
_UNMATCHED = -1.0  # no other rank has sampled any of the round's collectives


def compare(samples: Sequence[Received]) -> list[ComparedStep]:
    """Each rank's steps keep their order. Those that no other rank sampled are left out."""
    collectives: _Collectives = defaultdict(list)
    hosts: list[str] = []  # by round, in the order of the samples
    for received in samples:
        _enter(received, collectives, hosts)

    late = [_UNMATCHED] * len(hosts)  # by round: seconds, at its worst collective
    for arrivals in collectives.values():
        if len(arrivals) > 1:
            _note_lateness(arrivals, hosts, late)

    compared = []
    late_by_round = iter(late)
    for received in samples:
        for step in received.sample["steps"]:
            shares = _shares(step, late_by_round)
            if shares:
                compared.append(
                    ComparedStep(received.rank, step["number"], step["seconds"], shares)
                )
    return compared


def _age_of(sample: Sample) -> float:
    """About how long ago its first step began."""
    steps = sample["steps"]
    usual = sorted(step["seconds"] for step in steps)[len(steps) // 2]
    return (steps[-1]["number"] - steps[0]["number"] + 1) * usual


def _enter(received: Received, collectives: _Collectives, hosts: list[str]) -> None:
    sample = received.sample
    taken_at = sample["taken_at"]
    offset = received.offset.after(_age_of(sample))
    for step in sample["steps"]:
        for sampled in step["rounds"]:
            index = len(hosts)
            hosts.append(received.host)
            for sequence, ago, at_most, timed in sampled["arrivals"]:
                limit = math.inf if at_most is None else at_most / 1e6
                if timed:  # all members end together, so no clock is needed
                    arrival = (index, -ago / 1e6, _NO_OFFSET, limit)
                else:
                    arrival = (index, taken_at - ago / 1e6, offset, limit)
                collectives[sampled["group"], sequence, timed].append(arrival)


def _note_lateness(arrivals: list[_Arrival], hosts: list[str], late: list[float]) -> None:
    indexes, times, offsets, limits = zip(*arrivals)
    if len({hosts[index] for index in indexes}) == 1:
        earliest = latest = list(times)
    else:
        earliest = [at - offset.most for at, offset in zip(times, offsets)]
        latest = [at - offset.least for at, offset in zip(times, offsets)]
    # The lower median, so that one of two ranks can be late, or half of all.
    on_time = sorted(latest)[(len(latest) - 1) // 2] + _JITTER
    for index, at, limit in zip(indexes, earliest, limits):
        if at > on_time:
            late[index] = max(late[index], min(at - on_time, limit))
        elif late[index] == _UNMATCHED:
            late[index] = 0


def _shares(step: Step, late_by_round: Iterator[float]) -> dict[str, float]:
    """Takes as many from `late_by_round` as the step has rounds."""
    total: dict[str, float] = {}
    longest: dict[str, float] = {}
    for sampled, late in zip(step["rounds"], late_by_round):
        if late == _UNMATCHED or step["seconds"] <= 0:  # the clock was set back
            continue
        group = sampled["group"]
        total.setdefault(group, 0)
        if late:
            share = min(late / step["seconds"], 1)
            total[group] += sampled["weight"] * share
            longest[group] = max(share, longest.get(group, 0))
    for group, share in longest.items():
        if total[group] >= 1:  # so the rounds overlapped, as buckets of one size do
            total[group] = share
    return total
