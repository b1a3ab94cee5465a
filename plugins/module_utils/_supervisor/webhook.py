"""Tells a URL what happens to a run. The URL is a secret, so no message holds it."""

from __future__ import annotations

import json
import time
import urllib.error
import urllib.request
from http.client import HTTPException
from typing import TypedDict

from .._common.findings import Finding, FindingDict
from .journal import Journal, Status
from .policy import account_of

_PAUSES = (0, 1, 4)  # seconds before each try
_TIMEOUT = 5  # seconds


class _EveryMessage(TypedDict):
    run: str
    event: str  # "restart", "moved", "waiting", the status at the end, or a finding's code
    status: Status
    attempt: int  # the number of the last one; 0 before the first
    # These four are the last attempt's, but a finding gives its own host and evidence.
    cause: str | None
    host: str | None
    evidence: str | None
    last_step: int | None
    text: str  # what chat services show


class Message(_EveryMessage, total=False):
    """The body of the POST."""

    finding: FindingDict  # if the event is one


def message(journal: Journal, event: str) -> Message:
    body = Message(
        run=journal.name,
        event=event,
        status=journal.status,
        attempt=0,
        cause=None,
        host=None,
        evidence=None,
        last_step=None,
        text=f"The run {journal.name} {_news(journal, event)}",
    )
    if journal.attempts:
        last = journal.attempts[-1]
        body["attempt"] = last.number
        body["cause"] = last.cause
        body["host"] = last.host
        body["evidence"] = last.evidence
        body["last_step"] = last.last_step
    return body


def message_of(journal: Journal, finding: Finding) -> Message:
    return {
        **message(journal, finding.code),
        "cause": None,
        "host": finding.host,
        "evidence": finding.message,
        "finding": finding.as_dict(),
        "text": f"The run {journal.name}: {finding}",
    }


def post(url: str, body: Message) -> str | None:
    """Returns what went wrong, if every try did."""
    problem = None
    for pause in _PAUSES:
        time.sleep(pause)
        problem = _post_once(url, json.dumps(body).encode())
        if problem is None:
            break
    return problem


def _news(journal: Journal, event: str) -> str:
    if event == "restart" and journal.attempts:
        return f"is restarting after {account_of(journal.attempts[-1])}"
    if event == "moved" and journal.attempts:
        return f"has stopped for a planned move. {journal.attempts[-1].evidence}"
    if event == "waiting":
        return f"is waiting for a host. {journal.waiting}"
    if event == "done":
        return "is done."
    return f"is over. {journal.reason}"


def _post_once(url: str, content: bytes) -> str | None:
    try:
        request = urllib.request.Request(url, content, {"Content-Type": "application/json"})
        with urllib.request.urlopen(request, timeout=_TIMEOUT):
            return None
    except urllib.error.HTTPError as error:
        return f"HTTP {error.code}"
    except (OSError, HTTPException, ValueError) as error:
        # Not the error's own text, which may quote the URL.
        cause = getattr(error, "reason", error)
        return getattr(cause, "strerror", None) or type(cause).__name__
