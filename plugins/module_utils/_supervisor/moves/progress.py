"""How far a move has come, as a run's journal shows it. Nothing here does anything."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple, TypedDict

from ..._common.findings import Finding
from ..._common.text import count, some
from .. import losses
from ..host_lists import without
from ..journal import Attempt, Journal

_START_IS_KNOWN_BY = 10  # seconds after the first step, if it ever is
_HAS_STARTED_BY = 30  # seconds after its launch, for a run that never shows progress


class MovedRun(TypedDict):
    """One run's leaving of one host."""

    run: str
    host: str
    spare: str | None  # that has its rank now; None if the run has ended instead
    status: str  # the run's
    left_at: int | None  # the last step on the host; None if it is not known
    resumed_from: int | None  # the step from which it went on; None likewise


class Progress(NamedTuple):
    waits_for: str | None  # a sentence; None once there is nothing to wait for
    moved: list[MovedRun]
    findings: list[Finding]


def progress_of(
    journal: Journal, hosts: list[str], asked_at: float, now: float, *, force: bool
) -> Progress:
    """Of the request that was made at `asked_at`, to leave `hosts`."""
    name = journal.name
    on_hosts = [each for each in journal.counted if not set(hosts).isdisjoint(each.hosts)]
    left = on_hosts[-1] if on_hosts else None
    later = [each for each in journal.counted if left and each.number > left.number]
    is_running = journal.status == "running"

    holdup = journal.holdup
    if is_running and holdup and holdup["asked_at"] >= asked_at:
        finding = Finding.from_dict(holdup["finding"])
        if finding.severity == "error":
            return Progress(None, [], [finding])
        return Progress(finding.message, [], [])
    if is_running and left and left.ended is None:
        if journal.move_ending(left):
            return Progress(f"The run {name} saves and stops on {some(hosts)}.", [], [])
        return Progress(f"The run {name} looks for a spare for {some(hosts)}.", [], [])
    if is_running and not set(hosts).isdisjoint(journal.claimed):
        return Progress(f"The run {name} still counts on {some(hosts)}.", [], [])
    if left is None:
        return Progress(None, [], [])

    for attempt in later:
        if trains_again(journal, attempt, now):
            findings = [account_of_move(journal, left, attempt)]
            findings += _save_left_behind(journal, left, attempt, force=force)
            return Progress(None, _moved(journal, hosts, left, attempt), findings)
    if is_running and left.cause == "stopped":
        return Progress(f"The run {name} has stopped, and lets go of its hosts.", [], [])
    if is_running:
        waiting = f"The run {name} has left {some(hosts)}, and does not train again yet."
        return Progress(f"{waiting} {journal.waiting or ''}".strip(), [], [])
    return Progress(None, _moved(journal, hosts, left, None), _after_the_end(journal, left))


def trains_again(journal: Journal, attempt: Attempt, now: float) -> bool:
    """Whether it has taken a step, and all that will be known of its start is known."""
    if attempt.cause == "none":
        return True
    if attempt.first_progress is not None:
        has_told = attempt.resumed_from is not None or attempt.ended is not None
        return has_told or now - attempt.first_progress > _START_IS_KNOWN_BY
    if any(each.first_progress for each in journal.counted):
        return False
    return attempt.ended is None and now - attempt.started > _HAS_STARTED_BY


def account_of_move(journal: Journal, left: Attempt, arrived: Attempt) -> Finding:
    """A warning if steps are repeated, or if that cannot be told."""
    gone = without(left.hosts, arrived.hosts)
    new = without(arrived.hosts, left.hosts)
    message = (
        f"The run {journal.name} left {some(gone or left.hosts)} at {_step(left.last_step)}, "
        f"and went on from {_step(arrived.resumed_from)} on {some(new or arrived.hosts)}."
    )
    if left.last_step is None or arrived.resumed_from is None:
        fix = "See in its log whether it resumed from its last save."
        return Finding("run_moved", message, fix, "warning")
    repeated = left.last_step - arrived.resumed_from
    if not left.observed:
        message += " Steps that its log does not show are not counted."
    if repeated <= 0 and not left.observed:
        return Finding("run_moved", message, "Nothing, if the script saves on SIGTERM.", "info")
    if repeated <= 0:
        return Finding("run_moved", message, "Nothing: no step was lost.", "info")
    fix = "To lose none, let the script save on SIGTERM. Else wait_for_save keeps them few."
    return Finding("run_moved", f"{message} It repeats {count(repeated, 'step')}.", fix, "warning")


def _step(step: int | None) -> str:
    if step is None:
        return "an unknown step"
    return f"step {step}"


def _save_left_behind(
    journal: Journal, left: Attempt, arrived: Attempt, *, force: bool
) -> list[Finding]:
    """An error keeps whoever asked from wiping the disk that may have the only save."""
    loss = losses.lost_progress(journal, arrived) or _older_save_taken(left, arrived)
    if loss is None:
        return []
    if journal.checkpoints or force:
        return [loss]
    gone = without(left.hosts, arrived.hosts)
    message = f"The run {journal.name} has lost its progress. {loss.message}"
    fix = f"Its save may be on {some(gone)}. Stop the run, copy that to its hosts, and restart it."
    return [replace(loss, message=message, fix=fix, severity="error")]


def _older_save_taken(left: Attempt, arrived: Attempt) -> Finding | None:
    """A spare may have one from an earlier stay."""
    saved, start = left.trainkit_saved_step, arrived.resumed_from
    if saved is None or start is None or start >= min(saved, left.last_step or 0):
        return None
    message = f"Attempt {arrived.number} began at step {start}, though step {saved} was saved."
    return Finding("progress_lost", message, "See in its log what trainkit found.", "warning")


def _after_the_end(journal: Journal, left: Attempt) -> list[Finding]:
    if journal.status == "done":
        message = f"The run {journal.name} has finished at {_step(left.last_step)}, and not moved."
        fix = "If that is too early, the script makes its done_file on SIGTERM. Restart it without."
        return [Finding("run_not_moved", message, fix, "warning")]
    message = f"The run {journal.name} is over, at {_step(left.last_step)}. {journal.reason}"
    if left.cause == "moved" and journal.status != "stopped":
        fix = "Keep the host's disk, which has its last save. Put it back, and restart the run."
        return [Finding("move_failed", message, fix)]
    fix = "Restart the run when it has its hosts again."
    return [Finding("run_not_moved", message, fix, "warning")]


def _moved(
    journal: Journal, hosts: list[str], left: Attempt, arrived: Attempt | None
) -> list[MovedRun]:
    moved = []
    for node_rank, host in enumerate(left.hosts):
        if host not in hosts:
            continue
        entry = MovedRun(
            run=journal.name,
            host=host,
            spare=None,
            status=journal.status,
            left_at=left.last_step,
            resumed_from=None,
        )
        if arrived:
            entry["spare"] = arrived.hosts[node_rank]
            entry["resumed_from"] = arrived.resumed_from
        moved.append(entry)
    return moved
