"""Tells a URL what happens to a run. The URL is a secret, so no message holds it."""

from __future__ import annotations

import json
import time
import urllib.error
import urllib.request
from dataclasses import asdict
from http.client import HTTPException

from .._common.findings import Finding, Json
from .journal import Journal
from .policy import account_of

_PAUSES = (0, 1, 4)
_TIMEOUT = 5


def message(journal: Journal, event: str) -> Json:
    """Chat services show `text`."""
    last = journal.attempts[-1] if journal.attempts else None
    if event == "restart" and last:
        text = f"is restarting after {account_of(last)}"
    elif event == "waiting":
        text = f"is waiting for a host. {journal.waiting}"
    else:
        text = "is done." if event == "done" else f"is over. {journal.reason}"
    details = {
        name: getattr(last, name, None) for name in ("cause", "host", "evidence", "last_step")
    }
    head = {
        "run": journal.name,
        "event": event,
        "status": journal.status,
        "attempt": last.number if last else 0,
    }
    return {**head, **details, "text": f"The run {journal.name} {text}"}


def message_of(journal: Journal, finding: Finding) -> Json:
    """The event is the finding's code."""
    details = {
        "cause": None,
        "host": finding.host,
        "evidence": finding.message,
        "finding": asdict(finding),
    }
    return {
        **message(journal, finding.code),
        **details,
        "text": f"The run {journal.name}: {finding}",
    }


def post(url: str, body: Json) -> str | None:
    """Returns what went wrong, if every try did."""
    problem = None
    for pause in _PAUSES:
        time.sleep(pause)
        try:
            request = urllib.request.Request(
                url, json.dumps(body).encode(), {"Content-Type": "application/json"}
            )
            with urllib.request.urlopen(request, timeout=_TIMEOUT):
                return None
        except urllib.error.HTTPError as error:
            problem = f"HTTP {error.code}"
        except (OSError, HTTPException, ValueError) as error:
            cause = getattr(error, "reason", error)
            problem = getattr(cause, "strerror", None) or type(cause).__name__
    return problem
