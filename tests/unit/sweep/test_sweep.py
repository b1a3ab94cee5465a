"""Whole sweeps on simulated hosts, with the real checks, on a clock that only the loads move."""

import subprocess
import sys
from collections import defaultdict
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import (
    Finding,
    FleetError,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.health.check import health_of
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.api import Api
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl import (
    check_folder,
    deadline,
    launchers,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.outcome import Outcome
from ansible_collections.gpufleet.ops.plugins.plugin_utils._repair import idle
from ansible_collections.gpufleet.ops.plugins.plugin_utils._repair.standing_failures import gated
from ansible_collections.gpufleet.ops.plugins.plugin_utils._supervisor.moves import HostsOfRuns
from ansible_collections.gpufleet.ops.plugins.plugin_utils._sweep import plan, sweep
from tests.support import burning_fleet, probed_fleet
from tests.support.burning_fleet import BurningCluster, BurningFleet
from tests.support.clusters import pod
from tests.support.options import options_of, refusal


class Fleet(BurningFleet):
    """A launch takes `launch_seconds`."""

    def __init__(self, size):
        super().__init__(size)
        self.api = BurningCluster(self)
        self.variables["all"] = {"gpufleet_nccl": {"launcher": "ssh"}}
        self.of_runs = HostsOfRuns(training={}, spare={})
        self.out = {}
        self.last_checks = defaultdict(dict)
        self.recorded = []
        self.labels = {}
        self.clock = SimpleNamespace(now=0, launch_seconds=60)

    def sweep(self, check_mode=False, **given):
        options = options_of("fleet_sweep", **given)
        return sweep.Sweep(options, self, self.said.append, check_mode=check_mode).run()

    def run_module(self, module, arguments, **how):
        if how.get("forks") and arguments:
            self.clock.now += self.clock.launch_seconds
        return super().run_module(module, arguments, **how)

    def touched(self):
        return set(self.loaded).union(*self.jobs)

    def _health_info(self, host, options):
        return {**super()._health_info(host, options), "health": health_of(self.health[host])}


@pytest.fixture
def fleet(monkeypatch, tmp_path):
    made = Fleet(6)

    def histories(_fleet, hosts):
        return {host: {"last_checks": made.last_checks[host]} for host in hosts}

    def record_health(_fleet, results, _api):
        made.recorded += results
        return []

    def label_nodes(_api, labels, _scope, *, adopt, check_mode):
        if not check_mode:
            made.labels.update(labels)
        return {"changed": False, "diff": [], "findings": []}

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(Api, "of", lambda options: made.api)
    monkeypatch.setattr(idle, "hosts_of_runs", lambda fleet, hosts: made.of_runs)
    for module in (idle, sweep):
        monkeypatch.setattr(module, "out_hosts", lambda fleet, hosts: made.out)
    for module in (deadline, sweep):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: made.clock.now))
    for stand_in in (histories, record_health, label_nodes):
        monkeypatch.setattr(sweep, stand_in.__name__, stand_in)
    return made


def in_state(result, state):
    return [host for host, swept in result["hosts"].items() if swept["state"] == state]


def test_an_idle_fleet_is_checked_recorded_and_labelled(fleet):
    result = fleet.sweep()
    assert result["hosts"]["n0"]["verdicts"] == {"burn": "pass", "nccl": "pass"}
    assert result["lines"][1:] == [
        "Checked - n0, n1, n2, n3, n4, n5 (health, burn, nccl)",
        "Next - nothing",
    ]
    assert not result["failure_message"]
    assert fleet.recorded == fleet.batch
    assert fleet.labels["n5"] == {"gpu.health": "healthy"}


TAKEN = {
    "cordoned": lambda fleet: fleet.api.nodes["n1"]["spec"].update(unschedulable=True),
    "(firmware)": lambda fleet: fleet.out.update(n1={"reason": "firmware"}),
    "pod default/job": lambda fleet: fleet.api.others.append(pod("job", on="n1")),
    "in use by the run llama": lambda fleet: fleet.of_runs.training.update(n1=["llama"]),
    "standing by for the run llama": lambda fleet: fleet.of_runs.spare.update(n1=["llama"]),
    "notebook": lambda fleet: fleet.hardware["n1"]["gpus"][5].update(
        processes=[{"pid": 7, "name": "notebook"}]
    ),
}


