"""Makes known what happens to a run: in its journal, its log and its webhook."""

from __future__ import annotations

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from .._common.codes.every import Code
from .._common.findings import Finding
from . import masking, webhook
from .journal import Journal
from .settings import Settings

# Each of these is an event. Any other finding is a state, and is told when it begins.
_TOLD_EACH_TIME: tuple[Code, ...] = (
    "progress_lost",
    "checkpoint_at_risk",
    "checkpoint_rejected",
    "run_moved",
)
_MOST_REASONS_TO_WAIT = 4

log = logging.getLogger("supervisor")


class _Occasion(NamedTuple):
    code: Code
    host: str | None
    next_attempt: int


class Notifier:
    """No method but `finish` waits for the webhook."""

    def __init__(self, journal: Journal, settings: Settings) -> None:
        self._journal = journal
        self._settings = settings
        self._sender = ThreadPoolExecutor(max_workers=1)  # one, so that events keep their order
        self._told: set[_Occasion] = set()

    def masked(self, text: str) -> str:
        return masking.masked(text, masking.secrets_in(self._settings["env"]))

    def without_secrets(self, finding: Finding) -> Finding:
        return replace(finding, message=self.masked(finding.message))

    def event(self, event: str, journal: Journal | None = None) -> None:
        """`journal` stands in for the run's own, which does not yet show the run's end."""
        self._send(webhook.message(journal or self._journal, event))

    def finding(self, finding: Finding) -> None:
        """A state that comes and goes is told once in each attempt."""
        finding = self.without_secrets(finding)
        is_repeat = finding in self._journal.findings
        self._journal.note(finding)
        if is_repeat:
            return
        occasion = _Occasion(finding.code, finding.host, self._journal.next_number)
        if occasion in self._told and finding.code not in _TOLD_EACH_TIME:
            return
        self._told.add(occasion)
        self.tell(finding)

    def tell(self, finding: Finding) -> None:
        """Only in the log and the webhook."""
        finding = self.without_secrets(finding)
        log.warning("%s", finding)
        if finding.severity != "info":
            self._send(webhook.message_of(self._journal, finding))

    def waiting(self, problems: list[Finding]) -> None:
        """With no problems, the run no longer waits."""
        if not problems:
            self._journal.waiting = None
            return
        was_waiting = self._journal.waiting is not None
        reasons = [problem.message for problem in problems[:_MOST_REASONS_TO_WAIT]]
        self._journal.waiting = self.masked(" ".join(reasons))
        if not was_waiting:
            log.warning("waiting: %s", self._journal.waiting)
            self.event("waiting")

    def finish(self) -> None:
        """Returns when all has been sent."""
        self._sender.shutdown()

    def _send(self, message: webhook.Message) -> None:
        url = self._settings["webhook"]
        if url:
            self._sender.submit(self._post, url, message)

    def _post(self, url: str, message: webhook.Message) -> None:
        problem = webhook.post(url, message)
        if problem:
            event = message["event"]
            self._journal.warn(f"The webhook did not take the event {event}: {problem}.")
