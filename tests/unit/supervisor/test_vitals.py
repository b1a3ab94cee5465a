"""What the supervisor makes of its hosts' faults, in scripted runs."""

import time

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import Finding
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import monitors, status
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.hangs.monitor import (
    HangMonitor,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.monitor import Monitor
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.vitals.monitor import (
    VitalsMonitor,
)
from tests.support.scripted_agents import ScriptedAgent
from tests.support.scripted_run import ScriptedRun

XID = (Finding("xid", "The GPU logged Xid 79.", "Reboot."), "fatal")
PORT = (Finding("port_down", "The fabric port mlx5_2:1 is DOWN.", "Check it."), "port")
OTHER_PORT = (Finding("port_down", "The fabric port mlx5_3:1 is DOWN.", "Check it."), "port")
HEAT = (Finding("thermal_slowdown", "GPU 1 is slowed down by heat.", "Cool it."), "none")


class AilingRun(ScriptedRun):
    """Its hosts report the faults that begin in an attempt, and their surveys show them all."""

    def __init__(self, folder, monkeypatch, steps=30, **options):
        super().__init__(folder, steps=steps, **options)
        self.faults = {host: {} for host in self.hosts}  # each with its moment and its training
        self.surveyed = []
        self.is_observed = True
        for host in self.hosts.values():
            host.amend = lambda report, training, name=host.name: self._amend(
                name, report, training
            )
        run = self
        plain_survey = ScriptedAgent.survey

        async def survey(agent, **arguments):
            name = agent._host.name
            run.surveyed.append(name)
            faults = {finding.code: finding.message for finding, _ in run.faults[name]}
            return {**await plain_survey(agent, **arguments), "faults": faults}

        class HangFinder(Monitor):
            """Calls a hang what the script has made one, and ends nothing."""

            def findings(self, now):
                training = run.trainings.get(self.scene.journal.attempt_id(self.scene.attempt))
                is_hung = training and training.is_hung and run.is_observed
                if is_hung and self.scene.progress.still_for(now) > 45:
                    return [Finding("rank_hung", "All ranks wait.", "Look.")]
                return []

        monkeypatch.setattr(ScriptedAgent, "survey", survey)
        monkeypatch.setattr(monitors, "KINDS", [VitalsMonitor, HangFinder])

    def fail(self, names, fault):
        for name in names:
            torchrun = self.hosts[name].torchrun
            training = torchrun and torchrun.training
            self.faults[name][fault] = (time.monotonic(), training)
            if training and fault == XID:
                training.is_doomed = True

    def mend(self, names):
        for name in names:
            self.faults[name].clear()

    def pause(self, is_paused):
        for training in self.trainings.values():
            training.is_paused = is_paused

    def _amend(self, name, report, training):
        faults = []
        for (finding, impact), (since, struck) in self.faults[name].items():
            if struck is training:
                age = time.monotonic() - since
                faults.append({"finding": finding.as_dict(), "impact": impact, "age": age})
        report["vitals"] = {"faults": faults, "signs": []}
        if not self.is_observed:
            report.update(ranks=[], progress=str(training.steps), advances=training.steps)

    def events(self, event):
        return [(second, told["host"]) for second, told in self.told if told["event"] == event]

    def restarted_at(self):
        ((second, _host),) = self.events("restart")
        return second


@pytest.fixture
def ailing(tmp_path, monkeypatch):
    return lambda **options: AilingRun(tmp_path, monkeypatch, **options)


def story(journal):
    return [("".join(each.hosts), each.cause, each.host) for each in journal.attempts]


def test_a_failed_gpu_yields_to_a_spare_at_once(ailing):
    run = ailing(spares="xy")
    run.at(5, run.power_off, "x")
    run.at(20, run.fail, "b", XID)
    journal = run.to_the_end()
    assert story(journal) == [("abc", "gpu_fault", "b"), ("ayc", "none", None)]
    assert journal.attempts[0].evidence == "The GPU logged Xid 79."
    ((told_at, host),) = run.events("xid")
    assert (host, told_at < 22, run.restarted_at() < 26) == ("b", True, True)
    assert "b" not in run.surveyed  # which a hung nvidia-smi would make take minutes


def test_two_failed_gpus_take_two_spares_in_one_restart(ailing):
    run = ailing(hosts="abcde", spares="xy")
    run.at(20, run.fail, "b", XID)
    run.at(21, run.fail, "d", XID)
    assert story(run.to_the_end()) == [("abcde", "gpu_fault", "b"), ("axcye", "none", None)]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({}, "The run has no spare left."),
        ({"spares": "x"}, "x cannot train. The GPU logged Xid 79."),
        ({"spares": "y", "max_restarts": 0}, "The run has no restart left."),
    ],
)
def test_with_nowhere_to_go_training_that_moves_goes_on(ailing, caplog, options, reason):
    run = ailing(**options)
    if options.get("spares") == "x":
        run.at(1, run.fail, "x", XID)
    run.at(20, run.fail, "b", XID)
    run.at(25, run.pause, True)  # it saves
    run.at(120, run.pause, False)
    journal = run.to_the_end()
    assert story(journal) == [("abc", "none", None)]
    assert journal.attempts[0].findings[0]["message"].endswith(f"training moves. {reason}")
    (logged,) = [line for line in caplog.messages if line.startswith("No spare")]
    assert logged.endswith(reason)
    assert len(run.events("xid")) == 1


