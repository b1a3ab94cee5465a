"""Makes the monitors' findings known: in the attempt, the log and the webhook.

They are kept with the attempt, apart from the run's other findings, which a flood of them would
push out. So they clear with the attempt, and those that held at its end stay in its history.
"""

from __future__ import annotations

import logging
import time
from dataclasses import replace
from typing import NamedTuple

from .._common.findings import Finding, as_dicts, from_dicts, worst_first
from .._common.text import count, some
from .journal import Attempt
from .notifier import Notifier

_MOST_OF_A_CODE = 5  # one more finding stands for the rest
_NEWS_AFTER = 300  # seconds; what comes back sooner than this is not told again

log = logging.getLogger("supervisor")


class _Topic(NamedTuple):
    """Findings that agree in these are the same news, however they are worded."""

    code: str
    host: str | None
    severity: str


class Alerts:
    def __init__(self, attempt: Attempt, notifier: Notifier) -> None:
        self._attempt = attempt
        self._notifier = notifier
        self._shown: list[Finding] = from_dicts(attempt.findings)
        # An earlier supervisor has told what the attempt holds.
        self._last_seen_at = dict.fromkeys(map(_topic, self._shown), time.monotonic())

    def update(self, findings: list[Finding], now: float) -> None:
        """`findings` are all that hold now."""
        shown = self._few_of(findings)
        if shown != self._shown:
            self._store(shown)
        for finding in shown:
            last_seen_at = self._last_seen_at.get(_topic(finding))
            if last_seen_at is None or now - last_seen_at > _NEWS_AFTER:
                self._notifier.tell(finding)
            self._last_seen_at[_topic(finding)] = now

    def _store(self, shown: list[Finding]) -> None:
        topics = set(map(_topic, shown))
        for topic in map(_topic, self._shown):
            if topic not in topics:
                log.info("%s has cleared on %s", topic.code, topic.host or "the run")
        self._shown = shown
        self._attempt.findings = as_dicts(map(self._notifier.without_secrets, shown))

    def _few_of(self, findings: list[Finding]) -> list[Finding]:
        """The worst first, and then those that were told, so that a flood is told once."""
        told_first = sorted(findings, key=lambda each: _topic(each) not in self._last_seen_at)
        by_code: dict[str, list[Finding]] = {}
        for finding in worst_first(told_first):
            by_code.setdefault(finding.code, []).append(finding)

        few = []
        for alike in by_code.values():
            few += alike[:_MOST_OF_A_CODE]
            if len(alike) > _MOST_OF_A_CODE:
                few.append(_one_for(alike[_MOST_OF_A_CODE:]))
        return few


def _topic(finding: Finding) -> _Topic:
    return _Topic(finding.code, finding.host, finding.severity)


def _one_for(rest: list[Finding]) -> Finding:
    hosts = [finding.host for finding in rest if finding.host]
    message = f"The same on {count(len(hosts), 'more host')}: {some(hosts)}. {rest[0].message}"
    return replace(rest[0], message=message, host=None)
