"""Whether an attempt is moving, from its nodes' reports.

It compares no two hosts' clocks: it notes, by the caller's, when a report changed.
"""

from __future__ import annotations

from typing import NamedTuple

from .._common.text import duration
from .protocol import Report
from .settings import Settings

DEFAULT_STALL_TIMEOUT = 1800  # seconds
_LOG_LAG = 60  # seconds by which a log may show a step after it was counted
_TIME_TO_EXIT = 120  # seconds, at the least, for ranks that have come to their end


class Stall(NamedTuple):
    host: str | None  # None unless one stands out
    evidence: str


class _Counts(NamedTuple):
    steps: int
    collectives: int


class Progress:
    def __init__(self, began: float) -> None:
        self.last_advance_at: float | None = None  # of a logged step or a heartbeat
        self.last_collective_at: float | None = None  # that any rank began
        self._last_counted_step_at: float | None = None  # of any optimizer
        self._last_output_at = began
        self._last_work_at: float | None = None  # that an inspection showed
        self._default_limit: float = DEFAULT_STALL_TIMEOUT
        self._began_at = began
        self._reports: dict[str, Report] = {}  # by host, as are the next three
        self._counts: dict[str, _Counts] = {}
        self._last_beat_at: dict[str, float] = {}  # for running hosts that have a heartbeat
        self._is_exiting: dict[str, bool] = {}
        self._is_log_under_way = False
        self._most_steps_counted = 0
        self._has_done_file = False

    def note(self, host: str, report: Report, now: float) -> None:
        """What the log and the heartbeat file show."""
        before = self._reports.get(host)
        self._reports[host] = report
        self._has_done_file |= report["done_file"]
        if before is None:
            has_output = report["log_size"] != 0
            has_stepped = report["progress"] is not None
            had_stepped = False
            has_beaten = False  # the first report shows only what an earlier attempt left
        else:
            has_output = report["log_size"] != before["log_size"]
            has_stepped = report["progress"] != before["progress"]
            had_stepped = bool(before["progress"])
            has_beaten = report["heartbeat"] not in (None, before["heartbeat"])

        if has_output:
            self._last_output_at = now
        if has_beaten or has_stepped:
            self.last_advance_at = now
        # A warm-up or a compilation may still follow the first step.
        if has_beaten or (has_stepped and had_stepped):
            self._is_log_under_way = True
        if has_beaten or (has_stepped and host in self._last_beat_at):
            self._last_beat_at[host] = now
        if not report["running"]:
            self._last_beat_at.pop(host, None)

    def note_counts(self, host: str, steps: int, collectives: int, now: float) -> None:
        """What the observer has counted in the host's ranks."""
        before = self._counts.get(host, _Counts(steps=0, collectives=0))
        self._counts[host] = _Counts(steps, collectives)
        self._most_steps_counted = max(self._most_steps_counted, steps)
        if steps != before.steps:
            self._last_counted_step_at = now
        if collectives != before.collectives:
            self.last_collective_at = now

    def note_exiting(self, host: str, is_exiting: bool) -> None:
        self._is_exiting[host] = is_exiting

    def note_work(self, now: float) -> None:
        """A rank makes no progress, but visibly works. That counts unless stall_timeout is set."""
        self._last_work_at = now

    def extend_default_limit(self, seconds: float) -> None:
        self._default_limit = max(DEFAULT_STALL_TIMEOUT, seconds)

    @property
    def last_step_at(self) -> float | None:
        """Of any kind: counted, logged or a heartbeat."""
        return _latest(self.last_advance_at, self._last_counted_step_at)

    @property
    def has_stepped(self) -> bool:
        return self.last_step_at is not None

    @property
    def is_counted(self) -> bool:
        """Whether the observer's counts follow training. They miss what a CUDA graph replays."""
        counted_at = _latest(self._last_counted_step_at, self.last_collective_at)
        if counted_at is None:
            return False
        return self.last_advance_at is None or self.last_advance_at - counted_at < _LOG_LAG

    def may_stall(self, settings: Settings, now: float) -> bool:
        """Not while it has time left to start up."""
        return self.is_under_way(settings) or now - self._began_at >= settings["startup_timeout"]

    def still_for(self, now: float) -> float:
        """Seconds since the last step, heartbeat or collective of any rank."""
        return now - (_latest(self.last_step_at, self.last_collective_at) or self._began_at)

    def stall(self, settings: Settings, now: float) -> Stall | None:
        """None unless the attempt has stood still for longer than these settings allow."""
        limit = self._stall_limit(settings)
        if limit is None or not self.may_stall(settings, now):
            return None
        stale_heartbeat = self._stale_heartbeat(limit, now)
        if stale_heartbeat and (stale_heartbeat.host or settings["stall_timeout"]):
            return stale_heartbeat

        idle = now - self._last_sign_of_life(settings)
        if self.is_under_way(settings):
            if idle <= limit:
                return None
            return Stall(None, f"No progress for {duration(idle)}.")

        # The time for starting up is over, so a step that had to come by now is overdue.
        is_overdue = self._only_steps_count(settings) and self._last_valid_step_at(settings) is None
        if idle <= limit and not is_overdue:
            return None
        return Stall(None, f"No progress for {duration(idle)}, and none since the start.")

    def _stall_limit(self, settings: Settings) -> float | None:
        """Seconds; None if no silence, however long, would show a stall."""
        limit: float | None = settings["stall_timeout"]
        if limit is None:
            has_shown_steps = bool(self._last_valid_step_at(settings)) or self._has_done_file
            if not has_shown_steps and not _has_own_signal(settings):
                return None  # nothing shows that this script speaks regularly
            limit = self._default_limit
        if limit == 0:
            return None
        if self._is_exiting and all(self._is_exiting.values()):
            return max(limit, _TIME_TO_EXIT)
        return limit

    def is_under_way(self, settings: Settings) -> bool:
        """Whether it has started up, which a second step or a first heartbeat shows."""
        if self._is_log_under_way or self._has_done_file:
            return True
        return self._most_steps_counted > 1 and not _has_own_signal(settings)

    def _last_valid_step_at(self, settings: Settings) -> float | None:
        if _has_own_signal(settings):
            return self.last_advance_at
        return self.last_step_at

    def _only_steps_count(self, settings: Settings) -> bool:
        if _has_own_signal(settings):
            return True
        return bool(settings["stall_timeout"] and self._last_valid_step_at(settings))

    def _last_sign_of_life(self, settings: Settings) -> float:
        """By default any output or work counts, so that a long evaluation is no stall."""
        signs = [self._began_at, self._last_valid_step_at(settings)]
        if not self._only_steps_count(settings):
            signs.append(self._last_output_at)
        if not _has_own_signal(settings):
            signs.append(self.last_collective_at)
        if settings["stall_timeout"] is None:
            signs.append(self._last_work_at)
        return _latest(*signs) or self._began_at

    def _stale_heartbeat(self, limit: float, now: float) -> Stall | None:
        """One host's heartbeat may stop while another's goes on."""
        beats = self._last_beat_at
        if len(beats) < 2:
            return None
        stalest = min(beats, key=lambda host: beats[host])
        silence = now - beats[stalest]
        if silence <= limit:
            return None
        evidence = f"No heartbeat for {duration(silence)}."
        another_is_well = now - max(beats.values()) < limit / 2
        if another_is_well:
            return Stall(stalest, evidence)
        return Stall(None, evidence)


def _has_own_signal(settings: Settings) -> bool:
    """A user who says what progress looks like is taken at their word."""
    return bool(settings["heartbeat_file"] or settings["progress_pattern"])


def _latest(*moments: float | None) -> float | None:
    known = [moment for moment in moments if moment is not None]
    return max(known, default=None)
