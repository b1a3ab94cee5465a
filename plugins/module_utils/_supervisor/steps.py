"""Works out how far an attempt has come, from what its ranks count and what its log says.

The ranks count from 0 in each process, so the step at which the attempt began must be added.
Nothing here does anything but fill in the attempt.
"""

from __future__ import annotations

import math
from collections import deque
from typing import NamedTuple

from .journal import Attempt, Rank
from .last_values import LastValues
from .protocol import RankReport, Report

_RATE_OVER = 60  # seconds
# A log may differ from the count by so many steps, and one more in so many, and mean the same.
_SLACK = 10
_ONE_MORE_IN = 50


class Start(NamedTuple):
    """The step at which an attempt began."""

    step: int
    is_seen: bool  # and not only assumed


class _Sample(NamedTuple):
    at: float
    steps: int  # since the attempt's first


class _Count(NamedTuple):
    """As in the RankReport of a rank that has taken a step."""

    steps: int
    start: str
    start_step: int


class Steps:
    def __init__(self, attempt: Attempt, earlier: list[Attempt]) -> None:
        """`earlier` are the attempts whose steps can be compared with this one's."""
        self._attempt = attempt
        self._earlier = earlier
        self._reports: dict[str, Report] = {}  # by host, the last
        self._ranks: dict[str, list[RankReport]] = {}  # by host, the last that it reported
        self._counts: LastValues[_Count] = LastValues()
        self._logged_steps: LastValues[int] = LastValues()
        self._resumed_steps: LastValues[int] = LastValues()
        # By how much the log's step is ahead of the count, at the least and at the most.
        self._least_log_lead: int | None = None
        self._most_log_lead = math.inf
        self._recent: deque[_Sample] = deque()

    def note(
        self, host: str, report: Report, now: float, *, has_own_pattern: bool, has_advanced: bool
    ) -> None:
        """`now` is the time of day. `has_advanced` tells of a new logged step, or a heartbeat."""
        attempt = self._attempt
        before = self._reports.get(host)
        self._keep(host, report)
        attempt.uses_trainkit |= any(rank["uses_trainkit"] for rank in report["ranks"])
        self._note_save(report["ranks"], now)
        is_new_loss = before is None or before["loss"] != report["loss"]
        if report["loss"] is not None and is_new_loss:
            attempt.loss = report["loss"]

        stepping = _stepping(report["ranks"])
        if has_own_pattern and self._logged_steps.distinct():
            # The group of a user's progress_pattern is the step, whatever else is known.
            attempt.observed = False
        elif stepping and not attempt.observed:
            attempt.observed = True
            attempt.first_progress = None  # what the log showed until now was no training

        if attempt.observed and stepping:
            self._note_counts(report, before, stepping, now)
        elif not attempt.observed and not self._awaits_counts(report):
            self._note_log(report, before, now, has_advanced)
        self._note_rate(now)

    def ranks(self) -> list[Rank]:
        """Those that the observer is in, in order."""
        attempt = self._attempt
        start = attempt.first_step - 1 if attempt.first_step else 0
        ranks = []
        for host, reports in self._ranks.items():
            for each in reports:
                step = self._reports[host]["step"]
                if attempt.observed and each["steps"]:
                    step = start + each["steps"]
                ranks.append(
                    Rank(rank=each["rank"], host=host, step=step, collectives=each["collectives"])
                )
        return sorted(ranks, key=lambda each: each["rank"])

    def _keep(self, host: str, report: Report) -> None:
        self._reports[host] = report
        self._logged_steps.replace(host, _if_known(report["step"]))
        self._resumed_steps.replace(host, _if_known(report["resumed_step"]))
        if report["ranks"] or host not in self._ranks:
            self._ranks[host] = report["ranks"]
            counts = []
            for rank in _stepping(report["ranks"]):
                counts.append(_Count(rank["steps"], rank["start"], rank["start_step"]))
            self._counts.replace(host, counts)

    def _note_save(self, ranks: list[RankReport], now: float) -> None:
        """Ranks learn of a save one by one, so a report may still have the one before."""
        attempt = self._attempt
        for rank in ranks:
            if "saved_step" not in rank or rank["saved_step"] == attempt.trainkit_saved_step:
                continue
            saved_at = now - rank["saved_ago"]
            if saved_at > (attempt.trainkit_saved_at or 0):
                attempt.trainkit_saved_at = saved_at
                attempt.trainkit_saved_step = rank["saved_step"]

    # An attempt whose steps are read from its log

    def _awaits_counts(self, report: Report) -> bool:
        """The same script's steps were counted before, so its first is still to come."""
        if not report["ranks"]:
            return False
        launch = self._attempt.launch
        return any(each.observed and each.launch == launch for each in self._earlier)

    def _note_log(
        self, report: Report, before: Report | None, now: float, has_advanced: bool
    ) -> None:
        attempt = self._attempt
        if has_advanced:
            attempt.last_progress = now
            if not attempt.first_progress:
                attempt.first_progress = now
        step = report["step"]
        if step is None:
            return

        if before is not None and before["step"] is not None and before["advances"]:
            attempt.steps_wrapped |= step < before["step"] / 2
        attempt.last_step = max(self._logged_steps.distinct())
        if report["resumed_step"] is not None:
            attempt.first_step = report["resumed_step"]
        elif report["first_step"] is not None:
            attempt.first_step = report["first_step"]
        else:
            attempt.first_step = step

        was_counted_before = any(each.observed for each in self._earlier)
        if _shows_its_start(report) and self._trusts_log() and not was_counted_before:
            attempt.resumed_from = attempt.first_step

    # An attempt whose steps are counted in its ranks

    def _note_counts(
        self, report: Report, before: Report | None, stepping: list[RankReport], now: float
    ) -> None:
        attempt = self._attempt
        count_here = _most_steps(stepping)
        count_before = 0
        advances_before = 0
        if before is not None:
            count_before = _most_steps(before["ranks"])
            advances_before = before["advances"]
        logged_step = report["step"] if report["advances"] > advances_before else None
        if logged_step is not None:
            # The line was written between the two counts.
            self._least_log_lead = max(logged_step - count_here, self._least_log_lead or 0)
            self._most_log_lead = min(logged_step - count_before, self._most_log_lead)

        counts = self._counts.distinct()
        start = self._start(counts)
        attempt.first_step = start.step + 1
        attempt.last_step = start.step + max(count.steps for count in counts)
        attempt.resumed_from = start.step if start.is_seen else None
        attempt.steps_wrapped = False
        self._note_step_times(stepping, now, has_stepped=count_here > count_before)

        if logged_step is not None and before is not None:
            counted_meanwhile = count_here - count_before
            distance = abs(start.step + count_here - logged_step)
            attempt.log_shows_steps = distance <= _slack_at(logged_step) + counted_meanwhile

    def _note_step_times(
        self, stepping: list[RankReport], now: float, *, has_stepped: bool
    ) -> None:
        attempt = self._attempt
        first_step_at = now - max(rank["first_step_ago"] or 0 for rank in stepping)
        last_step_at = now - min(rank["last_step_ago"] or 0 for rank in stepping)
        if not attempt.first_progress or first_step_at < attempt.first_progress:
            attempt.first_progress = first_step_at
        if has_stepped:
            attempt.last_progress = max(last_step_at, attempt.first_progress)

    def _start(self, counts: list[_Count]) -> Start:
        """From the optimizers' state, or else from the log, or else as earlier attempts suggest."""
        counted = max(count.start_step for count in counts)
        has_state = any(count.start == "resumed" for count in counts)
        is_fresh = all(count.start == "fresh" for count in counts)
        saved_step = self._attempt.saved_step
        has_history = bool(saved_step) or any(each.last_step is not None for each in self._earlier)

        logged = self._logged_start(may_guess=has_state or has_history)
        # An optimizer that was made anew on the way has counted less than the log.
        if logged is not None and (not counted or logged > counted + _slack_at(counted)):
            return Start(logged, is_seen=True)
        if counted or is_fresh:
            log_may_correct_it = logged is None and self._did_log_show_steps() is True
            return Start(counted, is_seen=self._is_at_the_save(counted) or not log_may_correct_it)
        if not has_history:
            return Start(0, is_seen=not has_state)
        return Start(self._assumed_start(), is_seen=False)

    def _is_at_the_save(self, step: int) -> bool:
        saved_step = self._attempt.saved_step
        if not step or not saved_step:
            return False
        return abs(step - saved_step) <= _SLACK

    def _logged_start(self, *, may_guess: bool) -> int | None:
        """What the script says it resumed from. The guess is the log's lead over the count."""
        if not self._trusts_log():
            return None
        said = self._resumed_steps.distinct()
        if said:
            return max(said)
        if not may_guess or self._least_log_lead is None:
            return None
        saved_step = self._attempt.saved_step
        if saved_step and self._least_log_lead <= saved_step <= self._most_log_lead + _SLACK:
            return saved_step
        return self._least_log_lead

    def _assumed_start(self) -> int:
        if self._attempt.saved_step is not None:
            return self._attempt.saved_step
        for attempt in reversed(self._earlier):
            if attempt.last_step:
                return attempt.last_step
        return 0

    # Either kind

    def _trusts_log(self) -> bool:
        """Not one that counts batches, or that counts anew in each epoch."""
        if self._did_log_show_steps() is False:
            return False
        return not any(each.steps_wrapped for each in self._earlier)

    def _did_log_show_steps(self) -> bool | None:
        """By the last attempt that could compare its log with its count; None if none could."""
        for attempt in reversed(self._earlier):
            if attempt.log_shows_steps is not None:
                return attempt.log_shows_steps
        return None

    def _note_rate(self, now: float) -> None:
        attempt = self._attempt
        if attempt.last_step is None or attempt.first_step is None or attempt.last_progress is None:
            return
        recent = self._recent
        sample = _Sample(attempt.last_progress, attempt.last_step - attempt.first_step)
        if not recent or sample.steps != recent[-1].steps:
            recent.append(sample)
        while len(recent) > 2 and now - recent[0].at > _RATE_OVER:
            recent.popleft()

        seconds = recent[-1].at - recent[0].at
        steps = recent[-1].steps - recent[0].steps
        if seconds > 0 and steps > 0:
            attempt.steps_per_second = float(f"{steps / seconds:.3g}")  # to three digits


def _if_known(step: int | None) -> list[int]:
    return [] if step is None else [step]


def _stepping(ranks: list[RankReport]) -> list[RankReport]:
    return [rank for rank in ranks if rank["steps"]]


def _most_steps(ranks: list[RankReport]) -> int:
    return max((rank["steps"] for rank in ranks), default=0)


def _slack_at(step: int) -> float:
    return _SLACK + step / _ONE_MORE_IN


def _shows_its_start(report: Report) -> bool:
    """Whether the log's first step is surely one of training."""
    if report["resumed_step"] is not None or not report["running"]:
        return True
    if report["loss"] is not None:
        return report["advances"] > 1
    return report["advances"] > _SLACK  # a few steps with no loss may be a bar that prepares data
