"""Planned moves of the real Supervisor against scripted hosts, in virtual time."""

import itertools
import random
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._history import store
from ansible_collections.gpufleet.ops.plugins.module_utils._history.folder import history_folder
from ansible_collections.gpufleet.ops.plugins.module_utils._history.protocol import DEFAULT_RULE
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import out_list, policy
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.cordons.guard import (
    CordonGuard,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.journal import (
    Attempt,
    Journal,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.moves.progress import (
    progress_of,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.run_folder import RunFolder
from tests.support.scripted_run import ScriptedRun
from tests.unit.supervisor.test_scripted_runs import FINISHED, add_a_fault, endings, placements

MOVED = ("moved", None)


def events(run):
    return [message["event"] for _second, message in run.told]


def finding(journal, code):
    (found,) = [each for each in journal.findings if each.code == code]
    return found


def progress_at(run, second, hosts):
    """A list that will hold what node_maintenance is told at that second."""
    seen = []

    def look():
        seen.append(progress_of(run.journal(), hosts, 0, time.time(), force=False))

    run.at(second, look)
    return seen


def test_a_script_that_saves_on_sigterm_goes_on_from_the_very_step(tmp_path):
    run = ScriptedRun(tmp_path, spares="s", max_restarts=0)
    run.saves_on_stop = True
    run.at(13.2, run.take_out, "b")
    before = progress_at(run, 14.5, ["b"])
    after = progress_at(run, 20, ["b"])
    connections = []
    run.at(20, lambda: connections.append(run.hosts["b"].connections))
    journal = run.to_the_end()

    assert endings(journal) == [MOVED, FINISHED]
    assert placements(journal) == ["abc", "asc"]
    assert journal.attempts[0].last_step == journal.attempts[1].resumed_from == 13
    assert (journal.restarts, journal.suspects) == (0, {})
    assert events(run) == ["moved", "done"]
    assert connections == [0]  # so no agent keeps a standby there
    assert before[0].waits_for
    assert after[0].waits_for is None
    assert [(each["spare"], each["left_at"]) for each in after[0].moved] == [("s", 13)]
    assert [each.severity for each in after[0].findings] == ["info"]


def test_the_steps_that_another_script_repeats_are_told(tmp_path):
    run = ScriptedRun(tmp_path, spares="s")
    run.at(14.2, run.take_out, "b")
    told = finding(run.to_the_end(), "run_moved")
    assert "left b at step 14, and went on from step 10 on s. It repeats 4 steps." in told.message
    assert "run_moved" in events(run)


@pytest.mark.parametrize("trouble", ["none", "off", "out", "busy", "claimed"])
def test_without_a_fit_spare_nothing_is_touched(tmp_path, trouble):
    def claim_for_another_run():
        folder = RunFolder("other")
        folder.create()
        folder.write(Journal("other", "1b1b1b1b", {}, claimed={"s": "s s"}))

    run = ScriptedRun(tmp_path, spares="" if trouble == "none" else "s", steps=50)
    troubles = {
        "none": lambda: None,
        "off": lambda: run.power_off("s"),
        "out": lambda: run.mark_out("s"),
        "busy": lambda: run.hosts["s"].gpu_users.append("python (pid 7)"),
        "claimed": claim_for_another_run,
    }
    run.at(3, troubles[trouble])
    run.at(5, run.take_out, "b")
    seen = progress_at(run, 20, ["b"])
    assert endings(run.to_the_end()) == [FINISHED]
    assert [each.code for each in seen[0].findings] == ["no_spare"]
    assert events(run) == ["run_on_closed_host", "done"]


def test_with_force_and_no_spare_it_saves_and_stops(tmp_path):
    run = ScriptedRun(tmp_path)
    run.saves_on_stop = True
    run.at(13.2, run.take_out, "b", True)
    journal = run.to_the_end()
    assert (journal.status, run.saved_step) == ("stopped", 13)
    assert "b is out for maintenance (firmware)" in journal.reason
    assert "gpufleet_restart=scripted" in journal.reason


def test_a_host_that_is_only_marked_is_told_of_and_takes_no_relaunch(tmp_path):
    run = ScriptedRun(tmp_path, spares="s", steps=60)
    run.at(5, run.mark_out, "b")
    run.at(45, run.crash, "a", "cuda_oom")
    journal = run.to_the_end()
    assert endings(journal) == [("cuda_oom", "a"), FINISHED]
    assert placements(journal) == ["abc", "asc"]
    assert events(run)[:2] == ["run_on_closed_host", "restart"]
    assert journal.suspects == {}
    assert "run_on_closed_host" not in [each.code for each in journal.findings]


def test_a_host_that_is_back_is_a_spare_and_moves_use_up_nothing(tmp_path):
    run = ScriptedRun(tmp_path, hosts="a", spares="s", max_restarts=0, max_stuck_attempts=1)
    for turn, (leaving, back) in enumerate(["as", "sa"] * 3):  # none lasts until its first save
        run.at(4 + 4 * turn, run.put_back, back)
        run.at(4 + 4 * turn, run.take_out, leaving)
    journal = run.to_the_end()
    assert endings(journal) == [MOVED] * 6 + [FINISHED]
    assert "".join(placements(journal)) == "asasasa"
    assert journal.attempts[-1].started - journal.attempts[-2].ended < 1


def test_a_request_that_has_run_out_moves_nothing(tmp_path):
    run = ScriptedRun(tmp_path, spares="s")
    run.at(4, run.kill_supervisor, 10)
    run.at(5, run.take_out, "b", False, False, 5)
    assert endings(run.to_the_end()) == [FINISHED]


@pytest.mark.parametrize("force", [False, True])
def test_a_save_that_is_only_on_the_leaving_disk_takes_force(tmp_path, force):
    command = ["train.py", "--log-dir", "logs", "--output=/mnt/nvme/gpt"]
    run = ScriptedRun(tmp_path, spares="s", command=command)
    run.hosts["s"].lacks = ["logs", "/mnt/nvme/gpt"]
    run.at(12, run.take_out, "a", force)
    seen = progress_at(run, 20, ["a"])
    journal = run.to_the_end()
    assert endings(journal) == [MOVED] * force + [FINISHED]
    if not force:
        assert "writes /mnt/nvme/gpt on the disk of a" in seen[0].findings[0].message


@pytest.mark.parametrize(("leaving", "moves"), [("ac", True), ("ab", False), ("da", False)])
def test_trainkit_with_no_folder_found_needs_the_next_host(tmp_path, leaving, moves):
    run = ScriptedRun(tmp_path, hosts="abcd", spares="st", command=["train.py", "/mnt/nvme/gpt"])
    run.saves_on_stop = True
    for host, spare in zip(leaving, "st", strict=True):
        run.hosts[spare].lacks = ["/mnt/nvme/gpt"]
        run.at(12, run.take_out, host)
    assert endings(run.to_the_end()) == [MOVED] * moves + [FINISHED]


def test_a_sharded_state_whose_folder_is_not_found_is_not_left_behind(tmp_path):
    run = ScriptedRun(tmp_path, spares="s", command=["train.py", "/mnt/nvme/gpt"])
    run.saves_on_stop = True
    run.hosts["s"].lacks = ["/mnt/nvme/gpt"]
    for host in run.hosts.values():
        host.amend = lambda report, _training: report["ranks"][0].update(needs_own_disk=True)
    run.at(12, run.take_out, "b")
    seen = progress_at(run, 20, ["b"])
    assert endings(run.to_the_end()) == [FINISHED]
    assert "No rank there has trainkit's folder open" in seen[0].findings[0].fix


def test_a_run_that_starts_over_fails_its_move(tmp_path):
    run = ScriptedRun(tmp_path, spares="s")
    run.at(14.1, setattr, run, "saved_step", 0)
    run.at(14.2, run.take_out, "a")
    seen = progress_at(run, 22, ["a"])
    run.to_the_end()
    assert (seen[0].findings[-1].code, seen[0].findings[-1].severity) == ("progress_lost", "error")


def test_it_says_so_if_no_save_can_be_waited_for(tmp_path):
    run = ScriptedRun(tmp_path, spares="s")
    run.at(5, run.take_out, "b", False, True)
    seen = progress_at(run, 10, ["b"])
    assert endings(run.to_the_end()) == [FINISHED]
    assert [each.code for each in seen[0].findings] == ["saves_unseen"]


@pytest.mark.parametrize("saves_on_stop", [False, True])
def test_a_drain_moves_a_run_only_if_that_loses_nothing(tmp_path, monkeypatch, saves_on_stop):
    run = ScriptedRun(tmp_path, spares="s")
    run.saves_on_stop = saves_on_stop
    run.at(10, run.allow_move_off, "b")
    run.at(10, monkeypatch.setattr, CordonGuard, "closed", lambda _self: {"b": "drained"})
    run.at(10, monkeypatch.setattr, CordonGuard, "drained", lambda _self: {"b"})
    assert endings(run.to_the_end()) == [MOVED] * saves_on_stop + [FINISHED]


def test_a_dead_host_is_replaced_as_ever(tmp_path):
    run = ScriptedRun(tmp_path, spares="s")
    run.at(10, run.power_off, "b")
    run.at(11, run.take_out, "b")
    seen = progress_at(run, 45, ["b"])
    assert endings(run.to_the_end()) == [("node_lost", "b"), FINISHED]
    assert [each["spare"] for each in seen[0].moved] == ["s"]


@pytest.mark.parametrize(("force", "status"), [(False, "gave_up"), (True, "stopped")])
def test_between_attempts_only_force_ends_the_wait_for_a_spare(tmp_path, force, status):
    run = ScriptedRun(tmp_path)
    run.at(10, run.power_off, "b")
    run.at(35, run.take_out, "b", force)
    run.at(40, run.power_on, "b")
    journal = run.to_the_end()
    assert journal.status == status
    assert "b is out for maintenance" in journal.reason


def test_a_job_that_ends_before_the_signal_arrives_is_done(tmp_path):
    for tenths in range(62, 70, 2):
        run = ScriptedRun(tmp_path / str(tenths), hosts="ab", spares="s", steps=6)
        run.at(tenths / 10, run.take_out, "b")
        assert run.to_the_end().status == "done"  # which fails if it is launched once more


@pytest.mark.parametrize(("spares", "status"), [("s", "done"), ("", "stopped")])
def test_the_supervisor_can_die_at_any_call_of_a_move(tmp_path, spares, status):
    for number in itertools.count(1):
        run = ScriptedRun(tmp_path / str(number), hosts="a", spares=spares, steps=9, max_restarts=0)
        run.saves_on_stop = True
        run.at(4.5, run.take_out, "a", not spares)
        run.kill_supervisor_at_call(number)
        journal = run.to_the_end()
        if journal.attempts[0].cause == "launch_failed":
            continue  # it died before the first launch
        assert journal.status == status, number
        if spares:
            assert journal.attempts[0].last_step == journal.attempts[-1].resumed_from, number
        if run.supervisors == 1:  # the run has fewer calls
            break
    assert number > 10


def test_a_damaged_list_harms_no_run(tmp_path):
    run = ScriptedRun(tmp_path, spares="s")
    run.at(3, run.mark_out, "s")
    run.at(5, lambda: out_list.path().write_text("{"))
    run.at(8, run.crash, "b", "gpu_fault")
    journal = run.to_the_end()
    assert placements(journal) == ["abc", "abc"]
    assert "cannot tell which hosts are out" in journal.warnings[0]


@pytest.mark.parametrize("seed", range(10))
def test_no_sequence_of_moves_and_faults_breaks_a_promise(tmp_path, seed):
    chance = random.Random(seed)
    run = ScriptedRun(
        tmp_path,
        hosts="abc"[: chance.randint(1, 3)],
        spares="st"[: chance.randint(0, 2)],
        stall_timeout=15,
        startup_timeout=30,
    )
    run.saves_on_stop = chance.random() < 0.5
    for _ in range(chance.randint(1, 3)):
        host = chance.choice(list(run.hosts))
        second = chance.uniform(0, 30)
        run.at(second, run.take_out, host, chance.random() < 0.3)
        run.at(second + chance.choice([0.3, 5, 40]), run.put_back, host)
    for _ in range(chance.randint(0, 3)):
        add_a_fault(run, chance)
    run.to_the_end()


@given(st.lists(st.tuples(st.sampled_from(["moved", "killed"]), st.integers(1, 5)), min_size=1))
def test_a_move_never_adds_to_a_pause_or_to_the_stuck_attempts(ends):
    attempts = []
    for number, (cause, step) in enumerate(ends, 1):
        attempts.append(Attempt(number, ["a"], 1, ended=2, cause=cause, last_step=step))
    if attempts[-1].cause == "moved":
        assert policy.pause_after(attempts) == 0
        assert policy.stuck_attempts(attempts) <= policy.stuck_attempts(attempts[:-1])
    assert policy.stuck_attempts(attempts) <= sum(cause != "moved" for cause, _step in ends)


# The hosts' history


def history_of(tmp_path, monkeypatch, hosts):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    identities = {host: f"{host} {host}" for host in hosts}
    histories = store.read_all(identities, DEFAULT_RULE, None)["histories"]
    ended = []
    for host, history in histories.items():
        for event in history["events"]:
            ended.append((host, event["cause"], event["severity"]))
    return ended


@pytest.mark.parametrize(
    ("cause", "expected"),
    [
        ("gpu_fault", [("b", "gpu_fault", "error")]),
        ("killed", [("b", "killed", "warning")]),
        ("user_error", []),
        ("cuda_oom", []),
        ("network", []),
    ],
)
def test_only_a_hosts_own_fault_counts_against_it(tmp_path, monkeypatch, cause, expected):
    run = ScriptedRun(tmp_path, steps=8)
    run.at(5, run.crash, "b", cause)
    run.to_the_end()
    assert history_of(tmp_path, monkeypatch, "abc") == expected


def test_an_end_is_recorded_once_by_several_supervisors(tmp_path, monkeypatch):
    run = ScriptedRun(tmp_path)
    run.at(5, run.power_off, "b")
    run.at(30, run.kill_supervisor)
    run.at(40, run.kill_supervisor)
    run.at(50, run.power_on, "b")
    run.to_the_end()
    assert history_of(tmp_path, monkeypatch, "abc") == [("b", "node_lost", "error")]


def test_a_history_that_cannot_be_written_harms_no_run(tmp_path):
    run = ScriptedRun(tmp_path, spares="s", steps=8)
    run.at(1, lambda: history_folder().touch())
    run.at(5, run.crash, "b", "gpu_fault")
    journal = run.to_the_end()
    assert (journal.status, placements(journal)) == ("done", ["abc", "asc"])
    assert "history was not updated" in journal.warnings[0]


@pytest.mark.parametrize("event", [("take_out", "b"), ("crash", "b", "gpu_fault")])
def test_a_repeat_offender_is_the_last_choice(tmp_path, monkeypatch, event):
    monkeypatch.setattr(store, "repeat_offenders", lambda asked: {"s s"}.intersection(asked))
    run = ScriptedRun(tmp_path, spares="st", steps=8)
    run.at(5, getattr(run, event[0]), *event[1:])
    assert placements(run.to_the_end()) == ["abc", "atc"]
