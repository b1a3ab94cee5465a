"""The times in which no rank takes a step or begins a collective."""

from __future__ import annotations

from collections.abc import Iterable

from ..monitor import Scene
from ..protocol import Report
from .protocol import INSPECT_EVERY, Inspection
from .work import Activity

_OUT_OF_SIGHT = 5 * INSPECT_EVERY  # seconds without an inspection
_ROUNDING = 0.01  # seconds


class SurvivedPauses:
    """Keeps the attempt's longest_pause current."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._stepped_at: float | None = None
        self._longest_since_step = 0.0
        self._longest = 0.0
        self._was_under_way = False
        self._is_first_look = True
        self._unwatched = 0.0  # of the pause in which this supervisor took over

    def note(self, reports: Iterable[Report], now: float) -> None:
        """Only while all hosts are in reach, as a silence is no pause."""
        scene = self._scene
        progress = scene.progress
        # It takes a step to show that a pause is over, as a dying rank may make collectives.
        stepped_at = progress.last_step_at or progress.last_collective_at
        if stepped_at != self._stepped_at:
            self._stepped_at = stepped_at
            self._longest = max(self._longest, self._longest_since_step)
            self._longest_since_step = 0
            self._unwatched = 0
        if self._is_first_look:
            self._is_first_look = False
            self._unwatched = _seconds_since_last_step(reports)
        paused_for = self._unwatched + progress.still_for(now)
        self._longest_since_step = max(self._longest_since_step, paused_for)

        if progress.has_stepped and not self._was_under_way:
            self._was_under_way = progress.is_under_way(scene.settings)
            self._longest = 0  # starting up says nothing of the run's pace
        if progress.may_stall(scene.settings, now):
            scene.attempt.longest_pause = max(scene.attempt.longest_pause, round(self._longest))


def _seconds_since_last_step(reports: Iterable[Report]) -> float:
    """Of any rank; 0 before the first."""
    ages = []
    for report in reports:
        for rank in report["ranks"]:
            if rank["last_step_ago"] is not None:
                ages.append(rank["last_step_ago"])
    return min(ages, default=0)


class Pause:
    """What the inspections of one have shown."""

    def __init__(self, began_at: float) -> None:
        self.began_at = began_at
        self.last_work_at = began_at
        self.has_old_observer = False
        self.nccl_view: str | None = None
        self._ranks: dict[str, dict[int, Activity]] = {}  # the living ones, by host
        self._inspected_at: dict[str, float] = {}  # by host

    def is_over(self, still_for: float, now: float) -> bool:
        return now - still_for > self.began_at + _ROUNDING

    def note(self, host: str, inspection: Inspection, now: float, window: float) -> None:
        """Each rank is judged over the last `window` seconds."""
        known = self._ranks.get(host, {})
        living = {}
        for seen in inspection["ranks"]:
            activity = known.get(seen["rank"])
            if activity and activity.seen["pid"] == seen["pid"]:
                activity.note(seen, inspection["at"], window)
            else:
                activity = Activity(host, seen, inspection["at"])
            living[seen["rank"]] = activity
            self.has_old_observer |= seen["answer"] == "old"
        self._ranks[host] = living
        self._inspected_at[host] = now
        self.nccl_view = inspection["nccl_view"] or self.nccl_view

    def sees(self, hosts: list[str], now: float) -> bool:
        """Whether there is a fresh and telling inspection of each."""
        if self.has_old_observer:
            return False
        for host in hosts:
            if host not in self._inspected_at or now - self._inspected_at[host] > _OUT_OF_SIGHT:
                return False
        return True

    def ranks_on(self, hosts: list[str]) -> dict[int, Activity]:
        ranks: dict[int, Activity] = {}
        for host in hosts:
            ranks.update(self._ranks[host])
        return ranks

    def do_all_wait_on(self, host: str) -> bool:
        """In a collective."""
        ranks = self._ranks.get(host)
        if not ranks:
            return False
        for activity in ranks.values():
            if not any(group["waits_in"] for group in activity.seen["groups"]):
                return False
        return True
