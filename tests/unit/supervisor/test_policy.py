import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import placement, policy
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.journal import (
    Attempt,
    Journal,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.timeline import accounted

LIMITS = {"max_restarts": 40, "max_stuck_attempts": 3}


def report(exit_code=None, cause="none", **more):
    state = {
        "launched": True,
        "running": exit_code is None,
        "exit_code": exit_code,
        "done_file": False,
        "frozen": [],
    }
    return {**state, "cause": cause, "evidence": "a line", "nan": False, **more}


def attempts(*steps, cause="killed", seconds=5):
    return [
        Attempt(number, ["a"], 0, seconds, cause, last_step=step)
        for number, step in enumerate(steps, 1)
    ]


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (report(1, "network"), report(None, "cuda_oom"), ("cuda_oom", "b")),
        (report(1, "network"), report(1), ("unknown", "b")),
        (report(1, "user_error"), report(1, "user_error"), ("user_error", "a")),
        (report(1, "nccl_timeout"), report(None, frozen=[7]), ("stall", "b")),
        (report(1, "gpu_fault"), report(None, frozen=[7]), ("gpu_fault", "a")),
        (report(1, "network"), report(None, running=False), ("node_lost", "b")),
        (report(None), report(None, running=False, launched=False), ("launch_failed", "b")),
        (report(0, "rendezvous"), report(0), ("none", None)),
        (report(1, "network", done_file=True), report(0), ("none", None)),
        (report(0, "nan", done_file=True, nan=True), report(0), ("nan", "a")),
        (report(None, "nan"), report(1), ("unknown", "b")),
        (report(1, "nan"), report(1), ("nan", "a")),
    ],
)
def test_the_first_fault_is_preferred_to_its_echoes(a, b, expected):
    assert policy.ending_of({"a": a, "b": b}, None)[:2] == expected


def test_exit_0_is_not_enough_with_a_done_file():
    assert policy.ending_of({"a": report(0)}, "DONE").cause == "unfinished"


@pytest.mark.parametrize(
    ("steps", "status"),
    [
        ([900, 900, None, 850], "gave_up"),
        ([900, 900, 900, 1200], "running"),
        ([None] * 40, "running"),
        ([None] * 41, "gave_up"),
        (list(range(1, 42)), "gave_up"),
    ],
)
def test_when_it_gives_up(steps, status):
    journal = Journal("run", "id", {}, attempts=attempts(*steps))
    assert policy.next_status(journal, LIMITS).status == status


def test_a_counter_that_starts_over_says_nothing_and_a_restart_by_request_counts_anew():
    history = attempts(900, 10, 20, 30)
    journal = Journal("run", "id", {}, first_attempt=2, attempts=history)
    assert policy.next_status(journal, LIMITS).status == "running"
    history[0].steps_wrapped = True
    assert policy.stuck_attempts(history) == 0


def test_it_backs_off_only_while_attempts_are_fruitless():
    pauses = [policy.pause_after(attempts(*[None] * failures)) for failures in range(9)]
    assert pauses == [0, 0, 2, 4, 8, 16, 32, 60, 60]
    assert policy.pause_after(attempts(5, 5, 5, 6)) == 0
    assert policy.pause_after(attempts(None, None, seconds=9000)) == 0


@given(
    st.sets(st.sampled_from("abcd")),
    st.lists(st.sampled_from("xyz"), unique=True),
    st.sets(st.sampled_from("abcxy")),
)
def test_spares_take_ranks_and_move_nobody_else(unusable, spares, faulty):
    hosts = list("abcd")
    suspects = dict.fromkeys(faulty, "gpu_fault")
    best_first = placement.best_first(spares, suspects, repeat_offenders=())
    placed = placement.with_spares(hosts, unusable, best_first, suspects)
    assert len(set(placed)) == 4
    assert len(unusable & set(placed)) == max(len(unusable) - len(spares), 0)
    for before, after in zip(hosts, placed, strict=True):
        assert after == before or before in unusable or (before in faulty and after not in faulty)
    if set(spares) - faulty - set(placed):
        assert not faulty & set(placed)


def test_goodput_leaves_out_downtime_and_steps_done_twice():
    first = Attempt(
        1, [], 0, 115, first_step=0, last_step=1000, first_progress=10, last_progress=110
    )
    lost = Attempt(2, [], 116, 130)
    second = Attempt(
        3, [], 131, 200, first_step=800, last_step=1400, first_progress=140, last_progress=200
    )
    later = Attempt(
        4,
        [],
        9000,
        9100,
        launch=4,
        first_step=1400,
        last_step=2300,
        first_progress=9010,
        last_progress=9100,
    )
    run = accounted([first, lost, second, later], now=10_000)
    assert [(each["downtime"], each["useful_seconds"]) for each in run["attempts"]] == [
        (20, 80),
        (10, 0),
        (None, 60),
        (None, 90),
    ]
    assert (run["elapsed"], run["downtime"], run["goodput"]) == (300, 30, round(230 / 300, 4))
    assert accounted([lost], now=200)["goodput"] is None


@pytest.mark.parametrize(
    ("cause", "evidence", "steps", "hosts", "yields"),
    [
        ("killed", "failed (exitcode: -11) local_rank: 0", [10, 20], "aa", True),
        ("killed", "failed (exitcode: -11) local_rank: 0", [10, 20], "ba", False),
        ("killed", "failed (exitcode: -9) local_rank: 0", [10, 20, 30, 40], "aaaa", False),
        ("killed", "failed (exitcode: -9) local_rank: 0", [10, 10, 10], "aaa", True),
        ("disk_full", "No space left on device", [10], "a", False),
        ("disk_full", "No space left on device", [10, 20], "aa", True),
        ("user_error", "KeyError", [None] * 5, "aaaaa", False),
    ],
)
def test_a_host_that_ends_every_attempt_yields_to_a_spare(cause, evidence, steps, hosts, yields):
    history = attempts(*steps, cause=cause)
    for attempt, host in zip(history, hosts, strict=True):
        attempt.host, attempt.evidence = host, evidence
    assert policy.is_hosts_fault(history) == yields