def test_a_spare_that_comes_later_is_taken(ailing):
    run = ailing(spares="x", steps=100)
    run.at(1, run.power_off, "x")
    run.at(20, run.fail, "b", XID)
    run.at(50, run.power_on, "x")
    assert story(run.to_the_end()) == [("abc", "gpu_fault", "b"), ("axc", "none", None)]


@pytest.mark.parametrize(("is_observed", "limit"), [(True, 45), (False, 300)])
def test_without_a_spare_it_ends_once_stopped_and_waits_for_the_host(ailing, is_observed, limit):
    run = ailing(node_wait=300)
    run.is_observed = is_observed
    run.at(20, run.fail, "b", XID)
    run.at(25, run.hang)
    run.at(limit + 75, run.mend, "b")
    assert story(run.to_the_end()) == [("abc", "gpu_fault", "b"), ("abc", "none", None)]
    assert 20 < run.restarted_at() - limit < 35
    assert len(run.events("waiting")) == 1


def test_gpus_that_fail_on_all_hosts_take_no_spare(ailing):
    run = ailing(spares="xy", node_wait=300)
    for second, host in enumerate("abc", 20):
        run.at(second, run.fail, host, XID)
    run.at(28, run.hang)
    run.at(100, run.mend, "abc")
    assert story(run.to_the_end()) == [("abc", "gpu_fault", None), ("abc", "none", None)]
    assert run.restarted_at() > 70


@pytest.mark.parametrize(("fault", "cause"), [(XID, "gpu_fault"), (PORT, "port_down")])
def test_a_crash_on_another_host_is_put_down_to_the_fault(ailing, fault, cause):
    run = ailing(spares="x")
    run.at(20, run.fail, "b", fault)
    run.at(20, run.crash, "a", "network")
    assert story(run.to_the_end()) == [("abc", cause, "b"), ("axc", "none", None)]


@pytest.mark.parametrize("fault", [PORT, HEAT])
def test_a_fault_that_training_outlives_is_told_and_clears(ailing, fault):
    run = ailing(spares="x", steps=100)
    run.at(20, run.fail, "b", fault)
    run.at(90, run.mend, "b")
    journal = run.to_the_end()
    assert story(journal) == [("abc", "none", None)]
    assert journal.attempts[0].findings == []
    ((told_at, host),) = run.events(fault[0].code)
    assert (host, told_at < 22) == ("b", True)


@pytest.mark.parametrize("comes_back", [False, True])
def test_a_port_with_which_training_stops_yields_to_a_spare(ailing, comes_back):
    run = ailing(spares="x")
    run.at(20, run.hang)
    run.at(23, run.fail, "b", PORT)
    if comes_back:  # too late for NCCL
        run.at(50, run.mend, "b")
    assert story(run.to_the_end()) == [("abc", "port_down", "b"), ("axc", "none", None)]
    assert run.restarted_at() < 75


def test_without_a_spare_the_host_trains_on_without_its_port(ailing):
    run = ailing()
    run.at(20, run.hang)
    run.at(20, run.fail, "b", PORT)
    assert story(run.to_the_end()) == [("abc", "port_down", "b"), ("abc", "none", None)]


def test_a_port_ends_no_evaluation(ailing):
    run = ailing(spares="x")
    run.at(20, run.pause, True)
    run.at(20, run.fail, "b", PORT)
    run.at(120, run.pause, False)
    assert story(run.to_the_end()) == [("abc", "none", None)]


