"""Decides which ranks are steadily late, and which of those are to blame."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable
from statistics import median, median_low
from typing import NamedTuple

from .bursts import NO_BURSTS, WAIT, Bursts, bursts_in
from .lateness import ComparedStep

# A rank is slow if it is late by SLOW of the step, in _STEADY of the steps of its window.
SLOW = 0.15
_STEADY = 0.8
_CAUGHT_UP = SLOW / 2  # it stays slow until its median step is less late than this
# So is one whose regular bursts take this share of the time, and so many times its group's median.
_SLOW_IN_BURSTS = 0.3
_TIMES_THE_COMMON = 6
# The window has both so many seconds of usual steps and so many compared ones. A pause adds none.
_WINDOW_SECONDS = 60
_WINDOW_STEPS = 20


class Lateness(NamedTuple):
    """Of one rank to one group, as shares of the step."""

    usual: float  # the median
    steady: float  # at least this in _STEADY of the steps
    bursts: Bursts

    @property
    def cost(self) -> float:
        return max(self.usual, self.bursts.share)


class Straggler(NamedTuple):
    rank: int
    share: float  # of the step, for which the others usually wait
    step_seconds: float
    groups: frozenset[str]  # those that it is late to
    is_root: bool  # another rank is late only because of it


class _Window:
    """A rank's latest steps."""

    def __init__(self) -> None:
        self.steps: deque[ComparedStep] = deque()
        self.step_seconds = 0.0
        self.by_group: dict[str, Lateness] = {}  # empty until the window is full

    def update(self) -> None:
        steps = self.steps
        self.step_seconds = median(step.seconds for step in steps)
        while len(steps) > _WINDOW_STEPS and self._seconds_since(steps[1]) >= _WINDOW_SECONDS:
            steps.popleft()
        is_full = len(steps) >= _WINDOW_STEPS and self._seconds_since(steps[0]) >= _WINDOW_SECONDS
        if not is_full and not self.by_group:
            return

        self.by_group = {}
        for group in set().union(*(step.late for step in steps)):
            shares = sorted((step.late.get(group, 0) for step in steps), reverse=True)
            steady = shares[int(_STEADY * len(shares))]
            bursts = NO_BURSTS
            if shares[0] >= WAIT:  # of thousands of ranks, most are never that late
                bursts = bursts_in(steps, group, self.step_seconds)
            self.by_group[group] = Lateness(shares[len(shares) // 2], steady, bursts)

    def _seconds_since(self, step: ComparedStep) -> float:
        return (self.steps[-1].number - step.number) * self.step_seconds


class Judge:
    def __init__(self) -> None:
        self.stragglers: list[Straggler] = []  # by rank
        self._windows: dict[int, _Window] = defaultdict(_Window)

    def note(self, steps: Iterable[ComparedStep]) -> None:
        changed = set()
        for step in steps:
            window = self._windows[step.rank]
            if not window.steps or step.number > window.steps[-1].number:
                window.steps.append(step)
                changed.add(step.rank)
        for rank in changed:
            self._windows[rank].update()
        self.stragglers = self._without_those_held_up(self._late_ranks())

    @property
    def has_seen_enough(self) -> bool:
        return any(window.by_group for window in self._windows.values())

    def worst_lateness(self) -> float:
        """The figure that is held against SLOW, of the rank that has the highest."""
        worst = 0.0
        for window in self._windows.values():
            for lateness in window.by_group.values():
                worst = max(worst, lateness.steady)
        return worst

    def _late_ranks(self) -> list[Straggler]:
        named = {straggler.rank for straggler in self.stragglers}
        common = self._common_bursts()
        late = []
        for rank, window in sorted(self._windows.items()):
            costs = {}  # by group: the share of a step, and its seconds
            for group, lateness in window.by_group.items():
                is_still_late = rank in named and lateness.usual >= _CAUGHT_UP
                if lateness.steady >= SLOW or is_still_late:
                    costs[group] = (lateness.usual, window.step_seconds)
                elif _is_slow_in(lateness.bursts, common[group], was_named=rank in named):
                    costs[group] = (lateness.bursts.share, lateness.bursts.step_seconds)
            if costs:
                share, step_seconds = max(costs.values())
                late.append(Straggler(rank, share, step_seconds, frozenset(costs), False))
        return late

    def _common_bursts(self) -> dict[str, float]:
        """By group: what those of its median rank cost. Ranks that are late in turn raise it."""
        shares = defaultdict(list)
        for window in self._windows.values():
            for group, lateness in window.by_group.items():
                shares[group].append(lateness.bursts.share)
        return {group: median_low(of_ranks) for group, of_ranks in shares.items()}

    def _without_those_held_up(self, late: list[Straggler]) -> list[Straggler]:
        last_of = self._last_members(late)
        roots = set()
        blamed = []
        for straggler in late:
            awaited = self._awaited_by(straggler, last_of)
            if awaited is None:
                blamed.append(straggler)
            else:
                roots.add(awaited)
        return [straggler._replace(is_root=straggler.rank in roots) for straggler in blamed]

    def _last_members(self, late: list[Straggler]) -> dict[str, tuple[float, int]]:
        """By group: the lateness of the last of these ranks to arrive, and that rank."""
        last_of: dict[str, tuple[float, int]] = {}
        for straggler in late:
            for group, lateness in self._windows[straggler.rank].by_group.items():
                member = (lateness.cost, straggler.rank)
                last_of[group] = max(member, last_of.get(group, member))
        return last_of

    def _awaited_by(
        self, straggler: Straggler, last_of: dict[str, tuple[float, int]]
    ) -> int | None:
        """The rank whose lateness in another group explains most of this one's."""
        for group, own in self._windows[straggler.rank].by_group.items():
            lateness, rank = last_of[group]
            if group not in straggler.groups and lateness - own.cost >= straggler.share / 2:
                return rank
        return None


def _is_slow_in(bursts: Bursts, common_share: float, *, was_named: bool) -> bool:
    if was_named:
        return bursts.are_recent and bursts.share - common_share >= SLOW
    least = max(_SLOW_IN_BURSTS, _TIMES_THE_COMMON * common_share)
    return bursts.are_regular and bursts.share >= least
