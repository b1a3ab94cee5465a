"""Samples when a rank arrived at its collectives, for the agent to pass on.

PyTorch's flight recorder knows. Reading it holds the GIL for tens of milliseconds, and a rank that
pauses holds up all others. So all ranks read it at the same optimizer steps, in the thread that
trains, and their pauses overlap. They never talk: each picks by the numbers of steps alone.
"""

from __future__ import annotations

import json
import os
import time
import zlib
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, TypedDict

from . import collector

SUFFIX = ".arrivals"  # after the path of the rank's counters

_DUTY = 0.0035  # the share of a rank's time that sampling may take
_SHORTEST_PERIOD = 4.0  # seconds between samples, however little they cost
_RECENT_NS = 4 * 10**9  # a sample is drawn from the steps of this time, or else from the last few
_STEPS_A_SAMPLE = 12
_STEP_ENDS_KEPT = 2048
# These can end on one member before another has arrived, so their duration tells nothing.
_ONE_SIDED = ("broadcast", "broadcast_oop", ":reduce", "reduce_oop", ":gather", ":scatter")


class Collective(NamedTuple):
    """An entry of the flight recorder. Times are nanoseconds on the host's wall clock."""

    group: str  # the same for all members, and for no other group
    sequence: int  # counts the group's collectives
    name: str  # "nccl:all_reduce", say
    sizes: object  # of its tensors
    is_p2p: bool
    created: int  # by the CPU
    on_gpu: bool
    completed: int | None  # when NCCL's watchdog saw that, up to 100 ms late
    duration: int | None  # on the GPU; only with TORCH_NCCL_ENABLE_TIMING


class Round(TypedDict):
    """A stretch of a step that can make a group wait once: a microbatch, or a parallel layer.

    The buckets of one backward pass overlap. A late rank is late to each, and is waited for once.
    """

    group: str
    weight: int  # how many of the step's rounds it stands for
    # Some of its collectives, each as (sequence, ago, at most, timed), in microseconds.
    # ago: how long before the sample the rank arrived. If `timed`, before the collective's end.
    # at most: how long it can have held up the others; None for no limit.
    arrivals: list[tuple[int, int, int | None, bool]]


class Step(TypedDict):
    number: int
    seconds: float
    rounds: list[Round]


class Sample(TypedDict):
    """The content of the file."""

    after_step: int
    taken_at: float  # on the host's wall clock
    steps: list[Step]


class Schedule:
    """Says at which steps to sample: the multiples of a power of two.

    A rank that needs a longer period than the others so picks some of their steps, and no others.
    """

    def __init__(self, now: float) -> None:
        self._period = _SHORTEST_PERIOD
        self._sampled_at = now
        self._last_multiple_at = [now] * 64  # by the power

    def is_due(self, step: int, now: float) -> bool:
        """Must be asked at each step."""
        power = (step & -step).bit_length() - 1
        elapsed = now - self._last_multiple_at[power]
        self._last_multiple_at[: power + 1] = [now] * (power + 1)
        # One long pause would otherwise make a step of each power due.
        has_rested = now - self._sampled_at >= self._period / 2
        return elapsed >= self._period and has_rested

    def note_sample(self, cost: float, now: float) -> None:
        self._period = max(cost / _DUTY, _SHORTEST_PERIOD)
        self._sampled_at = now


class Sampler:
    def __init__(self, counters_path: str, read_recorder: Callable[[], list[Collective]]) -> None:
        self._path = counters_path + SUFFIX
        self._read_recorder = read_recorder
        self._schedule = Schedule(time.monotonic())
        self._step_ends: deque[int] = deque(maxlen=_STEP_ENDS_KEPT)  # since the last sample

    def after_step(self, step: int, now_ns: int) -> None:
        """Never raises."""
        self._step_ends.append(now_ns)
        if not self._schedule.is_due(step, time.monotonic()):
            return
        began = time.thread_time()
        # The recorder's thousands of objects would bring on a full collection, which costs more.
        with suppress(Exception), collector.paused():
            self._write(sample_of(self._read_recorder(), step, list(self._step_ends)))
        self._schedule.note_sample(time.thread_time() - began, time.monotonic())
        self._step_ends.clear()
        self._step_ends.append(now_ns)

    def _write(self, sample: Sample) -> None:
        if not sample["steps"]:
            return
        unfinished = self._path + ".new"
        with open(unfinished, "w", encoding="ascii") as file:
            file.write(json.dumps(sample))
        os.replace(unfinished, self._path)


