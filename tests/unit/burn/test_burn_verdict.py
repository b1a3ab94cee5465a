"""The judge of the burn check, on burns that are made up."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.plugin_utils._burn.reading import Burn, read_burn
from ansible_collections.gpufleet.ops.plugins.plugin_utils._burn.verdict import (
    hosts_to_try_again,
    judge,
)
from tests.support.burns import H100_RATES, cpu, gpu, log_of


def check(first, second=None):
    """Each host has one GPU or a list. Unless `second` says otherwise, it does the same again."""
    burns = {host: burn_of(gpus) for host, gpus in first.items()}
    again = {**first, **(second or {})}
    return judge(burns, {host: burn_of(again[host]) for host in hosts_to_try_again(burns)})


def burn_of(gpus):
    return read_burn(log_of(gpus if isinstance(gpus, list) else [gpus]), 0)


def fleet(hosts=4, **odd_ones):
    return {f"node{number}": gpu() for number in range(hosts)} | odd_ones


def said(judged):
    """The verdict and the codes of each host, but for those that passed without a word."""
    return {
        host: (result.verdict, *(finding.code for finding in result.findings))
        for host, result in judged.items()
        if result.findings or result.verdict != "pass"
    }


@pytest.mark.parametrize("test", H100_RATES)
def test_one_slow_gpu_among_a_hosts_eight_is_named(test):
    gpus = [gpu(f"GPU-{number}") for number in range(7)]
    gpus.append(gpu("GPU-7", **{test: H100_RATES[test] * 0.89}))
    judged = check(fleet(odd=gpus))
    assert said(judged) == {"odd": ("fail", "burn_slow")}
    assert [result["verdict"] for result in judged["odd"].gpus] == ["pass"] * 7 + ["fail"]
    (finding,) = judged["odd"].findings
    assert finding.host == "odd"
    assert "(GPU-7)" in finding.message
    assert f"11% under the median of {H100_RATES[test]:,} among 12 alike" in finding.message


def test_only_the_suspects_host_is_tried_again():
    first = fleet(slow=gpu(speed=0.8), wrong=gpu(digests={"wrong": 9}), idle=gpu(fault="busy"))
    assert hosts_to_try_again({host: burn_of(each) for host, each in first.items()}) == ["slow"]


@pytest.mark.parametrize(
    ("second", "verdict"),
    [(gpu(), "pass"), (gpu(fault="busy"), "inconclusive"), ([], "inconclusive")],
)
def test_slow_once_is_no_failure(second, verdict):
    judged = check(fleet(odd=gpu(matmul_tflops=500)), {"odd": second})
    assert said(judged) == {"odd": (verdict, "burn_unconfirmed")}


@pytest.mark.parametrize(
    ("test", "difference"),
    [
        ("matmul_tflops", {"power_limit_w": 500.0}),
        ("matmul_tflops", {"software": "PyTorch 2.1.0"}),
        ("memory_gbs", {"model": "NVIDIA H100 PCIe"}),
        ("to_gpu_gbs", {"pcie_generation": 4}),
        ("to_gpu_gbs", {"pcie_max_width": 8}),
        ("to_host_gbs", {"is_numa_local": False}),
    ],
)
def test_a_gpu_is_not_held_against_unlike_ones(test, difference):
    judged = check(fleet(odd=gpu(**{test: H100_RATES[test] * 0.6}, **difference)))
    assert {result.verdict for result in judged.values()} == {"pass"}


def test_a_gpu_is_not_excused_by_its_own_erratic_clocks():
    erratic = gpu()
    erratic["rates"]["matmul_tflops"] = [330, 350, 400, 480, 600, 640, 660]
    assert said(check(fleet(odd=erratic))) == {"odd": ("fail", "burn_slow")}


def test_a_gpu_with_a_lower_power_limit_than_its_neighbours_gets_a_warning():
    gpus = [gpu(f"GPU-{number}") for number in range(7)]
    gpus.append(gpu("GPU-7", power_limit_w=300.0, matmul_tflops=330))
    judged = check(fleet(odd=gpus))["odd"]
    (warning,) = [finding for finding in judged.findings if finding.severity == "warning"]
    assert judged.verdict == "pass"
    assert "(GPU-7) has a power limit of 300 W; others on its host have 700 W" in warning.message


def test_of_two_gpus_the_slower_is_named_only_when_the_gap_is_wide():
    assert said(check({"a": gpu(), "b": gpu(matmul_tflops=570)})) == {}
    assert said(check({"a": gpu(), "b": gpu(matmul_tflops=500)})) == {"b": ("fail", "burn_slow")}


@pytest.mark.parametrize(
    ("model", "test", "floor"),
    [
        ("NVIDIA A100-SXM4-80GB", "memory_gbs", 1173),
        ("A100-SXM4-40GB", "to_gpu_gbs", 21),
        ("NVIDIA H100 80GB HBM3", "memory_gbs", 1905),
        ("NVIDIA H100 80GB HBM3", "matmul_tflops", 398),
        ("NVIDIA H200", "memory_gbs", 2333),
        ("NVIDIA H200", "to_host_gbs", 48),
    ],
)
def test_a_floor_catches_a_fleet_that_is_slow_throughout(model, test, floor):
    under, over = (gpu(model=model, **{test: floor * share}) for share in (0.97, 1.01))
    assert said(check({"a": over, "b": over})) == {}
    failed = ("fail", "burn_below_floor")
    assert said(check({"a": under, "b": under})) == {"a": failed, "b": failed}


def test_a_b200_has_a_floor_for_its_memory_and_none_for_copies():
    b200 = {"model": "NVIDIA B200", "power_limit_w": 1000.0, "matmul_tflops": 1300, "to_gpu_gbs": 9}
    assert check({"a": gpu(memory_gbs=4100, **b200)})["a"].verdict == "pass"
    assert check({"a": gpu(memory_gbs=4000, **b200)})["a"].verdict == "fail"


@pytest.mark.parametrize(
    "model", ["A100 80GB PCIe", "H100 PCIe", "H100 NVL", "H800", "H200 NVL", "GH200 480GB", "GB200"]
)
def test_no_floor_holds_for_another_variant(model):
    slow = gpu(model=f"NVIDIA {model}", speed=0.1, power_limit_w=1200.0)
    assert said(check({"a": slow, "b": slow})) == {}


@pytest.mark.parametrize("limit", [350.0, None])
def test_no_floor_holds_under_a_lowered_or_unknown_power_limit(limit):
    capped = gpu(power_limit_w=limit, matmul_tflops=300, memory_gbs=1800)
    assert said(check({"a": capped, "b": capped})) == {}


def test_a_lone_gpu_passes_and_is_said_to_be_alone():
    judged = check({"a": gpu()})
    assert said(judged) == {"a": ("pass", "burn_not_compared")}
    assert judged["a"].gpus[0]["bits"] == "repeatable"


def test_the_outvoted_gpu_is_named():
    judged = check(fleet(2, odd=gpu(digests={"wrong": 1000})))
    assert said(judged) == {"odd": ("fail", "burn_wrong_bits")}
    assert "2 of 3 like it gave right" in judged["odd"].findings[0].message


def test_without_a_majority_nobody_is_named():
    judged = check(fleet(2, a=gpu(digests={"other": 5}), b=gpu(digests={"third": 5})))
    assert list(said(judged).values()) == [("inconclusive", "burn_no_majority")] * 4


@pytest.mark.parametrize("difference", [{"driver": "580.65.06"}, {"software": "PyTorch 2.9.0"}])
def test_other_software_may_give_other_bits(difference):
    judged = check(fleet(odd=gpu(digests={"other": 5}, **difference)))
    assert said(judged) == {"odd": ("pass", "burn_not_compared")}


def test_a_clean_second_try_does_not_excuse_one_wrong_product():
    flaky = gpu(digests={"right": 999, "wrong": 1}, matmul_tflops=500)
    judged = check(fleet(odd=flaky), {"odd": gpu()})
    assert said(judged) == {"odd": ("fail", "burn_unstable_bits", "burn_unconfirmed")}
    assert "in 1 of 2,000 runs" in judged["odd"].findings[0].message


def test_a_second_try_settles_a_tie_if_one_changes_its_mind():
    judged = check({"a": gpu(), "b": gpu(digests={"wrong": 5})}, {"b": gpu()})
    assert said(judged) == {"a": ("pass", "burn_not_compared"), "b": ("fail", "burn_unstable_bits")}


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("crashed", "crashed", ("fail", "burn_crashed")),
        ("crashed", None, ("inconclusive", "burn_crashed")),
        ("hung", "busy", ("fail", "burn_hung")),
        ("out_of_memory", "out_of_memory", ("inconclusive", "burn_out_of_memory")),
        ("not_started", None, ("inconclusive", "burn_not_run")),
        ("busy", None, ("skipped", "burn_gpu_skipped")),
        ("mig", None, ("skipped", "burn_gpu_skipped")),
    ],
)
def test_a_gpu_that_does_not_get_through(first, second, expected):
    assert said(check(fleet(odd=gpu(fault=first)), {"odd": gpu(fault=second)})) == {"odd": expected}


def test_a_crash_on_every_host_is_not_blamed_on_the_hardware():
    judged = check({"a": gpu(fault="crashed"), "b": gpu(fault="crashed")})
    assert list(said(judged).values()) == [("inconclusive", "burn_crashed")] * 2


def test_only_lasting_hardware_slowdown_by_heat_is_a_failure():
    hot, warm = gpu(slowdowns=["hw_thermal_slowdown"]), gpu(slowdowns=["sw_thermal_slowdown"])
    assert said(check(fleet(hot=hot, once=hot, warm=warm), {"once": gpu()})) == {
        "hot": ("fail", "burn_throttled"),
        "once": ("pass", "burn_throttled"),
        "warm": ("pass", "burn_throttled"),
    }


@given(st.data())
def test_a_log_that_is_cut_short_is_no_pass(data):
    log = log_of([gpu("GPU-0"), gpu("GPU-1")]).rstrip()
    cut = log[: data.draw(st.integers(0, len(log) - 1))]
    judged = judge({"a": read_burn(cut, data.draw(st.sampled_from([None, 0, 1])))}, {})
    assert said(judged)["a"][:2] == ("inconclusive", "burn_not_run")


def test_a_burn_that_broke_off_gives_its_last_words():
    burn = read_burn("torchrun does not start: No such file or directory.\n", 1)
    assert burn == Burn([], "it exited with 1: torchrun does not start: No such file or directory.")


@given(
    st.lists(st.floats(0.955, 1.045), min_size=3, max_size=40),
    st.floats(0.2, 0.85),
    st.randoms(use_true_random=False),
)
def test_among_gpus_that_differ_as_healthy_ones_do_only_the_slow_one_fails(speeds, slow, chance):
    healthy = {f"node{number}": gpu(speed=speed) for number, speed in enumerate(speeds)}
    assert said(check(healthy)) == {}
    hosts = [*healthy.items(), ("odd", gpu(matmul_tflops=660 * slow))]
    chance.shuffle(hosts)
    assert said(check(dict(hosts))) == {"odd": ("fail", "burn_slow")}


@given(st.lists(st.sampled_from("aabc"), min_size=1, max_size=12))
def test_exactly_those_outside_a_majority_fail(digests):
    judged = check({number: gpu(digests={digest: 5}) for number, digest in enumerate(digests)})
    majority = [digest for digest in digests if 2 * digests.count(digest) > len(digests)]
    for number, digest in enumerate(digests):
        assert (judged[number].verdict == "fail") == (bool(majority) and digest not in majority)


def shared_cores(chance, speeds, disturbed):
    """One try, in which other work takes up to two thirds of that share of the turns."""
    burns = {}
    for host, speed in enumerate(speeds):
        samples = []
        for _turn in range(5):
            share = chance.uniform(0.33, 1) if chance.random() < disturbed else 1
            samples.append(0.1 * speed * share * chance.uniform(0.97, 1.03))
        burns[host] = cpu(samples)
    return burns


def failures_in_100_checks(speeds, disturbed):
    chance = random.Random(1)
    failed = []
    for _check in range(100):
        judged = check(*(shared_cores(chance, speeds, disturbed) for _try in range(2)))
        failed += [host for host, result in judged.items() if result.verdict == "fail"]
    return failed


@pytest.mark.parametrize("disturbed", [0.1, 0.5, 1])
def test_noise_on_shared_cpus_accuses_nobody(disturbed):
    assert failures_in_100_checks([1] * 6, disturbed) == []


@pytest.mark.parametrize(("speed", "disturbed", "at_least"), [(0.67, 0.1, 95), (0.2, 0.5, 90)])
def test_a_slow_cpu_is_named_through_the_noise(speed, disturbed, at_least):
    failed = failures_in_100_checks([speed, 1, 1], disturbed)
    assert set(failed) == {0}
    assert len(failed) >= at_least
