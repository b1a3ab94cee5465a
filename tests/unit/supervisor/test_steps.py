"""Where an attempt began, and whether that is a loss."""

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import losses
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.journal import (
    Attempt,
    Journal,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.protocol import lost_report
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.steps import Steps

FRESH = {"start": "fresh"}
LOADED = {"start": "resumed"}
UNKNOWN = {"start": "unknown"}


def adam(start_step):
    return {"start": "resumed", "start_step": start_step}


def train(journal, steps, optimizer=None, logs=None, host="a", pattern=False, **attempt):
    """`logs` turns the count of steps in this process into the step that the log shows."""
    attempt = Attempt(journal.next_number, [host], 0, **attempt)
    tracker = Steps(attempt, journal.before(attempt))
    journal.attempts.append(attempt)
    for count in range(10, steps + 1, 10):
        report = lost_report("") | {"running": True}
        if optimizer:
            rank = {
                "rank": 0,
                "steps": count,
                "collectives": 0,
                "start_step": 0,
                "uses_trainkit": False,
            }
            report["ranks"] = [
                rank | {"first_step_ago": count / 10, "last_step_ago": 0} | optimizer
            ]
        if logs:
            report |= {
                "step": logs(count),
                "first_step": logs(10),
                "advances": count // 10,
                "loss": 1.0,
            }
        tracker.note(host, report, count / 10, has_own_pattern=pattern, has_advanced=bool(logs))
    return attempt


def lost(journal):
    return losses.lost_progress(journal, journal.attempts[-1]) is not None


@pytest.mark.parametrize(
    ("first", "second", "last_step", "is_lost"),
    [
        ((FRESH, None), (adam(400), None), 450, False),
        ((FRESH, None), (FRESH, None), 50, True),
        ((FRESH, None), (LOADED, None), 550, False),  # assumed, as nothing shows where it began
        ((UNKNOWN, None), (UNKNOWN, None), 550, False),
        ((FRESH, lambda n: n), (LOADED, lambda n: 400 + n), 450, False),
        # Only the weights are loaded.
        ((FRESH, lambda n: n), (FRESH, lambda n: 400 + n), 450, False),
        ((UNKNOWN, lambda n: n), (UNKNOWN, lambda n: n), 50, True),
        # A log that counts anew in each epoch, and one that counts batches.
        ((FRESH, lambda n: n % 100), (LOADED, lambda n: n), 550, False),
        ((FRESH, lambda n: 8 * n), (adam(400), lambda n: 3200 + 8 * n), 450, False),
        ((None, lambda n: n), (None, lambda n: 400 + n), 450, False),
        ((None, lambda n: n), (None, lambda n: n), 50, True),
        ((None, lambda n: n % 300), (None, lambda n: n), 50, False),
    ],
)
def test_a_second_attempt(first, second, last_step, is_lost):
    journal = Journal("run", "id", {})
    train(journal, 500, *first)
    assert not lost(journal)
    assert (train(journal, 50, *second).last_step, lost(journal)) == (last_step, is_lost)


@pytest.mark.parametrize(
    ("start", "is_lost"), [(50_000, False), (49_990, False), (40_000, True), (0, True)]
)
def test_far_behind_the_save_that_it_was_given(start, is_lost):
    journal = Journal("run", "id", {})
    train(journal, 20, adam(start) if start else FRESH, saved_step=50_000)
    assert lost(journal) == is_lost


def test_a_log_that_is_read_late_still_shows_a_resume_from_the_save():
    journal = Journal("run", "id", {})
    train(journal, 230, FRESH, lambda n: n)
    assert train(journal, 50, LOADED, lambda n: 200 + n - 8, saved_step=200).resumed_from == 200


def test_a_crash_before_a_first_save_is_no_loss_unless_the_host_changed():
    journal = Journal("run", "id", {})
    train(journal, 30, FRESH)
    train(journal, 30, FRESH)
    assert not lost(journal)
    assert losses.checkpoint_at_risk(journal, ["spare"]).host == "a"
    train(journal, 30, FRESH, host="spare")
    assert losses.lost_progress(journal, journal.attempts[-1]).host == "spare"


def test_the_count_beats_a_misleading_log_and_a_users_pattern_beats_the_count():
    counted = train(Journal("run", "id", {}), 50, UNKNOWN, lambda n: 9000 + n)
    assert (counted.last_step, counted.steps_per_second) == (50, 10)
    logged = train(Journal("run", "id", {}), 50, UNKNOWN, lambda n: 9000 + n, pattern=True)
    assert logged.last_step == 9050