@pytest.mark.parametrize("fault", [PORT, XID])
@pytest.mark.parametrize(
    ("options", "seconds"), [({}, 200), ({"stall_timeout": 900}, 800), ({"stall_timeout": 0}, 800)]
)
def test_without_the_observer_a_quiet_evaluation_is_no_stop(ailing, fault, options, seconds):
    run = ailing(**options)
    run.is_observed = False
    run.at(15, run.fail, "b", fault)
    run.at(17, run.mend, "b" if fault == PORT else "")
    run.at(25, run.pause, True)
    run.at(25 + seconds, run.pause, False)
    assert story(run.to_the_end()) == [("abc", "none", None)]


def test_a_pause_that_an_earlier_attempt_survived_is_no_stop(ailing, monkeypatch):
    run = ailing(steps=100)
    run.is_observed = False
    monkeypatch.setattr(monitors, "KINDS", [VitalsMonitor, HangMonitor])
    run.at(20, run.pause, True)
    run.at(420, run.pause, False)
    run.at(430, run.crash, "a", "user_error")
    run.at(470, run.fail, "b", PORT)
    run.at(475, run.pause, True)
    run.at(875, run.pause, False)
    assert story(run.to_the_end()) == [("abc", "user_error", "a"), ("abc", "none", None)]


@pytest.mark.parametrize("has_torchrun_ended", [False, True])
def test_a_gpu_whose_ranks_have_finished_does_not_end_the_last_save(ailing, has_torchrun_ended):
    run = ailing(spares="x")
    plain_amend = run.hosts["b"].amend

    def amend(report, training):
        plain_amend(report, training)
        if report["vitals"]["faults"]:
            report["ranks"][0]["is_exiting"] = True
            if has_torchrun_ended:
                report.update(running=False, exit_code=0, ranks=[])

    run.hosts["b"].amend = amend
    run.at(20, run.pause, True)  # rank 0 writes the model
    run.at(20, run.fail, "b", XID)
    run.at(60, run.pause, False)
    assert story(run.to_the_end()) == [("abc", "none", None)]
    assert len(run.events("xid")) == 1


@pytest.mark.parametrize(
    ("hosts", "mended_at", "hung_at"), [("abc", 2000, 20), ("ab", 2000, 20), ("b", 30, 90)]
)
def test_neither_a_switch_nor_an_old_flap_takes_a_spare(ailing, hosts, mended_at, hung_at):
    run = ailing(spares="xyz", stall_timeout=80, steps=hung_at + 10)
    run.at(20, run.fail, hosts, PORT)
    run.at(hung_at, run.hang)
    run.at(mended_at, run.mend, hosts)
    assert story(run.to_the_end()) == [("abc", "stall", None), ("abc", "none", None)]


def test_a_dead_port_is_not_blamed_for_the_script_s_own_error(ailing):
    run = ailing(spares="x")
    run.at(20, run.fail, "b", PORT)
    run.at(25, run.crash, "b", "user_error")
    assert story(run.to_the_end()) == [("abc", "user_error", "b"), ("abc", "none", None)]


def test_each_port_is_told_once_whatever_becomes_of_the_supervisor(ailing):
    run = ailing(steps=110)
    run.at(20, run.fail, "b", PORT)
    run.at(40, run.kill_supervisor, 10)
    run.at(70, run.fail, "b", OTHER_PORT)
    run.at(90, run.kill_supervisor, 10)
    journal = run.to_the_end()
    assert [round(second, -1) for second, _ in run.events("port_down")] == [20, 70]
    (finding,) = journal.attempts[0].findings
    assert finding["message"] == f"On {finding['host']}: {PORT[0].message} {OTHER_PORT[0].message}"


def test_a_fault_fails_no_task_that_asks_about_the_run_or_waits_for_it(ailing):
    run = ailing()
    shown = []
    run.at(20, run.fail, "b", XID)
    run.at(20, run.fail, "c", PORT)
    run.at(28, lambda: shown.extend(status.info("scripted")["findings"]))
    run.to_the_end()
    severities = {finding.code: finding.severity for finding in shown}
    assert (severities["xid"], severities["port_down"]) == ("warning", "warning")
    assert {told["finding"]["severity"] for _, told in run.told if "finding" in told} == {"error"}
