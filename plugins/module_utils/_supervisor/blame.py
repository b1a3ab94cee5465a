"""Puts each attempt that a host has ended into that host's history."""

from __future__ import annotations

import logging

from .._history import store
from .._history.protocol import NewEvent
from . import policy
from .journal import Attempt, Journal
from .out_list import identities_of
from .settings import Settings

log = logging.getLogger("supervisor")


def record_end(journal: Journal, settings: Settings, attempt: Attempt) -> None:
    """For the last attempt. It is safe to do this twice, and nothing here harms the run."""
    event = event_for(journal, attempt)
    if event is None or attempt.host is None:
        return
    try:
        identity = identities_of(settings, journal)[attempt.host]
        for problem in store.record(identity, attempt.host, event):
            journal.warn(problem.message)
    except Exception:
        log.exception("the history of %s was not updated", attempt.host)


def event_for(journal: Journal, attempt: Attempt) -> NewEvent | None:
    """None if the job's own fault ended it. Only an error counts toward a repeat offender."""
    if attempt.host is None or attempt.cause is None:
        return None
    is_to_blame = policy.is_hosts_fault(journal.counted)
    if not is_to_blame and attempt.cause not in policy.HOSTS_OR_JOBS:
        return None
    account = policy.account_of(attempt)
    event = NewEvent(
        code="attempt_ended",
        message=f"Attempt {attempt.number} of {journal.name} ended with {account}",
        severity="warning",
        cause=attempt.cause,
        run=journal.name,
        key=journal.attempt_id(attempt),
    )
    lost = [host for host in attempt.hosts if journal.suspects.get(host) == "node_lost"]
    is_outage = len(lost) > 1 and len(lost) > len(attempt.hosts) / 2
    if is_to_blame and not is_outage:
        event["severity"] = "error"
    # Not for the other causes: a job's own bug may end each attempt after some steps.
    if attempt.cause in policy.HOST_FAULTS and attempt.first_progress:
        event["trained_at"] = attempt.first_progress
    return event
