import itertools
import random

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import Finding
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.isolation import all_pairs
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.outcome import Outcome
from tests.support.probes import PORTS, at, check, fleet, probe_log, target

HUNG = Outcome("", None)
THROTTLED = at(125)  # above the floor, so that only its neighbours show it up
RACK_SIZES = st.sampled_from([None, 1, 2, 3, 4, 16])


def with_bad(bad, outcome=HUNG):
    noise = random.Random(1)
    return lambda trial, _: outcome if set(bad) & set(trial.hosts) else at(noise.uniform(170, 190))


def codes(conclusion):
    return [finding.code for finding in conclusion.findings]


@settings(max_examples=25)
@given(st.integers(3, 1024), RACK_SIZES, st.integers(0, 1023), st.sampled_from([HUNG, THROTTLED]))
@example(1024, 16, 777, THROTTLED)
@example(1023, None, 0, HUNG)
def test_one_bad_node_is_named_in_two_rounds(size, rack_size, number, outcome):
    bad = f"n{number % size}"
    not_passed, _, investigation = check(fleet(size, rack_size), with_bad([bad], outcome))
    assert not_passed == {bad: "fail"}
    assert investigation.rounds <= 2


@pytest.mark.parametrize("rack_size", [None, 1, 2, 3])
def test_every_position_in_every_small_fleet(rack_size):
    for size in range(3, 10):
        for bad, outcome in itertools.product(range(size), (HUNG, THROTTLED)):
            not_passed, _, investigation = check(
                fleet(size, rack_size), with_bad([f"n{bad}"], outcome)
            )
            assert (not_passed, investigation.rounds) == (
                {f"n{bad}": "fail"},
                1 if size == 3 else 2,
            ), size


@settings(max_examples=20)
@given(st.integers(2, 1024), RACK_SIZES)
def test_a_healthy_fleet_takes_one_round(size, rack_size):
    not_passed, _, investigation = check(fleet(size, rack_size), with_bad([]))
    assert (not_passed, investigation.rounds) == ({}, 1)


@given(st.integers(8, 64), RACK_SIZES, st.randoms(use_true_random=False))
def test_several_bad_nodes(size, rack_size, chance):
    bad = [f"n{number}" for number in chance.sample(range(size), chance.randint(2, size // 4))]
    assert check(fleet(size, rack_size), with_bad(bad))[0] == dict.fromkeys(bad, "fail")


@pytest.mark.parametrize(("size", "bad"), [(2, ["n0"]), (6, [f"n{number}" for number in range(6)])])
def test_without_a_good_node_it_cannot_tell(size, bad):
    not_passed, conclusions, _ = check(fleet(size), with_bad(bad))
    assert list(not_passed.values()) == ["inconclusive"] * size
    assert codes(conclusions["n1"]) == ["nccl_timeout", "nccl_cannot_tell"]


@given(st.integers(2, 6), st.integers(2, 9))
def test_a_bad_uplink_accuses_no_node(racks, rack_size):
    def behave(trial, _):
        return HUNG if sum(each.rack == "r0" for each in trial.targets) == 1 else at(180)

    not_passed, conclusions, _ = check(fleet(racks * rack_size, rack_size), behave)
    assert set(not_passed.values()) == {"inconclusive"}
    assert all(set(codes(conclusions[host])) == {"nccl_bad_link"} for host in not_passed)


def test_a_fluke_accuses_nobody():
    outcomes = iter([HUNG, HUNG])
    assert check(fleet(6), lambda *_: next(outcomes, at(180)))[0] == {}


@pytest.mark.parametrize("size", range(2, 10))
def test_all_pairs_meet_once(size):
    rounds = all_pairs(list(range(size)))
    assert sorted(tuple(sorted(pair)) for pairs in rounds for pair in pairs) == list(
        itertools.combinations(range(size), 2)
    )
    assert len(rounds) == size - 1 + size % 2


def test_all_pairs_find_a_link_that_one_round_would_miss():
    not_passed, _, _ = check(
        fleet(6),
        lambda trial, _: HUNG if {*trial.hosts} == {"n0", "n1"} else at(180),
        all_pairs=True,
    )
    assert not_passed == {"n0": "inconclusive", "n1": "inconclusive"}


def test_a_probe_that_cannot_start_blames_neither_peer_nor_hardware():
    def behave(trial, host):
        if "n1" not in trial.hosts:
            return at(180)
        return Outcome(fault=Finding("image_pull_failed", "", "")) if host == "n1" else HUNG

    not_passed, conclusions, _ = check(fleet(4), behave, max_parallel=1)
    assert (not_passed, conclusions["n1"].hardware_at_fault) == ({"n1": "fail"}, False)


def test_slower_hardware_is_no_outlier():
    targets = [
        *fleet(6),
        target("old1", model="V100"),
        target("old2", model="V100"),
        target("lone", model="H100"),
    ]
    not_passed, conclusions, _ = check(targets, lambda _, host: at(125 if "old" in host else 190))
    assert (not_passed, codes(conclusions["lone"])) == ({"lone": "inconclusive"}, ["nccl_no_peer"])


def test_the_adapter_and_the_likely_cause_are_named():
    def behave(trial, _):
        if trial.hca:
            return at(6 if trial.hca == "mlx5_3" else 24)
        return at(60 if "n2" in trial.hosts else 180)

    health = {
        "n2": [
            Finding("nvme_full", "Full.", ""),
            Finding("port_slow", "mlx5_3 runs at 50.", "Reseat it."),
        ]
    }
    named, *rest = check(fleet(4), behave, health, per_nic=True)[1]["n2"].findings
    assert "Likely cause: The adapter mlx5_3 of n2 reaches 6 GB/s" in named.message
    assert named.message.endswith("mlx5_3 runs at 50.")
    assert [finding.code for finding in rest] == ["nccl_slow", "nccl_bad_nic"]


def test_without_isolation_there_is_one_job():
    not_passed, _, investigation = check(fleet(5), with_bad(["n0"]), isolate=False)
    assert (list(not_passed.values()), len(investigation.judged)) == (["fail"] * 5, 1)


def test_wrong_values_are_never_a_fluke():
    outcomes = iter([Outcome(probe_log("IB/0/GDRDMA", wrong=5), 0)])
    assert check(fleet(6), lambda *_: next(outcomes, at(180)))[0] == {
        "n0": "inconclusive",
        "n3": "inconclusive",
    }


def test_a_slow_node_does_not_lower_its_own_floor():
    slow = target("slow", ports=tuple({**port, "rate_gbit": 50} for port in PORTS))
    assert codes(check([slow, target("other")], lambda *_: at(45))[1]["slow"])[0] == "nccl_slow"


def test_a_smaller_design_is_its_own_measure():
    targets = [*fleet(6), target("small1", ports=PORTS[:4]), target("small2", ports=PORTS[:4])]
    assert check(targets, lambda _, host: at(92 if "small" in host else 180))[0] == {}


def test_a_missing_package_is_named_and_not_quarantined():
    def behave(trial, host):
        if "n1" not in trial.hosts:
            return at(180)
        return Outcome("ModuleNotFoundError: No module named 'torch'", 1) if host == "n1" else HUNG

    not_passed, conclusions, _ = check(fleet(4), behave)
    assert (not_passed, conclusions["n1"].hardware_at_fault) == ({"n1": "fail"}, False)
