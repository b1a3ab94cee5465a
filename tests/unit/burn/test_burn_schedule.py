"""When each GPU does what, and which CPUs are near it."""

import math
from collections import Counter
from itertools import combinations
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._burn import burn, schedule
from ansible_collections.gpufleet.ops.plugins.module_utils._burn.cards import card_of, local_cpus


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


@pytest.mark.parametrize("batch_seconds", [0.013, 0.035, 0.35], ids=["H100", "A100", "T4"])
def test_a_long_burn_ends_on_time_though_each_sample_overruns(monkeypatch, batch_seconds):
    clock = SimpleNamespace(now=0.0)

    def run(stage, _workers):
        (step,) = stage.values()
        stretches = max(step.samples, 1)
        batches = max(math.ceil(step.seconds / stretches / batch_seconds), 1)
        clock.now += stretches * batches * batch_seconds

    monkeypatch.setattr(burn, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(burn, "_run", run)
    burn._load_gpus({"GPU-0": SimpleNamespace(works=True, record={})}, {"seconds": 43200}, None)
    assert clock.now == pytest.approx(43200, abs=10)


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


@pytest.mark.parametrize(
    ("speed", "width", "expected"),
    [
        ("32.0 GT/s PCIe", "16", (5, 16)),
        ("16.0 GT/s PCIe", "8", (4, 8)),
        ("8 GT/s", "32", (3, 16)),
        ("Unknown", "255", (5, 16)),
    ],
)
def test_a_card_has_the_narrowest_link_on_its_way_to_the_cpu(tmp_path, speed, width, expected):
    root_port = tmp_path / "devices/pci0000:90/0000:90:01.0"
    device = root_port / "0000:91:00.0/0000:92:00.0/0000:9a:00.0"
    device.mkdir(parents=True)
    (root_port / "max_link_speed").write_text(f"{speed}\n")
    (root_port / "max_link_width").write_text(f"{width}\n")
    (tmp_path / "bus/pci/devices").mkdir(parents=True)
    (tmp_path / "bus/pci/devices" / device.name).symlink_to(device)
    gpu = {"index": 0, "pci_bus_id": "00000000:9A:00.0", "power_limit_w": 700.0}
    gpu.update(pcie_max_generation=5, pcie_max_width=16)
    card = card_of(gpu, None, is_numa_local=True, sysfs=tmp_path)
    assert (card["pcie_generation"], card["pcie_max_width"]) == expected