@pytest.mark.parametrize("words", TAKEN)
def test_a_host_that_is_taken_is_not_loaded(fleet, words):
    TAKEN[words](fleet)
    result = fleet.sweep()
    assert in_state(result, "skipped") == ["n1"]
    assert words in result["lines"][2]
    assert fleet.touched() == set(fleet.batch) - {"n1"}
    assert not result["failure_message"]


@pytest.mark.parametrize("words", TAKEN)
def test_nor_is_one_that_is_taken_after_the_selection(fleet, words):
    fleet.last_checks["n1"] = {"burn": {"time": "2030"}, "nccl": {"time": "2030"}}
    fleet.after_load["n0"] = lambda: TAKEN[words](fleet)
    assert words in fleet.sweep(batch=3)["hosts"]["n1"]["reason"]
    assert "n1" not in fleet.touched()


def test_work_that_comes_between_two_checks_stops_the_second(fleet):
    fleet.after_load["n1"] = lambda: fleet.of_runs.training.update(n1=["llama"])
    assert fleet.sweep()["hosts"]["n1"]["verdicts"] == {"burn": "pass"}
    assert "n1" not in set().union(*fleet.jobs)


def test_faults_fail_it_unless_the_host_is_closed(fleet):
    fleet.health["n0"] = [Finding("port_down", "A port is down.", "Mend it.")]
    fleet.down = {"n1", "n2"}
    fleet.out["n2"] = {"reason": "firmware"}
    fleet.ills["n3"] = burning_fleet.SLOW
    result = fleet.sweep()
    assert result["failure_message"] == "3 hosts failed the sweep: n0, n1, n3."
    assert in_state(result, "checked") == ["n4", "n5"]
    assert "n0" not in fleet.touched()
    assert fleet.labels["n1"] == {"gpu.health": "unknown"}
    assert "playbook repair" in result["lines"][-1]


def test_a_warning_is_shown_and_stops_nothing(fleet):
    fleet.health["n0"] = [Finding("shm_small", "/dev/shm is small.", "Enlarge it.", "warning")]
    result = fleet.sweep(checks=[])
    assert "warning shm_small on n0 - /dev/shm is small." in result["lines"]
    assert (in_state(result, "checked"), fleet.touched()) == (fleet.batch, set())
    assert not result["failure_message"]


def test_the_longest_unchecked_go_first_and_the_rest_wait_for_the_next_sweep(fleet):
    for host, year in {"n0": 2003, "n1": 2004, "n2": 2001, "n3": 2005, "n4": 2002}.items():
        fleet.last_checks[host] = {"burn": {"time": str(year)}}
    fleet.clock.launch_seconds = 350
    result = fleet.sweep(budget=1100, batch=2, checks=["burn"])
    assert list(fleet.loaded) == ["n5", "n2", "n4", "n0"]
    assert in_state(result, "skipped") == ["n1", "n3"]
    assert "raise budget" in result["lines"][-1]
    assert not result["failure_message"]


@pytest.mark.parametrize("budget", [610, 700, 1000, 1300])
def test_a_search_for_a_hanging_host_keeps_the_budget_and_blames_no_other(fleet, budget):
    fleet.faults["n2"] = probed_fleet.HANGING
    fleet.clock.launch_seconds = 320
    result = fleet.sweep(budget=budget, checks=["nccl"])
    assert 0 < fleet.clock.now <= budget
    assert set(result["bad_nodes"]) <= {"n2"}
    assert result["hosts"]["n2"]["state"] != "checked"
    assert {host for host, checks in gated(fleet, fleet.batch).items() if checks} <= {"n2"}


def test_a_budget_that_no_check_fits_in_is_said(fleet):
    result = fleet.sweep(budget=60)
    assert not fleet.touched()
    assert "The burn check may take 720 s" in str(result["lines"])


def test_a_pull_gets_only_the_time_to_spare_and_is_then_no_fault(fleet):
    options = {"timeout": 100, "pull_timeout": 1800}
    slow = Outcome(fault=Finding("image_pull_slow", "n0 is still pulling the image.", "Wait."))
    launch = launchers._within_deadline(lambda trials: [{"n0": slow}], options)
    assert launch([]) == [{"n0": slow}]
    with deadline.deadline_in(500):
        assert refusal(launch, []).code == "sweep_out_of_time"
    assert options["pull_timeout"] == 380


def test_check_mode_loads_and_writes_nothing(fleet, tmp_path):
    result = fleet.sweep(check_mode=True)
    assert result["lines"][1].startswith("Would check - n0, ")
    assert (fleet.touched(), fleet.recorded, fleet.labels) == (set(), [], {})
    assert list(tmp_path.iterdir()) == []


