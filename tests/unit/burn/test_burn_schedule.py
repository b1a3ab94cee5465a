"""When each GPU does what, and which CPUs are near it."""

from collections import Counter
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._burn import schedule
from ansible_collections.gpufleet.ops.plugins.module_utils._burn.cards import local_cpus


@given(st.integers(1, 16), st.floats(0.5, 900))
def test_all_gpus_are_loaded_for_the_whole_time_and_no_two_copy_at_once(count, seconds):
    gpus = [f"GPU-{number}" for number in range(count)]
    busy, samples = Counter(), Counter()
    for stage in schedule.gpu_stages(gpus, seconds):
        assert sum(step.test.startswith("to_") for step in stage.values()) <= 1
        for gpu, step in stage.items():
            busy[gpu] += step.seconds
            samples[gpu, step.test] += step.samples
    assert busy == pytest.approx(dict.fromkeys(gpus, seconds))
    assert len(samples) == 4 * count
    assert min(samples.values()) >= 5


@given(st.lists(st.floats(1.8e9, 1.8e9 + 60), min_size=2, max_size=8))
def test_the_turns_of_hosts_never_meet_whenever_they_start(starts):
    hosts = len(starts)
    turns = schedule.cpu_turns(["cpu"], 10, hosts)
    longest = max(sum(stage["cpu"].seconds for stage in turn) for turn in turns)
    begins = [now + schedule.seconds_until_turn(now, at, hosts) for at, now in enumerate(starts)]
    assert all(abs(one - other) > longest for one, other in combinations(begins, 2))


@pytest.mark.parametrize(
    ("nodes", "numa_node", "allowed", "expected"),
    [
        (2, "1", set(range(8)), {2, 3, 7}),
        (2, "1", {0, 1}, set()),
        (2, "-1", set(range(8)), set()),
        (1, "-1", {0, 1}, {0, 1}),
    ],
)
def test_the_cpus_near_a_gpu(tmp_path, nodes, numa_node, allowed, expected):
    for node in range(nodes):
        (tmp_path / f"devices/system/node/node{node}").mkdir(parents=True)
    device = tmp_path / "bus/pci/devices/0000:9a:00.0"
    device.mkdir(parents=True)
    (device / "numa_node").write_text(f"{numa_node}\n")
    (device / "local_cpulist").write_text("2-3,7\n")
    assert local_cpus({"pci_bus_id": "00000000:9A:00.0"}, allowed, tmp_path) == expected
