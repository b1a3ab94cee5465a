"""Makes known what happens to a run: in its journal, its log and its webhook."""

from __future__ import annotations

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from .._common.findings import Finding, Json
from . import masking, webhook
from .journal import Journal

# Each of these is an event. Any other finding is a state, and is told when it begins.
_TOLD_EACH_TIME = ("progress_lost", "checkpoint_at_risk", "checkpoint_rejected")

log = logging.getLogger("supervisor")


class Notifier:
    def __init__(self, journal: Journal, settings: Json) -> None:
        self._journal = journal
        self._settings = settings
        self._sender = ThreadPoolExecutor(1)
        self._told: set[tuple[str, str | None, int]] = set()

    def masked(self, text: str) -> str:
        return masking.masked(text, masking.secrets_in(self._settings["env"]))

    def event(self, event: str, journal: Journal | None = None) -> None:
        self._send(webhook.message(journal or self._journal, event))

    def finding(self, finding: Finding) -> None:
        """A state that comes and goes is told once in each attempt."""
        finding = replace(finding, message=self.masked(finding.message))
        is_repeat = finding in self._journal.findings
        self._journal.note(finding)
        occasion = (finding.code, finding.host, self._journal.next_number)
        if is_repeat or (occasion in self._told and finding.code not in _TOLD_EACH_TIME):
            return
        self._told.add(occasion)
        log.warning("%s", finding)
        if finding.severity != "info":
            self._send(webhook.message_of(self._journal, finding))

    def waiting(self, problems: list[Finding]) -> None:
        """With no problems, the run no longer waits."""
        was_waiting = self._journal.waiting is not None
        self._journal.waiting = self.masked(" ".join(each.message for each in problems[:4])) or None
        if problems and not was_waiting:
            log.warning("waiting: %s", self._journal.waiting)
            self.event("waiting")

    def finish(self) -> None:
        """Returns when all has been sent."""
        self._sender.shutdown()

    def _send(self, body: Json) -> None:
        def send(url: str) -> None:
            if problem := webhook.post(url, body):
                self._journal.warn(
                    f"The webhook did not take the event {body['event']}: {problem}."
                )

        if self._settings["webhook"]:
            self._sender.submit(send, self._settings["webhook"])
