"""Works out how far an attempt has come, from what its ranks count and what its log says.

The ranks count from 0 in each process, so the step at which the attempt began must be added.
Nothing here does anything but fill in the attempt.
"""

from __future__ import annotations

import math
from collections import deque
from typing import NamedTuple

from .journal import Attempt, Rank
from .node.observed import RankReport
from .protocol import Report

_RATE_OVER = 60  # seconds
_SLACK = 10  # steps by which a log may differ from the count, and mean the same


class Start(NamedTuple):
    step: int
    is_seen: bool  # and not only assumed


class Steps:
    def __init__(self, attempt: Attempt, earlier: list[Attempt]) -> None:
        self._attempt = attempt
        self._earlier = earlier
        self._reports: dict[str, Report] = {}
        self._ranks: dict[str, list[RankReport]] = {}
        # By how much the log's step is ahead of the count, at the least and at the most.
        self._log_lead: int | None = None
        self._most_log_lead = math.inf
        self._recent: deque[tuple[float, int]] = deque()

    def note(
        self, host: str, report: Report, now: float, *, has_own_pattern: bool, has_advanced: bool
    ) -> None:
        """`now` is the time of day. `has_advanced` tells of a new step in the log, or a heartbeat."""
        attempt = self._attempt
        before = self._reports.get(host)
        self._reports[host] = report
        self._ranks[host] = report["ranks"] or self._ranks.get(host, [])
        attempt.uses_trainkit |= any(rank["uses_trainkit"] for rank in report["ranks"])
        if report["loss"] is not None and (before is None or before["loss"] != report["loss"]):
            attempt.loss = report["loss"]

        stepping = [rank for rank in report["ranks"] if rank["steps"]]
        # The group of a user's progress_pattern is the step, whatever else is known.
        is_users_step = has_own_pattern and any(
            each["step"] is not None for each in self._reports.values()
        )
        was_observed = attempt.observed
        attempt.observed = not is_users_step and (was_observed or bool(stepping))
        if attempt.observed and not was_observed:
            attempt.first_progress = None  # what the log showed until now was no training
        if attempt.observed and stepping:
            self._note_counts(report, before, stepping, now)
        elif not attempt.observed and not self._awaits_counts(report):
            self._note_log(report, before, now, has_advanced)
        self._note_rate(now)

    def ranks(self) -> list[Rank]:
        attempt = self._attempt
        start = attempt.first_step - 1 if attempt.observed and attempt.first_step else 0
        ranks = []
        for host, reports in self._ranks.items():
            for each in reports:
                step = (
                    start + each["steps"]
                    if attempt.observed and each["steps"]
                    else self._reports[host]["step"]
                )
                ranks.append(
                    Rank(rank=each["rank"], host=host, step=step, collectives=each["collectives"])
                )
        return sorted(ranks, key=lambda each: each["rank"])

    def _awaits_counts(self, report: Report) -> bool:
        """The same script's steps were counted before, so its first is still to come."""
        same_script = [each for each in self._earlier if each.launch == self._attempt.launch]
        return bool(report["ranks"]) and any(each.observed for each in same_script)

    def _note_log(
        self, report: Report, before: Report | None, now: float, has_advanced: bool
    ) -> None:
        attempt, step = self._attempt, report["step"]
        if has_advanced:
            attempt.last_progress = now
            attempt.first_progress = attempt.first_progress or now
        if step is None:
            return
        if before is not None and before["step"] is not None and before["advances"]:
            attempt.steps_wrapped |= step < before["step"] / 2
        attempt.last_step = max(each["step"] or 0 for each in self._reports.values())
        first = report["first_step"] if report["resumed_step"] is None else report["resumed_step"]
        attempt.first_step = step if first is None else first
        # A few steps with no loss may be a bar that prepares the data.
        has_trained = report["advances"] > (1 if report["loss"] is not None else _SLACK)
        is_sure = report["resumed_step"] is not None or has_trained or not report["running"]
        is_counted_elsewhere = any(each.observed for each in self._earlier)
        if is_sure and self._trusts_log() and not is_counted_elsewhere:
            attempt.resumed_from = attempt.first_step

    def _note_counts(
        self, report: Report, before: Report | None, stepping: list[RankReport], now: float
    ) -> None:
        attempt = self._attempt
        count_here = max(rank["steps"] for rank in stepping)
        has_logged = report["advances"] > (before["advances"] if before else 0)
        logged_step = report["step"] if has_logged else None
        count_before = max((rank["steps"] for rank in before["ranks"]), default=0) if before else 0
        if logged_step is not None:
            # The line was written between the two counts.
            self._log_lead = max(logged_step - count_here, self._log_lead or 0)
            self._most_log_lead = min(logged_step - count_before, self._most_log_lead)

        start = self._start()
        count = max(rank["steps"] for ranks in self._ranks.values() for rank in ranks)
        attempt.first_step = start.step + 1
        attempt.last_step = start.step + count
        attempt.resumed_from = start.step if start.is_seen else None
        attempt.steps_wrapped = False
        first_step_at = now - max(rank["first_step_ago"] or 0 for rank in stepping)
        last_step_at = now - min(rank["last_step_ago"] or 0 for rank in stepping)
        attempt.first_progress = min(first_step_at, attempt.first_progress or first_step_at)
        if count_here > count_before:
            attempt.last_progress = max(last_step_at, attempt.first_progress)

        if logged_step is not None and before is not None:
            counted_meanwhile = count_here - count_before
            distance = abs(start.step + count_here - logged_step)
            attempt.log_shows_steps = distance <= _SLACK + counted_meanwhile + logged_step / 50

    def _start(self) -> Start:
        ranks = [rank for each in self._ranks.values() for rank in each if rank["steps"]]
        counted = max(rank["start_step"] for rank in ranks)
        has_state = any(rank["start"] == "resumed" for rank in ranks)
        is_fresh = all(rank["start"] == "fresh" for rank in ranks)
        is_first = not self._attempt.saved_step and all(
            each.last_step is None for each in self._earlier
        )

        logged = self._logged_start(may_guess=has_state or not is_first)
        # An optimizer that was made anew on the way has counted less than the log.
        if logged is not None and (not counted or logged > counted + _SLACK + counted / 50):
            return Start(logged, is_seen=True)
        is_at_the_save = (
            bool(counted) and abs(counted - (self._attempt.saved_step or math.inf)) <= _SLACK
        )
        awaits_log = logged is None and self._last_word_on_log() is True and not is_at_the_save
        if counted or is_fresh:
            return Start(counted, is_seen=not awaits_log)
        if is_first:
            return Start(0, is_seen=not has_state)
        return Start(self._assumed_start(), is_seen=False)

    def _logged_start(self, *, may_guess: bool) -> int | None:
        if not self._trusts_log():
            return None
        said = [
            each["resumed_step"]
            for each in self._reports.values()
            if each["resumed_step"] is not None
        ]
        if said:
            return max(said)
        if not may_guess or self._log_lead is None:
            return None
        saved_step = self._attempt.saved_step
        if saved_step and self._log_lead <= saved_step <= self._most_log_lead + _SLACK:
            return saved_step
        return self._log_lead

    def _assumed_start(self) -> int:
        if self._attempt.saved_step is not None:
            return self._attempt.saved_step
        return next((each.last_step for each in reversed(self._earlier) if each.last_step), 0)

    def _trusts_log(self) -> bool:
        """Not one that counts batches, or that counts anew in each epoch."""
        return self._last_word_on_log() is not False and not any(
            each.steps_wrapped for each in self._earlier
        )

    def _last_word_on_log(self) -> bool | None:
        verdicts = [
            each.log_shows_steps for each in self._earlier if each.log_shows_steps is not None
        ]
        return verdicts[-1] if verdicts else None

    def _note_rate(self, now: float) -> None:
        attempt = self._attempt
        if attempt.last_step is None or attempt.first_step is None or attempt.last_progress is None:
            return
        point = (attempt.last_progress, attempt.last_step - attempt.first_step)
        if not self._recent or point[1] != self._recent[-1][1]:
            self._recent.append(point)
        while len(self._recent) > 2 and now - self._recent[0][0] > _RATE_OVER:
            self._recent.popleft()
        (since, steps_then), (until, steps_now) = self._recent[0], self._recent[-1]
        if until > since and steps_now > steps_then:
            attempt.steps_per_second = float(f"{(steps_now - steps_then) / (until - since):.3g}")