def sample_of(recorded: Sequence[Collective], last_step: int, step_ends: Sequence[int]) -> Sample:
    """`recorded` is oldest first. The last of `step_ends` is that of `last_step`."""
    now = step_ends[-1]
    stage = _pipeline_stage(recorded)
    by_step: dict[int, list[int]] = {}
    for position, collective in enumerate(recorded):
        index = bisect_left(step_ends, collective.created)
        if collective.is_p2p or not 0 < index < len(step_ends):
            continue
        steps_ago = len(step_ends) - 1 - index
        if steps_ago < _STEPS_A_SAMPLE or now - step_ends[index] < _RECENT_NS:
            by_step.setdefault(last_step - steps_ago, []).append(position)

    steps = []
    for number in sorted(sorted(by_step, key=_lot)[:_STEPS_A_SAMPLE]):
        rounds = []
        for group, positions in _by_group(recorded, by_step[number]).items():
            for weight, members in _some_rounds(_rounds_in(recorded, positions), number):
                arrivals = _arrivals(recorded, members, now)
                rounds.append(Round(group=f"{group}/{stage}", weight=weight, arrivals=arrivals))
        end = number - last_step - 1
        seconds = (step_ends[end] - step_ends[end - 1]) / 1e9
        steps.append(Step(number=number, seconds=seconds, rounds=rounds))
    return Sample(after_step=last_step, taken_at=now / 1e9, steps=steps)


def _lot(number: int) -> int:
    """The same on all ranks, and out of step with whatever a script does every so many steps."""
    return zlib.crc32(b"%d" % (number * 2654435761))


def _pipeline_stage(recorded: Sequence[Collective]) -> int:
    """Stages end their steps one after the other, so only ranks of one stage are compared."""
    routes = {collective.name for collective in recorded if collective.is_p2p}
    return zlib.crc32(" ".join(sorted(routes)).encode())


def _by_group(recorded: Sequence[Collective], positions: list[int]) -> dict[str, list[int]]:
    groups: dict[str, list[int]] = {}
    for position in positions:
        groups.setdefault(recorded[position].group, []).append(position)
    return groups


def _rounds_in(recorded: Sequence[Collective], positions: list[int]) -> list[list[int]]:
    """A new one begins whenever the like of the step's first collective comes again."""
    first = recorded[positions[0]]
    rounds: list[list[int]] = []
    for position in positions:
        collective = recorded[position]
        if collective.name == first.name and collective.sizes == first.sizes:
            rounds.append([])
        rounds[-1].append(position)
    return rounds


def _some_rounds(rounds: list[list[int]], step: int) -> list[tuple[int, list[int]]]:
    """With their weights: the first, the last, and one for all in between."""
    first, *others = rounds
    if not others:
        return [(1, first)]
    *between, last = others
    if not between:
        return [(1, first), (1, last)]
    return [(1, first), (len(between), between[_lot(step) % len(between)]), (1, last)]


def _arrivals(
    recorded: Sequence[Collective], positions: list[int], now: int
) -> list[tuple[int, int, int | None, bool]]:
    """At the collectives where lateness shows: after the data, in the backward pass, at the end."""
    some = {*positions[:3], positions[len(positions) // 2], *positions[-2:]}
    arrivals: list[tuple[int, int, int | None, bool]] = []
    for position in sorted(some):
        collective = recorded[position]
        ago = (now - collective.created) // 1000
        if not collective.on_gpu:
            arrivals.append((collective.sequence, ago, None, False))
        elif collective.duration is not None and not collective.name.endswith(_ONE_SIDED):
            arrivals.append((collective.sequence, collective.duration // 1000, None, True))
        elif position > 0:
            starved = _starvation(recorded[position - 1], collective)
            arrivals.append((collective.sequence, ago, starved // 1000, False))
    return arrivals


def _starvation(previous: Collective, collective: Collective) -> int:
    """How far a late CPU can have delayed its GPU, which it normally runs ahead of.

    It did not while the collective before was under way, nor by the work that was still queued.
    """
    if previous.completed is None or collective.completed is None:
        return 0
    unasked = collective.created - previous.completed
    queued = collective.completed - collective.created
    return max(unasked - queued, 0)
