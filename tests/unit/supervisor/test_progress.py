import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.progress import Progress

USUAL = {
    "stall_timeout": None,
    "startup_timeout": 300,
    "heartbeat_file": None,
    "progress_pattern": None,
}


def stalls_at(events, until=9000, **settings):
    """The second of the stall, and its host. `events` has, by second, what a report gains."""
    quiet = {"progress": None, "heartbeat": 1, "log_size": 0, "done_file": False, "running": True}
    reports = {"a": quiet, "b": quiet}
    progress = Progress(0)
    for now in range(0, until, 5):
        for host in reports:
            reports[host] = {**reports[host], **events.get(now, {}).get(host, {})}
            progress.note(host, reports[host], now)
        stall = progress.stall(USUAL | settings, now)
        if stall:
            return now, stall.host
    return None


def steps(*seconds):
    return {now: {"a": {"progress": f"step {now}", "log_size": now}} for now in seconds}


def chatter(start, end):
    return {now: {"b": {"log_size": now}} for now in range(start, end, 20)}


@pytest.mark.parametrize(
    ("events", "settings", "expected"),
    [
        ({}, {}, None),
        ({}, {"stall_timeout": 60}, 300),
        (steps(10), {"stall_timeout": 60}, 300),  # "resumed from step", then a long warm-up
        (steps(10, 20), {"stall_timeout": 60}, 85),
        (steps(10, 20), {}, 1825),
        (steps(10, 20), {"stall_timeout": 0}, None),
        (steps(10, 20) | chatter(25, 9000), {}, None),  # a long evaluation
        (steps(10, 20) | chatter(25, 9000), {"stall_timeout": 60}, 85),
        (chatter(5, 1000), {"stall_timeout": 60}, 1050),
        (chatter(5, 9000), {"progress_pattern": "loss"}, 300),
        ({}, {"heartbeat_file": "left by an earlier attempt"}, 300),
        ({10: {"a": {"done_file": True}}}, {}, 1805),
    ],
)
def test_what_counts_as_a_stall(events, settings, expected):
    assert stalls_at(events, **settings) == (expected and (expected, None))


def test_one_silent_heartbeat_is_named_and_a_finished_host_is_not():
    events = {
        now: {host: {"heartbeat": now} for host in ("ab" if now <= 100 else "a")}
        for now in range(5, 500, 5)
    }
    assert stalls_at(events, stall_timeout=60, heartbeat_file="beat") == (165, "b")
    events[105]["b"] = {"running": False}
    assert stalls_at(events, until=500, stall_timeout=60, heartbeat_file="beat") is None


@given(st.integers(1, 58), st.lists(st.integers(1, 12), min_size=1))
def test_a_run_that_keeps_its_pace_never_stalls(start, gaps):
    seconds = [5 * (start + sum(gaps[:number])) for number in range(len(gaps) + 1)]
    assert stalls_at(steps(*seconds), until=seconds[-1] + 60, stall_timeout=60) is None


@pytest.mark.parametrize(
    ("last_step", "last_collective", "settings", "expected"),
    [
        (100, 100, {}, 1905),
        (100, 100, {"stall_timeout": 60}, 165),
        (100, 4000, {"stall_timeout": 60}, 4065),  # an evaluation on all ranks
        (0, 100, {}, None),  # a barrier at the start says nothing of the script's pace
        (9000, 9000, {"stall_timeout": 60}, None),
        (9000, 9000, {"stall_timeout": 60, "heartbeat_file": "never touched"}, 300),
        (9000, 9000, {"stall_timeout": 60, "progress_pattern": "never printed"}, 300),
    ],
)
def test_a_script_that_prints_nothing(last_step, last_collective, settings, expected):
    progress = Progress(0)
    stalled_at = None
    for now in range(0, 9000, 5):
        progress.note_counts("a", min(now, last_step), min(now, last_collective), now)
        if progress.stall(USUAL | settings, now):
            stalled_at = now
            break
    assert stalled_at == expected


def test_ranks_that_have_finished_get_time_to_exit():
    settings = USUAL | {"stall_timeout": 5}
    progress = Progress(0)
    progress.note_counts("a", 50, 0, now=10)
    progress.note_exiting("a", True)
    assert [bool(progress.stall(settings, now)) for now in (100, 200)] == [False, True]


def test_counts_that_the_log_has_left_behind_no_longer_follow_training():
    report = {"heartbeat": None, "log_size": 0, "done_file": False, "running": True}
    progress = Progress(0)
    progress.note_counts("a", 3, 3, now=10)
    follows = []
    for now in (11, 200):
        progress.note("a", {**report, "progress": f"step {now}"}, now)
        follows.append(progress.is_counted)
    assert follows == [True, False]


def test_counted_steps_do_not_stand_in_for_a_heartbeat_that_was_asked_for():
    settings = USUAL | {"heartbeat_file": "beat"}
    report = {"progress": None, "log_size": 0, "done_file": False, "running": True}
    progress = Progress(0)
    progress.note("a", {**report, "heartbeat": 1}, now=5)
    progress.note("a", {**report, "heartbeat": 2}, now=10)
    progress.note_counts("a", 900, 900, now=1800)
    assert [bool(progress.stall(settings, now)) for now in (1805, 1815)] == [False, True]
