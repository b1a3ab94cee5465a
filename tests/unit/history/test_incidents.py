import itertools

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._history import store
from ansible_collections.gpufleet.ops.plugins.module_utils._history.incidents import is_outage
from tests.support.histories import DAY, HOUR, Machine
from tests.support.scripted_run import ScriptedRun

_new_hosts = (f"host{number}" for number in itertools.count())


def test_three_incidents_make_a_repeat_offender_until_one_is_too_old(site):
    for _ in range(3):
        assert site.history("n0")["repeat_offender"] is None
        site.now += 10 * DAY
        site.flap("n0")

    finding = site.history("n0")["repeat_offender"]
    assert (finding["code"], finding["severity"]) == ("repeat_offender", "warning")
    assert finding["message"].startswith("n0 has had 3 incidents in 30 days (port_down on 2026-")
    assert store.repeat_offenders(["n0 n0", "n1 n1", "never seen"]) == {"n0 n0"}
    site.now += 11 * DAY
    assert store.repeat_offenders(["n0 n0"]) == set()


def test_supervisors_follow_the_inventorys_rule(site):
    site.fleet.variables["all"] = {"gpufleet_history": {"repeat_incidents": 1}}
    site.look()
    site.crash("n0")
    assert store.repeat_offenders(["n0 n0"]) == {"n0 n0"}


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.lists(st.sampled_from(["look", "nccl", "rdma", "run"]), min_size=1, max_size=5),
        max_size=3,
    )
)
def test_each_fault_is_one_incident_whoever_sees_it_and_in_whatever_order(site, faults):
    host = next(_new_hosts)
    site.machines[host] = machine = Machine(host)
    for witnesses in faults:
        machine.port["state"] = "DOWN"
        for witness in witnesses:
            if witness == "look":
                site.look(host)
            elif witness == "run":
                site.crash(host)
            else:
                site.check(witness, "fail", host)
        machine.port["state"] = "ACTIVE"
        site.look(host)
        for check in {"nccl", "rdma"}.intersection(witnesses):
            site.check(check, "pass", host)
        site.tell(host, "repair_passed")
    assert site.incidents(host) == len(faults)


def test_a_check_that_fails_every_night_is_one_incident(site):
    for _ in range(5):
        site.now += 2 * DAY
        site.check("burn", "fail", "n0")
    assert site.codes("n0") == ["burn_failed"] * 5
    assert site.incidents("n0") == 1


def test_a_crash_loop_is_one_incident_and_crashes_hours_apart_are_several(site):
    for _ in range(3):
        site.crash("n0")
    for _ in range(3):
        site.now += 2 * HOUR
        site.crash("n1")
    assert (site.incidents("n0"), site.incidents("n1")) == (1, 3)


def test_a_host_that_trains_between_its_three_failures_is_a_repeat_offender(tmp_path, monkeypatch):
    run = ScriptedRun(tmp_path, steps=100)
    for second in (10, 60, 110):
        run.at(second, run.power_off, "b")
        run.at(second + 25, run.power_on, "b")
    journal = run.to_the_end()

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    rule = {"incidents": 3, "days": 100_000}  # the run has a clock of its own
    history = store.read_all({"b": "b b"}, rule, None)["histories"]["b"]
    assert [attempt.cause for attempt in journal.attempts] == [*["node_lost"] * 3, "none"]
    assert history["incidents"] == 3


def test_one_fault_that_ends_three_runs_is_one_incident(site):
    began = site.now
    for _ in range(3):
        site.crash("n0", trained_at=began)
    assert site.incidents("n0") == 1


def test_a_run_that_meets_what_a_check_has_found_adds_no_incident(site):
    site.check("burn", "fail", "n0")
    for _ in range(3):
        site.crash("n0", trained_at=site.now + 30)
    assert site.incidents("n0") == 1


def test_a_fault_after_maintenance_is_a_new_incident(site):
    site.crash("n0")
    site.tell("n0", "maintenance_out")
    site.tell("n0", "maintenance_in")
    site.flap("n0")
    assert site.incidents("n0") == 2


def test_what_is_not_the_machines_fault_is_told_and_does_not_count(site):
    site.check("nccl", "fail", "n0", at_fault=False)
    site.crash("n0", severity="warning")
    site.tell("n0", "maintenance_out")
    site.flap("n0")
    site.tell("n0", "maintenance_in")

    for machine in site.machines.values():
        machine.port["state"] = "DOWN"
    site.look()
    site.crash("n0")
    site.check("rdma", "fail", "n0")

    assert site.codes("n0").count("port_down") == 2
    assert site.incidents("n0") == 0


def test_a_check_that_most_hosts_fail_blames_none(site):
    site.check("rdma", "fail", "n0", "n1", "n2")
    site.check("burn", "fail", "n2", "n3")
    assert [site.incidents(host) for host in site.machines] == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("hosts", "fleet", "expected"),
    [(1, 1, False), (2, 2, True), (2, 4, False), (8, 64, True), (8, 2000, False)],
)
def test_an_outage_takes_much_of_the_fleet(hosts, fleet, expected):
    assert is_outage(hosts, fleet) is expected
