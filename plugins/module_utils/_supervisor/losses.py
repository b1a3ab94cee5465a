"""Whether training has lost what it had, or is about to. Nothing here does anything."""

from __future__ import annotations

from .._common.findings import Finding
from .._common.text import some
from .checkpoints.catalog import is_empty
from .journal import Attempt, Journal

_FEW_STEPS = 5
_MANY_STEPS = 1000
_SURELY_SAVED_BY = 100  # steps, for a run of whose saves nothing is known
_LONG_ENOUGH_TO_SAVE = 60  # seconds, for a run that shows no steps


def lost_progress(journal: Journal, attempt: Attempt) -> Finding | None:
    """For an attempt that was seen to begin far behind what was saved."""
    start = attempt.resumed_from
    earlier = [each for each in journal.before(attempt) if each.last_step is not None]
    if start is None:
        return None
    head = f"Attempt {attempt.number} began at step {start}"
    stand_ins = [host for host in attempt.hosts if earlier and host not in earlier[-1].hosts]
    host = next(iter(stand_ins), attempt.hosts[0])

    if _has_saves(journal, attempt):
        if attempt.saved_step is None or not _is_far_behind(start, attempt.saved_step):
            return None
        message = f"{head}, though its hosts had the save of step {attempt.saved_step}."
        fix = "Check that the script resumes from what is in checkpoint_dir."
        return Finding("progress_lost", message, fix, "warning", host)
    if not earlier:
        return None

    last = earlier[-1]
    if last.resumed_from is not None and _is_far_behind(start, last.resumed_from):
        message = f"{head}, though attempt {last.number} had resumed from step {last.resumed_from}."
    elif _has_started_over(start, earlier, has_moved=last.hosts != attempt.hosts):
        message = f"{head}, though attempt {last.number} had come to step {last.last_step}."
    else:
        return None
    fix = "Check that the script saves and resumes, and set checkpoint_dir to the folder that it saves to."
    return Finding("progress_lost", message, fix, "warning", host)


def checkpoint_at_risk(journal: Journal, hosts: list[str]) -> Finding | None:
    """For the launch on `hosts`, if it leaves out a host whose disk nothing has copied."""
    if not journal.attempts:
        return None
    left_out = [host for host in journal.attempts[-1].hosts if host not in hosts]
    comparable = [each for each in journal.attempts if each.number >= journal.comparable_from]
    if not left_out or not any(map(_may_have_saved, comparable)):
        return None
    if any(each.uses_trainkit for each in comparable):
        return None  # it keeps copies of its own, and raises where it cannot resume
    catalog = journal.checkpoints
    if catalog and not all(map(is_empty, catalog.saves)):
        return None
    why = (
        f"the script has saved nothing to {catalog.folder}"
        if catalog
        else "it has no checkpoint_dir"
    )
    message = (
        f"The run goes on without {some(left_out)}, which may hold its only checkpoint, as {why}."
    )
    fix = "Unless the script saves to shared storage, set checkpoint_dir to the folder that it saves to."
    return Finding("checkpoint_at_risk", message, fix, "warning", left_out[0])


def _has_saves(journal: Journal, attempt: Attempt) -> bool:
    save = journal.checkpoints and journal.checkpoints.numbered(attempt.snapshot)
    return attempt.saved_step is not None or bool(save and not is_empty(save))


def _is_far_behind(start: int, saved_step: int) -> bool:
    """A save's step is known only roughly, the more so if it is written in the background."""
    return saved_step - start > max(_FEW_STEPS, min(saved_step / 4, _MANY_STEPS))


def _has_started_over(start: int, earlier: list[Attempt], *, has_moved: bool) -> bool:
    first_start = min(each.first_step or 0 for each in earlier)
    steps_lost = (earlier[-1].last_step or 0) - start
    enough = _FEW_STEPS if has_moved else _SURELY_SAVED_BY
    return start <= first_start and steps_lost > enough


def _may_have_saved(attempt: Attempt) -> bool:
    seconds = (attempt.ended or attempt.started) - attempt.started
    return attempt.last_progress is not None or seconds > _LONG_ENOUGH_TO_SAVE
