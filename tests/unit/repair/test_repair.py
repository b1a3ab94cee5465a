"""The whole repair on a fleet in memory, which also checks the rules that hold at every step."""

import copy
import itertools
import shutil

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._common import state
from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import FleetError
from ansible_collections.gpufleet.ops.plugins.plugin_utils._repair.cases import (
    results_of,
    summary_of,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._repair.store import forget_repairs
from tests.support.repair_shop import Machine, Shop


@pytest.fixture(autouse=True)
def _state_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


def shop_of(*machines, size=8):
    """The given machines are a, b and so on. Healthy ones fill the pool."""
    shutil.rmtree(state.state_home(), ignore_errors=True)
    fleet = dict(zip("abcdefgh", map(copy.deepcopy, machines), strict=False))
    for number in range(len(machines), size):
        fleet[f"fine{number}"] = Machine()
    return Shop(**fleet)


def verdicts(cases):
    return {host: case.verdict for host, case in cases.items() if case.verdict != "not_needed"}


def codes(case):
    return [finding.code for finding in case.findings]


class TestVerdicts:
    def test_nothing_to_repair_stores_nothing(self):
        results = results_of(list(shop_of().repair().values()))
        assert [line for each in results.values() for line in each["lines"]] == [
            "Nothing to repair."
        ]
        assert not any(each["changed"] or each.get("failed") for each in results.values())
        assert not state.state_home().exists()

    def test_one_that_fails_stays_out_and_the_others_go_on(self):
        shop = shop_of(Machine(fault="port_down"), Machine(failed_checks=["burn"]))
        cases = shop.repair(at_once=1)
        assert verdicts(cases) == {"a": "stays_out", "b": "returned"}
        assert shop.out() == ["a"]
        assert summary_of(cases["a"]) == [
            "a stays out.",
            "a chosen for - port_down",
            "a checks - health fail",
            "a evidence - /evidence/a-0.tar.gz",
            "a reason - It has port_down.",
            "a next - Mend port_down.",
            "a then - ansible-playbook gpufleet.ops.repair --limit a",
        ]

        shop.machines["a"].fault = None
        cases = shop.repair()
        assert verdicts(cases) == {"a": "returned"}
        assert cases["a"].why == "its last repair failed (port_down)"
        assert shop.entries() == {}
        assert shop.machines["a"].boots == 0

    def test_a_new_repair_after_a_failure_has_its_own_archive_and_reboot(self):
        shop = shop_of(Machine(fault="port_down"))
        shop.repair(reboot=True)
        assert shop.repair(reboot=True)["a"].evidence == "/evidence/a-1.tar.gz"
        assert shop.machines["a"].boots == 2

    def test_an_unreachable_host_is_taken_out_and_reported(self):
        shop = shop_of(Machine(reachable=False))
        case = shop.repair(reboot=True)["a"]
        assert (case.verdict, codes(case), shop.out()) == ("stays_out", ["unreachable"], ["a"])

    def test_a_host_that_only_we_cannot_reach_keeps_its_work(self):
        shop = shop_of(Machine(reachable=False, is_node_ready=True))
        case = shop.repair()["a"]
        assert (case.verdict, codes(case), shop.out()) == ("not_started", ["unreachable"], [])

    def test_none_is_taken_out_if_none_can_be_reached(self):
        shop = shop_of(*[Machine(reachable=False)] * 8)
        with pytest.raises(FleetError, match="None of 8 hosts can be checked"):
            shop.repair()
        assert shop.out() == []

    def test_a_host_that_we_only_fail_to_read_is_reported_and_stays_in_service(self):
        shop = shop_of(Machine(fault="module_failed"))
        case = shop.repair(reboot=True)["a"]
        assert (case.verdict, case.failed, shop.out()) == ("not_started", True, [])

    def test_a_host_whose_run_has_no_spare_is_left_as_it_is(self):
        shop = shop_of(Machine(fault="xid", has_spare=False))
        case = shop.repair(reboot=True)["a"]
        assert (case.verdict, case.failed, shop.entries()) == ("not_started", True, {})

    def test_a_host_that_cannot_show_that_it_is_idle_is_rebooted_only_by_force(self):
        shop = shop_of(Machine(fault="smi_timeout"))
        assert "repair_maybe_busy" in codes(shop.repair(reboot=True)["a"])
        assert shop.machines["a"].boots == 0
        assert verdicts(shop.repair(reboot=True, force=True)) == {"a": "returned"}

    def test_a_fault_that_the_load_brings_out_is_found(self):
        shop = shop_of(Machine())
        shop.at_step("after checks", lambda: setattr(shop.machines["a"], "fault", "xid"))
        assert codes(shop.repair(["a"])["a"]) == ["xid"]

    def test_the_summary_says_which_checks_are_turned_off(self):
        case = shop_of(Machine(checks=[])).repair(["a"])["a"]
        assert case.verdict == "returned"
        assert "health pass, burn off in the inventory" in summary_of(case)[2]

    def test_a_host_with_mig_returns_unless_a_failed_check_holds_it(self):
        split = Machine(ruled_out_by_mig=["burn", "nccl"])
        shop = shop_of(split, split)
        shop.machines["b"].failed_checks = ["burn"]
        cases = shop.repair(["a", "b"])
        assert verdicts(cases) == {"a": "returned", "b": "stays_out"}
        assert "health pass, burn ruled out by MIG" in summary_of(cases["a"])[2]

    def test_a_repeat_offender_returns_only_when_asked_for(self):
        shop = shop_of(Machine(offender=True))
        assert codes(shop.repair(["a"])["a"]) == ["repair_repeat_offender"]
        assert shop.out() == ["a"]
        assert verdicts(shop.repair(return_repeat_offenders=True)) == {"a": "returned"}

    def test_a_pass_that_leaves_a_quarantine_is_none(self):
        shop = shop_of(Machine())
        shop.at_step("after checks", lambda: shop.machines["a"].failed_checks.append("nccl"))
        assert codes(shop.repair(["a"])["a"]) == ["repair_still_held"]

    def test_the_summary_tells_of_someone_elses_cordon(self):
        case = shop_of(Machine(foreign_cordon=True)).repair(["a"])["a"]
        assert "a is still cordoned. Someone else did that, so it stays." in summary_of(case)

    def test_check_mode_shows_every_wave_and_changes_nothing(self):
        shop = shop_of(Machine(fault="xid"), Machine(fault="xid"), size=3)
        before = copy.deepcopy(shop.machines)
        cases = shop.repair(check_mode=True, reboot=True)
        assert verdicts(cases) == {"a": "would_repair", "b": "would_repair"}
        assert "reboot it" in cases["a"].notes[0]
        assert shop.machines == before
        assert not state.state_home().exists()

    def test_an_outage_is_reported_and_the_next_repair_carries_on(self):
        def outage():
            raise FleetError("api_unreachable", "The API server is down.", "Wait.")

        shop = shop_of(Machine(fault="xid"), Machine(fault="xid"))
        shop.at_step("before checks", outage)
        cases = shop.repair(reboot=True, at_once=1)
        assert verdicts(cases) == {"a": "unfinished", "b": "not_started"}
        assert codes(cases["a"]) == codes(cases["b"]) == ["api_unreachable"]
        assert verdicts(shop.repair(reboot=True)) == {"a": "returned", "b": "returned"}
        assert shop.machines["a"].boots == 1

    def test_teardown_forgets_only_its_hosts(self):
        shop = shop_of(Machine(fault="port_down"), Machine(fault="port_down"))
        shop.repair()
        assert forget_repairs(shop.fleet, ["a", "fine2"], check_mode=False) == ["a"]
        assert list(shop.entries()) == ["b"]


class TestOperators:
    def test_their_host_returns_only_if_it_is_named(self):
        shop = shop_of(Machine(fault="xid", out_reason="repair: the PSU"))
        case = shop.repair(reboot=True)["a"]
        assert (codes(case), case.failed) == (["repair_left_out"], False)
        assert verdicts(shop.repair(["a"])) == {"a": "stays_out"}

        shop.machines["a"].fault = None
        assert codes(shop.repair()["a"]) == ["repair_left_out"]
        assert shop.machines["a"].out_reason == "repair: the PSU"
        assert verdicts(shop.repair(["a"])) == {"a": "returned"}

    @pytest.mark.parametrize("limit", [None, ["a"]])
    def test_one_that_they_take_out_during_the_repair_stays_out(self, limit):
        shop = shop_of(Machine(failed_checks=["burn"]))
        shop.at_step("after checks", lambda: setattr(shop.machines["a"], "out_reason", "RMA"))
        assert codes(shop.repair(limit)["a"]) == ["repair_left_out"]
        assert codes(shop.repair()["a"]) == ["repair_left_out"]

    def test_one_that_they_put_back_is_not_taken_out_again(self):
        shop = shop_of(Machine(fault="port_down"))
        shop.repair()
        shop.machines["a"] = Machine()
        assert verdicts(shop.repair()) == {}
        assert shop.entries() == {}


class TestShare:
    def test_it_counts_closed_hosts_outside_the_limit(self):
        shop = shop_of(Machine(), Machine(foreign_cordon=True), Machine(out_reason="RMA"))
        case = shop.repair(["a"])["a"]
        assert codes(case) == ["repair_refused"]
        assert "has 2 of its 8 hosts closed (b, c), and 2 may be" in case.findings[0].message
        assert verdicts(shop.repair(["a", "c"])) == {"a": "returned", "c": "returned"}

    def test_a_whole_pool_is_repaired_in_turns_until_failures_fill_the_share(self):
        shop = shop_of(*[Machine(fault="xid")] * 4, *[Machine(fault="port_down")] * 4)
        found = list(verdicts(shop.repair(reboot=True, at_once=5)).values())
        assert found == ["returned"] * 4 + ["stays_out"] * 2 + ["not_started"] * 2

    def test_a_second_repair_at_any_step_shares_no_host_and_keeps_to_the_share(self):
        for step in itertools.count():
            shop = shop_of(*[Machine(fault="xid")] * 2, *[Machine(fault="port_down")] * 3)
            second = []
            shop.at_step(step, lambda: second.append(shop.repair(reboot=True)))  # noqa: B023
            first = shop.repair(reboot=True, at_once=1)
            if not second:
                break
            assert "unfinished" not in verdicts(first).values()
            assert len(shop.out()) == 2
            assert max(shop.machines[host].boots for host in "ab") == 1
        assert step > 50


machines = st.builds(
    Machine,
    fault=st.sampled_from([None, "xid", "xid", "port_down", "burn"]),
    reachable=st.sampled_from([True, True, True, False]),
    offender=st.sampled_from([False, False, False, True]),
    out_reason=st.sampled_from([None, None, None, "firmware"]),
    foreign_cordon=st.sampled_from([False, False, True]),
    failed_checks=st.sampled_from([[], ["burn"]]),
)


class TestKilled:
    @settings(
        max_examples=6,
        phases=[Phase.generate],  # shrinking would take minutes
        suppress_health_check=[HealthCheck.function_scoped_fixture],
    )
    @given(
        st.lists(machines, min_size=2, max_size=3),
        st.booleans(),
        st.integers(1, 2),
        st.integers(0, 40),
    )
    def test_at_every_step_and_once_more_it_ends_as_if_it_had_not_been(
        self, fleet, named, at_once, second_kill
    ):
        def run(shop):
            limit = list("abc"[: len(fleet)]) if named else None
            return shop.repair(limit, reboot=True, at_once=at_once, max_out_percent=50)

        def end_state(shop):
            return {host: (each.out_reason, each.boots) for host, each in shop.machines.items()}

        undisturbed = shop_of(*fleet, size=6)
        run(undisturbed)
        for step in itertools.count():
            shop = shop_of(*fleet, size=6)
            shop.kill_at(step)
            if run(shop) is not None or _had_ended(shop):
                break
            shop.kill_at(second_kill)
            if run(shop) is None and not _had_ended(shop):
                run(shop)
            assert end_state(shop) == end_state(undisturbed), step
            assert set(shop.entries()) <= set(shop.out())

    @pytest.mark.parametrize("step", ["after checks", "after restage", "before in"])
    def test_a_pass_from_before_is_not_trusted(self, step):
        shop = shop_of(Machine(failed_checks=["burn"]))
        shop.kill_at(step)
        assert shop.repair() is None
        shop.machines["a"].fault = "burn"
        assert verdicts(shop.repair()) == {"a": "stays_out"}

    def test_the_archive_from_before_the_reboot_is_the_one_that_is_reported(self):
        shop = shop_of(Machine(fault="xid"))
        shop.kill_at("after reboot")
        shop.repair(reboot=True)
        case = shop.repair()["a"]
        assert (case.verdict, case.why) == ("returned", "its last repair was interrupted")
        assert shop.machines["a"].archives == [case.evidence]

    def test_the_archive_of_an_unreachable_host_does_not_stand_in_for_a_whole_one(self):
        shop = shop_of(Machine(fault="xid", reachable=False))
        shop.at_step("after evidence", lambda: shop.kill_at("stored"))
        assert shop.repair(reboot=True) is None
        shop.machines["a"].reachable = True
        assert shop.repair(reboot=True)["a"].evidence == "/evidence/a-1.tar.gz"


def _had_ended(shop):
    """A kill after the last write interrupts nothing, and a rerun is a new repair."""
    entries = shop.entries()
    was_begun = bool(entries) or bool(shop.working_on)
    return was_begun and not any(entry["owner"] for entry in entries.values())