def test_a_limit_keeps_every_other_host_out_of_it(fleet):
    assert list(fleet.with_hosts(["n1", "n2"]).sweep()["hosts"]) == ["n1", "n2"]
    assert fleet.touched() == {"n1", "n2"}


def test_another_checks_host_is_skipped_until_that_check_is_killed(fleet):
    hold = (
        "import fcntl, sys; file = open(sys.argv[1], 'a');"
        "fcntl.lockf(file, fcntl.LOCK_EX, 1, int(sys.argv[2])); print(flush=True); input()"
    )
    where = [str(check_folder._lock_file()), str(check_folder._offset("n1"))]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold, *where], **pipes) as other:
        other.stdout.readline()
        assert in_state(fleet.sweep(), "skipped") == ["n1"]
        other.kill()
    assert in_state(fleet.sweep(), "skipped") == []


@pytest.mark.parametrize("check", ["burn", "nccl"])
def test_a_host_that_another_controller_has_just_taken_fails_nobody(fleet, check):
    fleet.ills["n1"] = burning_fleet.OTHER_CHECK
    fleet.faults["n1"] = probed_fleet.OTHER_CHECK
    result = fleet.sweep(checks=[check])
    assert "another check" in result["hosts"]["n1"]["reason"]
    assert not result["failure_message"]
    assert not any(gated(fleet, fleet.batch).values())


def test_it_starts_no_more_once_its_playbook_is_killed(fleet, monkeypatch):
    fleet.after_load["n0"] = lambda: monkeypatch.setattr(sweep.os, "getppid", lambda: -1)
    fleet.sweep(batch=2)
    assert (list(fleet.loaded), fleet.jobs) == (["n0", "n1"], [])


def test_nothing_is_loaded_if_the_runs_cannot_be_asked_for(fleet, monkeypatch):
    def no_answer(_fleet, _hosts):
        raise FleetError("unreachable", "The orchestrator cannot be reached.", "Mend it.")

    monkeypatch.setattr(idle, "hosts_of_runs", no_answer)
    result = fleet.sweep()
    assert "orchestrator" in result["failure_message"]
    assert (fleet.touched(), in_state(result, "checked")) == (set(), [])


def test_nor_without_a_kubeconfig(fleet, monkeypatch):
    def no_cluster(_options):
        raise FleetError("kubeconfig_missing", "There is no kubeconfig.", "Set KUBECONFIG.")

    monkeypatch.setattr(Api, "of", no_cluster)
    assert "no kubeconfig" in fleet.sweep()["failure_message"]
    assert not fleet.touched()


def test_a_check_that_breaks_off_fails_the_sweep_and_no_host(fleet):
    fleet.variables["all"]["gpufleet_burn"] = {"max_parallel": 0}
    result = fleet.sweep()
    assert "max_parallel is 0" in result["failure_message"]
    assert (result["bad_nodes"], len(result["findings"])) == ([], 1)


def test_a_host_with_some_mig_is_burnt_and_owes_no_nccl_check(fleet):
    fleet.hardware["n1"]["gpus"][0]["mig_enabled"] = True
    swept = fleet.sweep()["hosts"]["n1"]
    assert (swept["state"], swept["verdicts"]) == ("checked", {"burn": "pass"})


@pytest.mark.parametrize("option", [{"budget": 0}, {"batch": 1}, {"checks": ["smoke"]}])
def test_a_wrong_option_is_refused(fleet, option):
    assert refusal(fleet.sweep, **option).code == "bad_option"


@given(
    st.lists(st.tuples(st.sampled_from(["", "1", "2"]), st.sampled_from("ab"))), st.integers(2, 5)
)
def test_each_host_is_in_one_batch_of_its_pool_and_has_a_peer_if_it_can(hosts, size):
    by_name = {}
    for number, (checked_at, pool) in enumerate(hosts):
        by_name[f"n{number}"] = plan.Candidate(checked_at, f"n{number}", pool)
    batches = plan.batches(list(by_name.values()), size)
    assert sorted(host for batch in batches for host in batch) == sorted(by_name)
    firsts = [by_name[batch[0]].checked_at for batch in batches]
    assert firsts == sorted(firsts)
    for batch in batches:
        (pool,) = {by_name[host].pool for host in batch}
        in_pool = sum(candidate.pool == pool for candidate in by_name.values())
        assert min(2, in_pool) <= len(batch) <= size + 1
