"""rank_slow on simulated jobs. The hosts' clocks are up to five hours apart, and drift."""

import json
import re
from itertools import groupby, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.stragglers.clocks import (
    Clock,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.stragglers.node.samples import (  # noqa: E501
    SampleReader,
)
from tests.support.simulated_job import SimulatedJob, ddp, new_monitor, tensor_parallel


def named(findings):
    return {each.host: each.message.partition(" on ")[0] for each in findings}


def percent(findings):
    return int(re.search(r"(\d+)% of a step", findings[0].message)[1])


def phases(job):
    """The hosts that were named, each time that this changed."""
    return [hosts for hosts, _ in groupby([each.host for each in found] for found in job.history)]


@pytest.mark.parametrize(
    ("hosts", "step", "within"), [(2, 0.01, 90), (3, 0.05, 90), (3, 1, 90), (3, 30, 1450)]
)
def test_a_rank_that_doubles_the_step_is_named_from_the_start(hosts, step, within):
    job = SimulatedJob(hosts, 1)
    found = job.run(lambda job: ddp(job, step, {1: step}), within)
    assert named(found) == {"node1": "Rank 1"}
    assert 35 <= percent(found) <= 51


def test_it_is_named_within_two_minutes_and_clears_once():
    job = SimulatedJob(3, 1)
    job.signs["node2"] = ["GPU 0 is throttled."]
    job.run(lambda job: ddp(job, 0.1), 100)
    (found,) = job.run(lambda job: ddp(job, 0.1, {2: 0.1}), 100)
    # Around the limit it stays as it is.
    job.run(lambda job: ddp(job, 0.1, {2: 0.02 + 0.006 * (job.now // 70 % 2 * 2 - 1)}), 280)
    assert phases(job) == [[], ["node2"]]
    job.run(lambda job: ddp(job, 0.1), 80)

    assert phases(job) == [[], ["node2"], []]
    assert re.fullmatch(
        r"Rank 2 on node2 is steadily late\. The others wait for about 9\d ms, which is 4\d% of a "
        r"step of 20\d ms; under 15% is expected\. On that host: GPU 0 is throttled\.",
        found.message,
    )
    assert (found.severity, job.monitor.ending(job.now)) == ("warning", None)


@pytest.mark.parametrize(
    ("hosts", "slow", "expected"),
    [
        (2, range(8, 16), {"node1": "Ranks 8 to 15"}),
        (4, [3, 5, 30], {"node0": "Ranks 3, 5", "node3": "Rank 30"}),
    ],
)
def test_each_slow_host_has_one_finding(hosts, slow, expected):
    job = SimulatedJob(hosts, 8)
    late = {rank: 0.3 + rank / 100 for rank in slow}
    assert named(job.run(lambda job: ddp(job, 0.5, late), 80)) == expected


@pytest.mark.parametrize(("hosts", "workers", "step"), [(2, 2, 0.2), (3, 4, 0.05), (3, 4, 0.5)])
def test_a_loader_whose_workers_deliver_together_is_named_and_clears(hosts, workers, step):
    """It doubles the mean step, though most batches are there when they are asked for."""

    def loading(job):
        ddp(job, step, {1: workers * step * (job.step % workers == 0)})

    job = SimulatedJob(hosts, 1)
    job.run(lambda job: ddp(job, step), 100)
    found = job.run(loading, 120)
    assert named(found) == {"node1": "Rank 1"}
    assert 35 <= percent(found) <= 60
    job.run(loading, 300)
    job.run(lambda job: ddp(job, step), 80)
    assert phases(job) == [[], ["node1"], []]


def sharded(job):
    """Only the first collective shows it, as each makes all wait."""
    job.delay({1: 0.4})
    for layer in range(8):
        job.collective(job.world, min(layer, 1), "all_gather")
        job.work(0.05)


def accumulating(job):
    for _ in range(8):
        ddp(job, 0.05, {1: 0.05})


def accumulating_with_one_load(job):
    job.delay({1: 0.4})
    for _ in range(8):
        ddp(job, 0.05)


def with_equal_buckets(job):
    ddp(job, 0.4, {1: 0.4}, sizes=[25] * 10)


def late_at_the_end(job):
    ddp(job, 0.4, sizes=range(20))
    job.delay({1: 0.4})
    job.collective(job.world, 99)


@pytest.mark.parametrize(
    "step", [sharded, accumulating, accumulating_with_one_load, with_equal_buckets, late_at_the_end]
)
def test_the_cost_is_right_wherever_the_lateness_shows(step):
    found = SimulatedJob(3, 1).run(step, 90)
    assert named(found) == {"node1": "Rank 1"}
    assert 44 <= percent(found) <= 52


@pytest.mark.parametrize(
    ("slower", "expected"),
    [
        ({5: 1}, {"node1": "Rank 5"}),
        ({5: 1, 14: 1}, {"node1": "Rank 5", "node3": "Rank 14"}),
        (dict.fromkeys(range(4, 8), 1), {"node1": "Ranks 4 to 7"}),
    ],
)
def test_those_who_wait_for_a_tensor_parallel_peer_are_not_named(slower, expected):
    job = SimulatedJob(4, 4)
    assert named(job.run(lambda job: tensor_parallel(job, 1, 4, slower), 90)) == expected


def pipeline(job, slower):
    """Two stages of three replicas, each a host with two tensor parallel ranks."""
    first, second = range(6), range(6, 12)
    for stage, distance in ((first, 6), (second, -6), (first, 0)):
        job.work(0, {rank: 0.3 + slower.get(rank, 0) for rank in stage})
        job.collective([stage[start : start + 2] for start in (0, 2, 4)], 7)
        if distance:
            job.send(stage, distance)
    job.collective([stage[start::2] for stage in (first, second) for start in (0, 1)], 100)
    job.collective(job.world, 1)  # the second stage is always early to this


@pytest.mark.parametrize(
    ("slower", "expected"),
    [({}, {}), ({8: 0.9}, {"node4": "Rank 8"}), ({3: 0.5}, {"node1": "Rank 3"})],
)
def test_the_root_in_a_pipeline_is_named_and_its_bubble_is_not(slower, expected):
    assert named(SimulatedJob(6, 2).run(lambda job: pipeline(job, slower), 90)) == expected


def test_no_host_is_blamed_where_a_pipeline_hides_the_root():
    job = SimulatedJob(6, 2)
    job.signs["node4"] = ["Its CPUs are busy."]
    (found,) = job.run(lambda job: pipeline(job, {8: 0.9, 9: 0.9}), 90)
    assert found.host is None
    assert "ranks 8, 9 on node4; ranks 2, 3 on node1." in found.message
    assert found.message.endswith("On node4: Its CPUs are busy.")


HEALTHY = {
    "a long evaluation": lambda job: {0: 900 * (job.step == 300)},
    "a save every 64 steps": lambda job: {0: 20 * (job.step % 64 == 0)},
    "logging at every other step": lambda job: {0: 0.1 * (job.step % 2)},
    "a short save every 20 steps": lambda job: {0: 2 * (job.step % 20 == 0)},
    "an evaluation every 5 steps": lambda job: {0: 5 * (job.step % 5 == 0)},
    "rare long batches": lambda job: {
        rank: 1.5 * (job.random.random() < 0.15) for rank in range(3)
    },
    "long batches in turn": lambda job: {job.step % 3: 1},
    "a slow warm-up": lambda job: {1: 0.2 * (job.now < 35)},
    "an upload after a long save": lambda job: {
        0: 400 * (job.step == 400) + 0.2 * (400 < job.step < 470)
    },
    "noise in turn": lambda job: {int(job.now // 20 % 3): 0.3},
    "uneven batches": lambda job: {rank: job.random.expovariate(5) for rank in range(3)},
    "a little imbalance": lambda job: {0: 0.02},
}


@pytest.mark.parametrize("case", HEALTHY)
def test_a_healthy_run_has_no_slow_rank(case):
    job = SimulatedJob(3, 1)
    while job.step < 800:
        job.run(lambda job: ddp(job, 0.2, HEALTHY[case](job)), 10)
    assert (phases(job), job.monitor.judge.has_seen_enough) == ([[]], True)


@pytest.mark.parametrize("jump", [-3600, -0.08, 0.08, 3600])
def test_a_clock_that_is_set_accuses_nobody_and_hides_nobody(jump):
    job = SimulatedJob(3, 1)
    job.jumps["node1"] = (30.5, jump)
    job.run(lambda job: ddp(job, 0.1), 120)
    job.run(lambda job: ddp(job, 0.1, {1: 0.1}), 100)
    assert phases(job) == [[], ["node1"]]
    assert not any(job.history[:150])


@pytest.mark.parametrize("seed", range(4))
def test_a_far_orchestrator_accuses_nobody_within_its_doubt(seed):
    job = SimulatedJob(2, 1, seed, latency=0.1)
    job.run(lambda job: ddp(job, 0.03, sizes=[1]), 100)
    assert (phases(job), job.monitor.judge.has_seen_enough) == ([[]], True)


@given(
    st.floats(-1e5, 1e5),
    st.floats(-9e-5, 9e-5),
    st.lists(st.tuples(*[st.floats(1e-5, 5)] * 3), min_size=1),
)
def test_the_true_offset_is_within_the_bounds(offset, drift, exchanges):
    clock = Clock()
    now = 0
    for there, held, back in exchanges:
        on_host = tuple(offset + at * (1 + drift) for at in (now + there, now + there + held))
        asked_at, now = now, now + there + held + back
        clock.note(asked_at, now, on_host)
        assert clock.offset.least <= offset + now * drift <= clock.offset.most
        assert clock.offset.most - clock.offset.least <= there + back + 0.005


def test_ranks_pause_together_and_seldom_though_their_costs_differ():
    job = SimulatedJob(3, 1)
    job.ranks[1].slowness = 2.5
    found = job.run(lambda job: ddp(job, 0.05, {1: 0.05 + 30 * (job.step % 999 == 0)}), 600)
    quick, slow, _ = (dict(rank.sampled) for rank in job.ranks)

    assert named(found) == {"node1": "Rank 1"}
    assert len(slow) < len(quick)
    assert len(set(slow) - set(quick)) <= len(slow) / 5
    assert max(sum(quick.values()), sum(slow.values())) < 0.005 * job.now
    assert min(later - step for step, later in pairwise(sorted(quick)[3:])) > 1


def everyone_syncs(job, late=None):
    ddp(job, 1, late)
    job.synchronize(job.world[0])


def rank_0_syncs(job):
    """Its CPU is a whole step behind the others', and no GPU ever waits."""
    job.collective(job.world, 3, "broadcast")
    ddp(job, 1)
    job.synchronize([0])


def slow_cpu_that_keeps_ahead(job):
    job.work(0.3, launching=0.003)
    for size in range(4):
        job.delay({1: 0.1})
        job.work(0.2, launching=0.001)
        job.collective(job.world, size, overlaps=True)
    job.join()
    job.synchronize(job.world[0])


def slow_gpu(job):
    job.work(0, {1: 1})
    everyone_syncs(job)


def slow_loader(job):
    everyone_syncs(job, {1: 4})


@pytest.mark.parametrize(
    ("step", "by_default", "with_timing"),
    [
        (rank_0_syncs, [], []),
        (slow_cpu_that_keeps_ahead, [], []),
        (slow_gpu, [], ["node1"]),
        (slow_loader, ["node1"], ["node1"]),
    ],
)
def test_on_gpus_a_late_cpu_counts_only_if_it_starves_its_device(step, by_default, with_timing):
    for timing, expected in ((False, by_default), (True, with_timing)):
        job = SimulatedJob(3, 1, gpu=True, timing=timing)
        job.run(step, 200)
        assert phases(job)[1:] == [expected] * bool(expected), timing


def test_a_new_supervisor_keeps_a_finding_until_it_knows_better():
    job = SimulatedJob(3, 1)
    (found,) = job.run(lambda job: ddp(job, 0.2, {1: 0.2}), 80)
    job.monitor = new_monitor([found.as_dict(), {**found.as_dict(), "code": "rank_hung"}])
    assert job.run(lambda job: ddp(job, 0.2), 20) == [found]
    assert job.run(lambda job: ddp(job, 0.2), 70) == []


def test_the_agent_sends_each_sample_once_and_passes_over_a_damaged_one(tmp_path):
    reader = SampleReader(f"{tmp_path}/run-1.rank-")
    (tmp_path / "run-1.rank-12.arrivals").write_text(json.dumps({"after_step": 64}))
    (tmp_path / "run-1.rank-13.arrivals").write_text("{")
    (tmp_path / "run-1.rank-14.arrivals.new").write_text("{}")
    (tmp_path / "run-2.rank-15.arrivals").write_text("{}")
    assert reader.arrivals(0)["samples"] == [{"rank": 12, "sample": {"after_step": 64}}]
    assert reader.arrivals(0)["samples"] == []
