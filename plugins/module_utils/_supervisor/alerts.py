"""Makes the monitors' findings known: in the attempt, the log and the webhook.

They are kept with the attempt, apart from the run's other findings, which a flood of them would
push out. So they clear with the attempt, and those that held at its end stay in its history.
"""

from __future__ import annotations

import logging
import math
import time
from dataclasses import replace
from typing import NamedTuple

from .._common.findings import Finding, as_dicts, from_dicts, worst_first
from .._common.text import count, some
from .journal import Attempt
from .notifier import Notifier

_MOST_OF_A_CODE = 5  # one more finding stands for the rest
_NEWS_AFTER = 300  # seconds; what comes back sooner than this is not told again
_REST_EVERY = 20  # seconds between two messages about the rest of a code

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
        self._rest_told_at: dict[str, float] = {}  # by code

    def update(self, findings: list[Finding], now: float) -> None:
        """`findings` are all that hold now."""
        shown = []
        for alike in self._by_code(findings):
            few, rest = alike[:_MOST_OF_A_CODE], alike[_MOST_OF_A_CODE:]
            for finding in self._news_among(few, now):
                self._notifier.tell(finding)
            shown += few
            if rest:
                self._tell_rest(rest, now)
                shown.append(_one_for(rest))
        if shown != self._shown:
            self._store(shown)

    def _tell_rest(self, rest: list[Finding], now: float) -> None:
        """A flood is told in few messages, and a host that joins it later is still told."""
        code = rest[0].code
        if now - self._rest_told_at.get(code, -math.inf) < _REST_EVERY:
            return
        news = self._news_among(rest, now)
        if news:
            self._rest_told_at[code] = now
            self._notifier.tell(news[0] if len(news) == 1 else _one_for(news))

    def _news_among(self, findings: list[Finding], now: float) -> list[Finding]:
        """Notes them all as seen."""
        news = []
        for finding in findings:
            if now - self._last_seen_at.get(_topic(finding), -math.inf) > _NEWS_AFTER:
                news.append(finding)
            self._last_seen_at[_topic(finding)] = now
        return news

    def _store(self, shown: list[Finding]) -> None:
        topics = set(map(_topic, shown))
        for topic in map(_topic, self._shown):
            if topic not in topics:
                log.info("%s has cleared on %s", topic.code, topic.host or "the run")
        self._shown = shown
        self._attempt.findings = as_dicts(map(self._notifier.without_secrets, shown))

    def _by_code(self, findings: list[Finding]) -> list[list[Finding]]:
        """The worst first, and then those that are shown, so that they keep their places."""
        shown = set(map(_topic, self._shown))
        shown_first = sorted(findings, key=lambda each: _topic(each) not in shown)
        by_code: dict[str, list[Finding]] = {}
        for finding in worst_first(shown_first):
            by_code.setdefault(finding.code, []).append(finding)
        return list(by_code.values())


def _topic(finding: Finding) -> _Topic:
    return _Topic(finding.code, finding.host, finding.severity)


def _one_for(rest: list[Finding]) -> Finding:
    hosts = [finding.host for finding in rest if finding.host]
    message = f"The same on {count(len(hosts), 'more host')}: {some(hosts)}. {rest[0].message}"
    return replace(rest[0], message=message, host=None)
