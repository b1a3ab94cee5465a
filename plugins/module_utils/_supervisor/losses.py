"""Whether training has lost what it had, or is about to. Nothing here does anything."""

from __future__ import annotations

from .._common.findings import Finding
from .._common.text import some
from .checkpoints.catalog import is_empty
from .host_lists import without
from .journal import Attempt, Journal

# A start is far behind a save if it lacks this share of its steps, kept between few and many.
_FAR_SHARE = 0.25
_FEW_STEPS = 5
_MANY_STEPS = 1000
_SURELY_SAVED_BY = 100  # steps, for a run of whose saves nothing is known
_LONG_ENOUGH_TO_SAVE = 60  # seconds, for a run that shows no steps

_SET_CHECKPOINT_DIR = "set checkpoint_dir to the folder that it saves to."


def lost_progress(journal: Journal, attempt: Attempt) -> Finding | None:
    """For an attempt that was seen to begin far behind what was saved."""
    start = attempt.resumed_from
    if start is None:
        return None
    earlier = [each for each in journal.before(attempt) if each.last_step is not None]
    if _was_given_a_save(journal, attempt):
        expected = _save_passed_over(start, attempt)
        fix = "Check that the script resumes from what is in checkpoint_dir."
    else:
        expected = _steps_passed_over(start, attempt, earlier)
        fix = f"Check that the script saves and resumes, and {_SET_CHECKPOINT_DIR}"
    if expected is None:
        return None
    message = f"Attempt {attempt.number} began at step {start}, though {expected}."
    return Finding("progress_lost", message, fix, "warning", _likeliest_host(attempt, earlier))


def checkpoint_at_risk(journal: Journal, hosts: list[str]) -> Finding | None:
    """For the launch on `hosts`, if it leaves out a host whose disk nothing has copied."""
    left_out = without(journal.last_hosts, hosts)
    if not left_out or not any(map(_may_have_saved, journal.comparable)):
        return None
    if any(attempt.uses_trainkit for attempt in journal.comparable):
        return None  # it keeps copies of its own, and raises where it cannot resume

    catalog = journal.checkpoints
    if catalog is None:
        why = "it has no checkpoint_dir"
    elif all(map(is_empty, catalog.saves)):
        why = f"the script has saved nothing to {catalog.folder}"
    else:
        return None
    message = (
        f"The run goes on without {some(left_out)}, which may hold its only checkpoint, as {why}."
    )
    fix = f"Unless the script saves to shared storage, {_SET_CHECKPOINT_DIR}"
    return Finding("checkpoint_at_risk", message, fix, "warning", left_out[0])


def _was_given_a_save(journal: Journal, attempt: Attempt) -> bool:
    if attempt.saved_step is not None:
        return True
    if journal.checkpoints is None:
        return False
    save = journal.checkpoints.numbered(attempt.snapshot)
    return save is not None and not is_empty(save)


def _save_passed_over(start: int, attempt: Attempt) -> str | None:
    if attempt.saved_step is not None and _is_far_behind(start, attempt.saved_step):
        return f"its hosts had the save of step {attempt.saved_step}"
    return None


def _steps_passed_over(start: int, attempt: Attempt, earlier: list[Attempt]) -> str | None:
    if not earlier:
        return None
    last = earlier[-1]
    if last.resumed_from is not None and _is_far_behind(start, last.resumed_from):
        return f"attempt {last.number} had resumed from step {last.resumed_from}"
    if _has_started_over(start, earlier, has_moved=last.hosts != attempt.hosts):
        return f"attempt {last.number} had come to step {last.last_step}"
    return None


def _likeliest_host(attempt: Attempt, earlier: list[Attempt]) -> str:
    """The one that lacked the checkpoint: a newcomer, or else that of node rank 0."""
    if earlier:
        for host in attempt.hosts:
            if host not in earlier[-1].hosts:
                return host
    return attempt.hosts[0]


def _is_far_behind(start: int, saved_step: int) -> bool:
    """A save's step is known only roughly, the more so if it is written in the background."""
    tolerance = max(_FEW_STEPS, min(saved_step * _FAR_SHARE, _MANY_STEPS))
    return saved_step - start > tolerance


def _has_started_over(start: int, earlier: list[Attempt], *, has_moved: bool) -> bool:
    first_start = min(each.first_step or 0 for each in earlier)
    steps_lost = (earlier[-1].last_step or 0) - start
    enough = _FEW_STEPS if has_moved else _SURELY_SAVED_BY
    return start <= first_start and steps_lost > enough


def _may_have_saved(attempt: Attempt) -> bool:
    return attempt.last_progress is not None or attempt.seconds > _LONG_ENOUGH_TO_SAVE
