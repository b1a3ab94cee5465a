"""Hangs in whole runs of the real Supervisor, in virtual time and with the default limits.

The ranks' inspections are simulated. Each host has one rank.
"""

import time

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import (
    progress,
    status,
    watch,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.run_folder import RunFolder
from ansible_collections.gpufleet.ops.plugins.plugin_utils._supervisor.hang_lines import hang_lines
from tests.benchmarks.paused_ranks import RUNNING, PausedRank, group, waiting
from tests.support.scripted_run import ScriptedRun

FINISHED = ("none", None)
BOTH = range(2)
NCCL_VIEW = "Errors\n======\n\nINCOMPLETE\n  Missing communicator data from 1 job process\n"


@pytest.fixture(autouse=True)
def seldom_ticks(monkeypatch):
    """Reports still wake the supervisor, and each virtual second costs less."""
    monkeypatch.setattr(watch, "_TICK", 2)


@pytest.fixture
def short_half_hour(monkeypatch):
    """Six minutes, which is as telling. test_progress.py has the real one."""
    monkeypatch.setattr(progress, "DEFAULT_STALL_TIMEOUT", 360)


def asleep(line=10, **traits):
    return PausedRank([group("g", BOTH)], lines=(line,), **traits)


def evaluating():
    return asleep(rates={"main_cpu": 1}, wait=RUNNING)


class PausingRun(ScriptedRun):
    """On the hosts a and b."""

    def __init__(self, folder, **options):
        super().__init__(folder, hosts="ab", **{"max_restarts": 9, **options})
        self.longest = 9000
        self.odd_one = None  # the rank for which the other waits, and its state
        self.inspections = 0
        self._plan = []
        for name, host in self.hosts.items():
            host.inspect = lambda training, ask, name=name: self._inspect(name, training, ask)

    def hang_attempts(self, *hangs):
        """For each attempt in turn, the rank that hangs after 8 steps, and its state."""
        self._plan = list(hangs)

    def pause(self, second, seconds, state):
        """Of rank 0, and it is survived."""
        self.at(second, self._set_pause, (0, state))
        self.at(second + seconds, self._set_pause, None)

    def times_of(self, event):
        return [second for second, message in self.told if message["event"] == event]

    def _set_pause(self, odd_one):
        self.odd_one = odd_one
        for training in self.trainings.values():
            training.is_paused = odd_one is not None

    def _step(self, training):
        if training.steps == 8 and self._plan:
            self.odd_one = self._plan.pop(0)
            training.is_hung = True
        else:
            super()._step(training)

    def _inspect(self, host, training, ask_nccl):
        self.inspections += 1
        rank = training.hosts.index(host)
        state = waiting(group("g", BOTH, "all_reduce"))
        if self.odd_one and self.odd_one[0] == rank:
            state = self.odd_one[1]
        at = time.monotonic() - self._began
        view = NCCL_VIEW if ask_nccl else None
        return {"at": at, "ranks": [state.inspected(rank, at)], "nccl_view": view}


def endings(journal):
    return [(attempt.cause, attempt.host) for attempt in journal.attempts]


def minutes_hung(journal):
    """Of each attempt but the last, from its last step to its end."""
    return [round((each.ended - each.last_progress) / 60) for each in journal.attempts[:-1]]


def test_a_hang_is_told_within_a_minute_and_ended_after_five(tmp_path):
    run = PausingRun(tmp_path)
    run.hang_attempts((1, asleep()))
    shown = []

    def look():
        folder = RunFolder("scripted")
        shown.append(status.describe(folder, folder.journal(), "warning"))

    run.at(70, look)
    run.at(325, look)
    journal = run.to_the_end()
    assert endings(journal) == [("stall", "b"), FINISHED]
    assert minutes_hung(journal) == [5]
    assert "Rank 1 on b is hung" in journal.attempts[0].evidence
    (told_at,) = run.times_of("rank_hung")
    assert 9 + 45 <= told_at < 9 + 52

    during, after = shown
    (finding,) = [each for each in during["findings"] if each.code == "rank_hung"]
    assert (finding.host, finding.severity) == ("b", "warning")
    assert "ended after 5 min" in finding.message
    assert "rank_hung" not in [each.code for each in after["findings"]]
    for each in shown:
        assert "|   /code/train.py:10 in step" in hang_lines(each["run"])


def test_a_run_that_trains_is_never_inspected(tmp_path):
    run = PausingRun(tmp_path)
    run.to_the_end()
    assert run.inspections == 0


def test_an_evaluation_outlasts_every_default_limit(tmp_path, short_half_hour):
    run = PausingRun(tmp_path)
    run.pause(10, 420, evaluating())
    assert endings(run.to_the_end()) == [FINISHED]
    assert run.times_of("rank_hung") == []


def test_work_that_outlasts_the_limit_is_told_and_the_next_like_it_is_not(tmp_path):
    run = PausingRun(tmp_path)
    run.pause(10, 330, evaluating())
    run.pause(345, 700, evaluating())
    assert endings(run.to_the_end()) == [FINISHED]
    ((second, told),) = [each for each in run.told if each[1]["event"] == "long_pause"]
    assert 10 + 295 < second < 10 + 310
    assert told["host"] == "a"
    assert "Rank 0 on a still computes, at train.py:10 in step" in told["evidence"]


def test_a_pause_that_spans_a_takeover_counts_in_full(tmp_path):
    run = PausingRun(tmp_path)
    run.pause(10, 200, evaluating())
    run.at(190, run.kill_supervisor)

    def age_the_last_step(report, training):
        if training.is_paused:
            report["ranks"][0]["last_step_ago"] = time.monotonic() - run._began - 10

    for host in run.hosts.values():
        host.amend = age_the_last_step
    assert run.to_the_end().attempts[0].longest_pause == pytest.approx(200, abs=5)


def test_a_finding_clears_and_the_pause_that_was_survived_sets_the_limit(tmp_path):
    run = PausingRun(tmp_path)
    run.pause(5, 160, asleep())
    run.at(167, run.crash, "a", "cuda_oom")
    run.at(175, run.kill_supervisor)
    run.at(180, run.hang)
    run.at(180, setattr, run, "odd_one", (1, asleep()))
    journal = run.to_the_end()
    first = journal.attempts[0]
    assert first.hang["cleared"]
    assert first.findings == []
    assert endings(journal) == [("cuda_oom", "a"), ("stall", "b"), FINISHED]
    assert minutes_hung(journal)[1] == 8


def test_the_half_hour_never_comes_before_a_longer_limit(tmp_path, short_half_hour):
    run = PausingRun(tmp_path)
    run.pause(5, 160, evaluating())
    run.hang_attempts((1, asleep()))
    assert minutes_hung(run.to_the_end()) == [8]


def test_the_limit_doubles_at_the_same_place_only(tmp_path):
    run = PausingRun(tmp_path)
    run.hang_attempts((1, asleep(10)), (1, asleep(10)), (1, asleep(20)))
    assert minutes_hung(run.to_the_end()) == [5, 10, 5]


def test_a_set_stall_timeout_wins_and_still_gets_its_host(tmp_path):
    run = PausingRun(tmp_path, stall_timeout=10)
    run.hang_attempts((1, asleep()), (0, evaluating()))
    journal = run.to_the_end()
    assert endings(journal) == [("stall", "b"), ("stall", None), FINISHED]
    assert journal.attempts[0].hang["stacks"]
    assert journal.attempts[1].evidence.endswith("Rank 0 still computes.")
    assert run.seconds < 70


def test_a_stall_timeout_of_0_reports_and_ends_nothing(tmp_path):
    run = PausingRun(tmp_path, stall_timeout=0)
    run.pause(10, 400, asleep())
    assert endings(run.to_the_end()) == [FINISHED]
    assert len(run.times_of("rank_hung")) == 1


def test_a_host_that_is_named_again_yields_to_a_spare_despite_progress(tmp_path):
    run = PausingRun(tmp_path, spares="s", stall_timeout=20)
    run.hang_attempts((1, asleep(10)), (1, asleep(20)))
    journal = run.to_the_end()
    assert ["".join(each.hosts) for each in journal.attempts] == ["ab", "ab", "as"]
    assert journal.suspects == {"b": "stall"}


def test_a_hang_that_follows_its_rank_uses_no_more_spares_and_condemns_nobody(tmp_path):
    run = PausingRun(tmp_path, spares="st", stall_timeout=20, steps=50)
    run.hang_attempts(*[(1, asleep())] * 7)
    journal = run.to_the_end()
    assert ["".join(each.hosts) for each in journal.attempts] == ["ab"] * 2 + ["as"] * 6
    assert journal.suspects == {}
    assert [bool(each.hang["stacks"]) for each in journal.attempts[:7]] == [False] * 2 + [True] * 5


def test_the_collectives_own_timeout_keeps_the_host_that_was_named(tmp_path):
    run = PausingRun(tmp_path)
    run.hang_attempts((1, asleep()))
    run.at(100, run.crash, "a", "nccl_timeout")
    assert endings(run.to_the_end()) == [("nccl_timeout", "b"), FINISHED]


def test_where_all_wait_the_hosts_health_and_nccls_view_are_added(tmp_path):
    run = PausingRun(tmp_path, stall_timeout=60)
    run.hang_attempts(None)
    vitals = {"faults": [], "signs": ["The port mlx5_3 has errors."]}
    run.hosts["b"].amend = lambda report, _training: report.update(vitals=vitals)
    journal = run.to_the_end()
    assert endings(journal) == [("stall", None), FINISHED]
    (told,) = [each["evidence"] for _, each in run.told if each["event"] == "rank_hung"]
    assert "b: The port mlx5_3 has errors. NCCL reports: Errors INCOMPLETE Missing" in told


def test_a_takeover_does_not_tell_a_hang_twice(tmp_path):
    run = PausingRun(tmp_path)
    run.hang_attempts((1, asleep()))
    run.at(70, run.kill_supervisor)
    assert endings(run.to_the_end()) == [("stall", "b"), FINISHED]
    assert len(run.times_of("rank_hung")) == 1


def test_a_silence_is_neither_a_hang_nor_a_pause(tmp_path):
    run = PausingRun(tmp_path, steps=500, node_wait=900)
    run.at(10, run.cut, "ab")
    run.at(400, run.heal, "ab")
    journal = run.to_the_end()
    assert endings(journal) == [FINISHED]
    assert journal.attempts[0].longest_pause < 5
    assert run.times_of("rank_hung") == []


def test_before_the_first_step_startup_timeout_decides_on_the_end(tmp_path):
    run = PausingRun(tmp_path, startup_timeout=420)
    run.odd_one = (1, asleep())
    run.at(0.9, run.hang)
    for host in run.hosts.values():
        host.amend = lambda report, training: report["ranks"][0].update(
            collectives=training.steps + 1
        )
    journal = run.to_the_end()
    assert endings(journal) == [("stall", "b"), FINISHED]
    assert run.times_of("rank_hung")[0] < 60
    assert round(journal.attempts[0].seconds / 60) == 7


def test_a_script_whose_steps_are_only_logged_keeps_the_half_hour(tmp_path, short_half_hour):
    def only_log(report, training):
        report["ranks"][0].update(steps=0, collectives=0, first_step_ago=None, last_step_ago=None)
        if training.steps:
            report.update(progress=str(training.steps), step=training.steps, advances=1)

    run = PausingRun(tmp_path)
    run.hang_attempts((1, asleep()))
    for host in run.hosts.values():
        host.amend = only_log
    journal = run.to_the_end()
    assert endings(journal) == [("stall", "b"), FINISHED]
    assert minutes_hung(journal) == [6]
    assert run.times_of("rank_hung")[0] < 70


@pytest.mark.parametrize(("answer", "observe"), [("old", True), ("thread", False)])
def test_ranks_that_cannot_be_inspected_keep_the_half_hour(
    tmp_path, short_half_hour, answer, observe
):
    run = PausingRun(tmp_path, observe=observe)
    run.hang_attempts((1, asleep(answer=answer)))
    journal = run.to_the_end()
    assert endings(journal) == [("stall", None), FINISHED]
    assert minutes_hung(journal) == [6]
    assert run.times_of("rank_hung") == []
    assert run.inspections < 10


def test_a_rank_that_does_not_finish_exiting_is_not_said_to_hold_the_gil(tmp_path):
    run = PausingRun(tmp_path, stall_timeout=20)
    run.hang_attempts((1, asleep(answer="signal")))
    run.hosts["b"].amend = lambda report, _training: report["ranks"][0].update(is_exiting=True)
    assert "it does not finish exiting" in run.to_the_end().attempts[0].evidence


def test_a_secret_in_a_path_is_masked(tmp_path):
    blocked = {**RUNNING, "state": "D", "syscall": "openat", "path": "/mnt/hunter2hunter2/x"}
    run = PausingRun(tmp_path, stall_timeout=20, env={"API_TOKEN": "hunter2hunter2"})
    run.hang_attempts((1, asleep(wait=blocked)))
    everything = repr([run.to_the_end(), run.told])
    assert "/mnt/********/x" in everything
    assert "hunter2" not in everything
