"""Whether an attempt is moving, from its nodes' reports. It compares no clocks: it notes when a report changed."""

from __future__ import annotations

from .._common.findings import Json
from .._common.text import duration
from .protocol import Report

DEFAULT_STALL_TIMEOUT = 1800
_TIME_TO_EXIT = 120  # seconds, at the least, for ranks that have come to their end


class Progress:
    def __init__(self, began: float) -> None:
        self.advanced: float | None = None  # when a logged step or a heartbeat was last seen
        self.communicated: float | None = None  # when a rank was last seen to begin a collective
        self._began = began
        self._last_output_at = began
        self._counted_at: float | None = None  # when an optimizer was last seen to step
        self._reports: dict[str, Report] = {}
        self._counts: dict[str, tuple[int, int]] = {}  # each host's steps and collectives
        self._beats: dict[str, float] = {}  # of the hosts that have a heartbeat
        self._is_log_under_way = False
        self._most_steps_counted = 0
        self._done = False
        self._exiting: dict[str, bool] = {}

    def note(self, host: str, report: Report, now: float) -> None:
        """What the log and the heartbeat file show."""
        before = self._reports.get(host)
        self._reports[host] = report
        self._done |= report["done_file"]
        if report["log_size"] != (before["log_size"] if before else 0):
            self._last_output_at = now
        stepped = report["progress"] != (before["progress"] if before else None)
        # The first report shows only what an earlier attempt left.
        beat = before is not None and report["heartbeat"] not in (None, before["heartbeat"])
        if beat or (stepped and host in self._beats):
            self._beats[host] = now
        if beat or stepped:
            self.advanced = now
            # A warm-up or a compilation may still follow the first step.
            self._is_log_under_way |= beat or bool(before and before["progress"])
        if not report["running"]:
            self._beats.pop(host, None)

    def note_counts(self, host: str, steps: int, collectives: int, now: float) -> None:
        """What the observer has counted in the host's ranks."""
        steps_before, collectives_before = self._counts.get(host, (0, 0))
        self._counts[host] = (steps, collectives)
        self._most_steps_counted = max(self._most_steps_counted, steps)
        if steps != steps_before:
            self._counted_at = now
        if collectives != collectives_before:
            self.communicated = now

    def note_exiting(self, host: str, is_exiting: bool) -> None:
        self._exiting[host] = is_exiting

    @property
    def has_stepped(self) -> bool:
        return self.advanced is not None or self._counted_at is not None

    def stall(self, settings: Json, now: float) -> tuple[str | None, str] | None:
        """The host that stalled, if one stands out, and the evidence."""
        chosen = settings["stall_timeout"]
        limit = DEFAULT_STALL_TIMEOUT if chosen is None else chosen
        # A user who says what progress looks like is taken at their word.
        has_own_signal = bool(settings["heartbeat_file"] or settings["progress_pattern"])
        last_step_at = self.advanced if has_own_signal else _latest(self.advanced, self._counted_at)
        if not limit or not (chosen or has_own_signal or last_step_at or self._done):
            return None  # nothing shows that this script speaks regularly

        if self._exiting and all(self._exiting.values()):
            limit = max(limit, _TIME_TO_EXIT)

        is_under_way = self._is_log_under_way or self._done
        is_under_way |= not has_own_signal and self._most_steps_counted > 1
        if not is_under_way and now - self._began < settings["startup_timeout"]:
            return None
        if stale := self._stale_heartbeat(limit, now):
            return stale

        # By default any output counts, so that a long evaluation is no stall.
        only_steps_count = has_own_signal or bool(chosen and last_step_at)
        signs_of_life = [self._began, last_step_at]
        if not only_steps_count:
            signs_of_life.append(self._last_output_at)
        if not has_own_signal:
            signs_of_life.append(self.communicated)
        idle = now - (_latest(*signs_of_life) or self._began)
        has_never_stepped = only_steps_count and not is_under_way and last_step_at is None
        if idle <= limit and not has_never_stepped:
            return None
        since_when = "" if is_under_way else ", and none since the start"
        return None, f"No progress for {duration(idle)}{since_when}."

    def _stale_heartbeat(self, limit: float, now: float) -> tuple[str | None, str] | None:
        if len(self._beats) < 2 or now - min(self._beats.values()) <= limit:
            return None
        host = min(self._beats, key=self._beats.__getitem__)
        stands_out = now - max(self._beats.values()) < limit / 2
        return (
            host if stands_out else None,
            f"No heartbeat for {duration(now - self._beats[host])}.",
        )


def _latest(*moments: float | None) -> float | None:
    return max((moment for moment in moments if moment is not None), default=None)
