"""Follows one attempt on a node: whether it runs, what its log says and what its ranks count."""

from __future__ import annotations

import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from ..._common import processes
from ..._common.findings import FleetError
from ..._training_log.crash_log import CrashLog
from .. import masking
from ..hangs.node.inspector import Inspector
from ..protocol import Job, Report
from ..stragglers.node.samples import SampleReader
from . import observed
from .files import NodeFiles
from .job_files import JobFiles
from .keeper import keeper_of
from .log_follower import LogFollower

_POLL = 0.02  # seconds
_FIRST_STEPS = 2  # each is reported at once, as they end the time for starting up


class State(NamedTuple):
    """As in a Report."""

    launched: bool
    running: bool
    exit_code: int | None


class Reporter:
    def __init__(self, files: NodeFiles, attempt_id: str, job: Job) -> None:
        self.attempt_id = attempt_id
        self._files = files
        self._secrets = masking.secrets_in(job["env"])
        self.inspector = Inspector(attempt_id, self._secrets)
        self._job_files = JobFiles(job)
        log = CrashLog(job["nan_pattern"], job["progress_pattern"])
        self._follower = LogFollower(files.log(attempt_id), log, self._secrets)
        self._samples = SampleReader(observed.prefix_of(attempt_id))
        self._closing_since: float | None = None
        self._keep_fingerprints()

    def report(self, job: Job, seconds: float, is_wanted: Callable[[], bool]) -> Report:
        """As soon as the attempt has ended or made a first step, or after `seconds`."""
        asked_at = time.time()
        state = self._await_news(seconds, is_wanted)
        if not self._files.masks.exists():
            self._keep_fingerprints()

        # The log first: a step that it shows has then been counted too.
        follower = self._follower
        follower.catch_up(to_the_end=not state.running)
        ranks = observed.ranks_of(self.attempt_id)
        cause, evidence = follower.log.cause()
        frozen = []
        if not seconds:  # too costly for every report
            frozen = processes.frozen(self.attempt_id)
        seen = self._job_files.look(job, is_last=not state.running or not seconds)
        return Report(
            launched=state.launched,
            running=state.running,
            exit_code=state.exit_code,
            ranks=[rank.report() for rank in ranks],
            frozen=frozen,
            heartbeat=seen.heartbeat,
            done_file=seen.done_file,
            inspection=None,
            vitals=None,
            arrivals=self._samples.arrivals(asked_at),
            hold=self._files.hold_state(),
            log=str(follower.path),
            log_size=follower.size,
            step=follower.log.step,
            first_step=follower.log.first_step,
            resumed_step=follower.log.resumed_step,
            loss=follower.log.loss,
            progress=follower.log.progress,
            advances=follower.log.advances,
            advanced_within=self._advanced_within(),
            nan=follower.log.reports_nan,
            cause=cause,
            evidence=evidence or follower.last_line,
            warning=follower.warning,
        )

    def _await_news(self, seconds: float, is_wanted: Callable[[], bool]) -> State:
        deadline = time.monotonic() + seconds
        log = self._follower.log
        logged_before = log.step
        seen_before = self.steps_seen()
        is_starting = seen_before < _FIRST_STEPS
        while True:
            state = self._state()
            if not state.running or time.monotonic() >= deadline or is_wanted():
                return state
            if is_starting and (log.step != logged_before or self.steps_seen() != seen_before):
                return state
            time.sleep(_POLL)

    def steps_seen(self) -> int:
        counted = [rank.steps for rank in observed.ranks_of(self.attempt_id)]
        return max([self._follower.log.advances, *counted])

    def _advanced_within(self) -> float | None:
        if self._follower.advanced_after is None:
            return None
        return time.monotonic() - self._follower.advanced_after

    def _state(self) -> State:
        is_kept = self._files.is_kept()  # first, as the keeper records the end before it lets go
        latest = self._files.latest_if_readable()
        self._follower.catch_up()
        self._end_closing_ranks()
        if latest.get("id") != self.attempt_id:
            return self._state_without_files(was_on_record=False)
        exit_code = latest.get("exit_code")
        if exit_code is None and not is_kept:
            return self._state_without_files(was_on_record=True)
        if exit_code is None and self._torchrun_is_exiting():
            exit_code = 1  # it takes a second more to say so itself
        if exit_code == 0 and self._files.was_interrupted(self.attempt_id):
            exit_code = -signal.SIGTERM
        return State(launched=True, running=exit_code is None, exit_code=exit_code)

    def _torchrun_is_exiting(self) -> bool:
        """Its line counts only if no rank is left, as a rank may have printed it."""
        if self._follower.torchrun_gave_up and processes.ranks_of(self.attempt_id):
            self._follower.torchrun_gave_up = False
        return self._follower.torchrun_gave_up

    def _state_without_files(self, was_on_record: bool) -> State:
        """The attempt may be alive though its files were deleted."""
        if keeper_of(self.attempt_id):
            self._files.make_folder()  # for the keeper's last word
            return State(launched=True, running=True, exit_code=None)
        latest = self._files.latest_if_readable()  # it may have said that just now
        if latest.get("id") == self.attempt_id:
            return State(launched=True, running=False, exit_code=latest.get("exit_code"))
        return State(launched=was_on_record, running=False, exit_code=None)

    def _end_closing_ranks(self) -> None:
        """torchrun would wait 30 s for a rank that handles SIGTERM and hangs in a collective."""
        if not self._follower.closing:
            return
        if self._closing_since is None:
            self._closing_since = time.monotonic()
        if time.monotonic() - self._closing_since >= processes.GRACE:
            left = self._follower.closing.intersection(processes.ranks_of(self.attempt_id))
            processes.send(sorted(left), signal.SIGKILL)
            self._follower.closing.clear()

    def _keep_fingerprints(self) -> None:
        with suppress(OSError, FleetError):
            self._files.add_fingerprints(masking.fingerprints_of(self._secrets, self._files.run))
