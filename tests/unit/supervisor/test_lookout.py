"""What an agent sees of its host's health. The sysfs, nvidia-smi and kernel log are simulated."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common import processes
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.protocol import lost_report
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.vitals.node import (
    cpu,
    disks,
    lookout,
    source,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.vitals.protocol import (
    shown_by,
)
from tests.lab import hardware, nvidia_smi
from tests.lab.processes import wait_until
from tests.support.hosts import write_tree
from tests.support.options import options_of

FALLEN_OFF = (
    "NVRM: Xid (PCI:0000:0f:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus."
)
GB = 10**9
_PATIENCE = 60


class Node:
    """One host, with the lookout of its current agent."""

    def __init__(self, folder):
        self.folder = folder
        self.attempt = f"{os.getpid()}{folder.name}-1"
        self.gpus = hardware.make_host()
        self.job = {"env": {}, "wrapper": [], "chdir": str(folder), "checkpoint_dir": "saves/a"}
        self.options = options_of(
            "gpu_health_info", nvidia_smi=str(folder / "smi"), sysfs_root=str(folder)
        )
        self.report = {**lost_report(""), "running": True, "advances": 3}
        self._records = 0
        program = Path(nvidia_smi.__file__).read_text()
        program = program.replace(nvidia_smi.DESCRIPTION, str(folder / "gpus.json"))
        write_tree(folder, {"smi": f"#!{sys.executable} -IS\n{program}", "kmsg": ""})
        (folder / "smi").chmod(0o755)
        write_tree(folder / "class", hardware.sysfs_classes())
        self.change_gpu(0)
        self.new_agent()

    def new_agent(self):
        self.lookout = lookout.Lookout(self.folder, self.folder / "kmsg")

    def change_gpu(self, index, **values):
        self.gpus["gpus"][index].update(values)
        write_tree(self.folder, {"gpus.new": json.dumps(self.gpus)})
        (self.folder / "gpus.new").replace(self.folder / "gpus.json")

    def change_driver(self, **values):
        self.gpus.update(values)
        self.change_gpu(0)

    def change_port(self, device, name, value):
        write_tree(self.folder / "class/infiniband" / device / "ports/1", {name: value})

    def log(self, line):
        with (self.folder / "kmsg").open("a") as log:
            log.write(f"4,{self._records},{int(time.monotonic() * 1e6)},-;{line}\n")
            log.write(" SUBSYSTEM=pci\n")
        self._records += 1

    def ask(self, is_last=False):
        return self.lookout.vitals(
            self.attempt, self.job, self.options, self.report, is_last=is_last
        )

    def look(self):
        """What the Report after a look of every source says. It starts no further look."""
        self.ask()
        for look in self.lookout._looks.values():
            assert look.wait(time.monotonic() + _PATIENCE)
        return self.ask(is_last=True)

    def faults(self):
        return summary(self.look())

    def await_faults(self, expected):
        """For when some look never returns."""
        wait_until(lambda: summary(self.ask()) == expected, f"the faults are not {expected}")


def summary(vitals):
    return [
        (fault["finding"]["code"], fault["finding"]["severity"], fault["impact"])
        for fault in vitals["faults"]
    ]


class Disks:
    """Stands in for every file system, so that this machine's own play no part."""

    def __init__(self):
        self.free = 500 * GB
        self.flags = 0

    def statvfs(self, path):
        return os.statvfs_result((1, 1, 1000 * GB, self.free, self.free, 9, 9, 9, self.flags, 255))


@pytest.fixture
def disk(monkeypatch):
    disk = Disks()
    monkeypatch.setattr(os, "statvfs", disk.statvfs)
    return disk


@pytest.fixture
def node(tmp_path, monkeypatch, disk):
    for kind in source.Source.__subclasses__():
        monkeypatch.setattr(kind, "every", 0)
    monkeypatch.setattr(cpu, "signs_of", lambda before, now: [])
    monkeypatch.setattr(lookout, "_LAST_LOOK", _PATIENCE)
    monkeypatch.setattr(lookout, "_PATIENCE", _PATIENCE)
    return Node(tmp_path)


@pytest.fixture
def rank(node):
    """The id of a process that passes for a rank of the attempt."""
    marks = {processes.MARK: node.attempt, "LOCAL_RANK": "0"}
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env=os.environ | marks) as process:
        wait_until(lambda: processes.ranks_of(node.attempt), "the rank has not started")
        yield process.pid


def test_a_well_host_shows_nothing(node):
    assert [node.look(), node.look()] == [{"faults": [], "signs": []}] * 2


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"ecc_uncorrectable": 1}, ("ecc_uncorrectable", "error", "fatal")),
        ({"temperature_c": "[GPU is lost]"}, ("gpu_lost", "error", "fatal")),
        ({"temperature_c": "[GPU requires reset]"}, ("gpu_reset_required", "error", "fatal")),
        ({"clock_events": ["sw_thermal_slowdown"]}, ("thermal_slowdown", "warning", "none")),
        ({"clock_events": ["hw_thermal_slowdown"]}, ("thermal_slowdown", "error", "none")),
        ({"clock_events": ["hw_power_brake_slowdown"]}, ("power_brake", "error", "none")),
        ({"link_width": 4}, ("pcie_narrow", "warning", "none")),
    ],
    ids=str,
)
def test_a_gpu_s_fault_is_named_and_clears(node, change, expected):
    node.look()
    well = dict(node.gpus["gpus"][5])
    node.change_gpu(5, **change)
    vitals = node.look()
    assert summary(vitals) == [expected]
    assert "GPU 5 (00000000:2F:00.0)" in shown_by(vitals)[0]
    node.change_gpu(5, **well)
    assert node.faults() == []


def test_a_gpu_that_is_no_longer_listed_is_named_by_its_old_number(node):
    node.look()
    del node.gpus["gpus"][2]
    node.change_driver()
    (message,) = shown_by(node.look())
    assert "lost GPU 2 (00000000:17:00.0)" in message


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Unable to determine the device handle for GPU0000:0F:00.0: Unknown Error", "gpu_lost"),
        ("Unable to determine the device handle for GPU1: 0000:0F:00.0: Unknown Error", "gpu_lost"),
        ("Unable to determine the device handle for GPU1: Unknown Error", "gpu_lost"),
        ("No devices were found", "no_gpus"),
    ],
)
def test_a_driver_that_tells_of_a_loss_is_believed(node, text, expected):
    node.look()
    node.change_driver(failure={"text": text, "exit_code": 255})
    assert node.faults() == [(expected, "error", "fatal")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Failed to initialize NVML: Driver/library version mismatch", "driver_mismatch"),
        ("Failed to initialize NVML: Unknown Error", "driver_nvml_error"),
        ("Segmentation fault", "driver_broken"),
    ],
)
def test_a_broken_nvidia_smi_is_not_fatal_and_clears_nothing(node, text, expected):
    node.look()
    node.change_gpu(1, link_width=4)
    node.look()
    node.change_driver(failure={"text": text, "exit_code": 18})
    assert node.faults() == [("pcie_narrow", "warning", "none"), (expected, "warning", "none")]


@pytest.mark.parametrize("name", ["GPU0000:0F:00.0", "GPU1"])
def test_a_gpu_that_is_lost_before_the_first_look_is_told_and_ends_nothing(node, name):
    text = f"Unable to determine the device handle for {name}: Unknown Error"
    node.change_driver(failure={"text": text, "exit_code": 255})
    assert [node.faults(), node.faults()] == [[("gpu_lost", "warning", "none")]] * 2


def test_a_disk_that_is_all_but_full_at_the_launch_is_told(node, disk):
    disk.free = GB // 2
    assert set(node.faults()) == {("disk_filling", "error", "none")}


def test_a_read_only_disk_cannot_fill(node, disk):
    disk.free = 0
    disk.flags = os.ST_RDONLY
    assert node.faults() == []


def test_a_host_without_a_driver_shows_nothing(node):
    (node.folder / "smi").unlink()
    assert node.faults() == []


def test_what_cannot_be_read_has_not_passed(node):
    (node.folder / "kmsg").unlink()
    node.change_driver(failure={"text": 'Field "x" is not a valid field to query.', "exit_code": 2})
    assert node.faults() == [("not_checked", "info", "none")] * 2


def test_what_the_attempt_began_with_raises_nothing_until_it_comes_anew(node, disk):
    node.log(FALLEN_OFF)
    node.change_port("mlx5_1", "state", "1: DOWN")
    node.change_gpu(3, ecc_uncorrectable=2, clock_events=["sw_thermal_slowdown"])
    disk.free = 50 * GB
    node.look()
    vitals = node.look()
    assert vitals["faults"] == []
    assert shown_by(vitals) == [
        "GPU 3 (00000000:1F:00.0) is slowed down by heat at 31 C.",
        "The fabric port mlx5_1:1 is DOWN (LinkUp), not ACTIVE.",
    ]

    node.change_gpu(3, clock_events=[])
    node.look()
    node.change_gpu(3, ecc_uncorrectable=3, clock_events=["sw_thermal_slowdown"])
    assert [code for code, _, _ in node.faults()] == ["ecc_uncorrectable", "thermal_slowdown"]

    node.attempt += "1"
    assert node.faults() == []


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([FALLEN_OFF, FALLEN_OFF], [("xid", "error", "fatal")]),
        (["NVRM: Xid (PCI:0000:0f:00): 31, pid=77, name=python, Ch 00000008, MMU Fault"], []),
        (["NVRM: Xid (PCI:0000:0f:00): 94, pid=77, Contained: SM"], [("xid", "warning", "none")]),
        (
            [f"NVRM: Xid (PCI:0000:0f:00): 109, pid={os.getpid()}, name=other, Ch 00000010"],
            [("xid", "error", "none")],
        ),
        (
            ["nvidia-nvswitch3: SXid (PCI:0000:c1:00.0): 20034, Fatal, Link 30 LTSSM Fault Up"],
            [("xid", "error", "fatal")],
        ),
        (
            [
                "NVRM: Xid (PCI:0000:0f:00): 154, GPU recovery action changed "
                f"from 0x0 (None) to {action}"
                for action in ("0x1 (GPU Reset Required)", "0x0 (None)")
            ],
            [],
        ),
    ],
)
def test_a_new_xid_is_judged_by_the_catalog(node, lines, expected):
    node.look()
    for line in lines:
        node.log(line)
    assert summary(node.ask(is_last=True)) == expected


def test_a_context_switch_timeout_of_a_rank_is_fatal(node, rank):
    node.look()
    node.log(f"NVRM: Xid (PCI:0000:0f:00): 109, pid={rank}, name=python, Ch 00000010")
    assert node.faults() == [("xid", "error", "fatal")]


def test_the_host_s_own_options_hold(node):
    node.options.update(ignore=["xid"], fabric_ports=["mlx5_8"])
    node.look()
    node.log(FALLEN_OFF)
    node.change_port("mlx5_0", "state", "1: DOWN")
    assert node.faults() == []
    node.change_port("mlx5_8", "state", "1: DOWN")
    assert node.faults() == [("port_down", "error", "port")]


def test_the_next_agent_misses_nothing_and_says_the_same(node):
    node.look()
    node.log(FALLEN_OFF)
    node.look()
    (told,) = shown_by(node.look())

    (node.folder / "kmsg").write_text("")  # the kernel has overwritten it
    node.log("NVRM: Xid (PCI:0000:17:00): 48, pid=1, An uncorrectable double bit error")
    node.change_port("mlx5_1", "state", "1: DOWN")
    node.change_gpu(6, ecc_uncorrectable=1)
    node.new_agent()
    assert told in shown_by(node.ask())
    assert [code for code, _, _ in node.faults()] == [
        "xid",
        "xid",
        "ecc_uncorrectable",
        "port_down",
    ]


def test_a_damaged_memory_is_begun_anew(node):
    write_tree(node.folder, {f"{node.attempt}.vitals.json": '{"format": 1, "gpus": 7'})
    node.look()
    node.log(FALLEN_OFF)
    assert node.faults() == [("xid", "error", "fatal")]


def test_only_the_fabric_s_ports_are_named(node):
    node.look()
    node.change_port("mlx5_8", "state", "1: DOWN")  # the storage network's
    shutil.rmtree(node.folder / "class/infiniband/mlx5_9")  # never cabled
    assert node.faults() == []

    node.change_port("mlx5_2", "state", "1: DOWN")
    node.change_port("mlx5_2", "phys_state", "2: Polling")
    node.change_port("mlx5_3", "rate", "100 Gb/sec (2X HDR)")
    shutil.rmtree(node.folder / "class/infiniband/mlx5_4")
    assert [message.partition(". ")[0] for message in shown_by(node.look())] == [
        "The fabric port mlx5_2:1 is DOWN (Polling), not ACTIVE",
        "The fabric port mlx5_4:1 is gone",
        "The fabric port mlx5_3:1 runs at 100 Gbit/s; 200 is expected.",
    ]


def test_the_one_port_of_a_plain_host_is_its_fabric(node):
    for number in range(8):
        shutil.rmtree(node.folder / f"class/infiniband/mlx5_{number}")
    node.look()
    node.change_port("mlx5_8", "state", "1: DOWN")
    assert node.faults() == [("port_down", "error", "port")]
    node.change_port("mlx5_8", "state", "4: ACTIVE")
    assert node.faults() == []


def test_port_errors_show_only_while_they_rise(node):
    for device in ("mlx5_1", "mlx5_2", "mlx5_8"):
        node.change_port(device, "counters/symbol_error", "40")
    node.look()
    assert shown_by(node.look()) == []
    for device in ("mlx5_2", "mlx5_8"):
        node.change_port(device, "counters/symbol_error", "1540")
    (sign,) = node.look()["signs"]
    assert sign.startswith("On the port mlx5_2:1, symbol_error rose by 1,500 in ")


@pytest.mark.parametrize(
    ("visible", "wrapper", "impact"),
    [
        ("0,2", [], "none"),
        ("0,1", [], "fatal"),
        ("", [], "none"),
        ("0,2", ["docker", "run"], "fatal"),
        ("MIG-5c89852c", [], "fatal"),
        ("{0}", [], "none"),
        ("{1:.12}", [], "fatal"),
    ],
)
def test_a_gpu_that_cuda_hides_is_not_the_run_s(node, visible, wrapper, impact):
    uuids = [gpu["uuid"] for gpu in node.gpus["gpus"]]
    node.job.update(env={"CUDA_VISIBLE_DEVICES": visible.format(*uuids)}, wrapper=wrapper)
    node.look()
    node.log(FALLEN_OFF)  # of GPU 1
    assert [fault["impact"] for fault in node.look()["faults"]] == [impact]


@pytest.mark.parametrize(("advances", "beside"), [(3, "none"), (0, "fatal")])
def test_once_it_trains_a_gpu_without_its_ranks_is_not_the_run_s(node, rank, advances, beside):
    node.report["advances"] = advances
    node.change_gpu(0, processes=[{"pid": rank, "name": "python", "memory_mib": 9}])
    node.change_gpu(1, processes=[{"pid": os.getpid(), "name": "other", "memory_mib": 9}])
    node.look()
    node.log(FALLEN_OFF)  # of GPU 1
    node.change_gpu(0, ecc_uncorrectable=1)
    impacts = {code: impact for code, _, impact in node.faults()}
    assert impacts == {"xid": beside, "ecc_uncorrectable": "fatal"}


def test_a_hung_nvidia_smi_delays_nothing_and_gets_no_company(node):
    node.look()
    node.new_agent()
    # A child that has left the process group survives the kill, as one in the driver would.
    started = node.folder / "started"
    program = (node.folder / "smi").read_text()
    stuck = f"#!/bin/sh\nsetsid sh -c 'echo $$ >> {started}; exec sleep {_PATIENCE * 3}' &\nwait\n"
    node.options["timeout"] = 3
    (node.folder / "smi").write_text(stuck)
    try:
        node.await_faults([("smi_timeout", "warning", "none")])
        node.options["timeout"] = 0.3
        node.new_agent()
        node.log(FALLEN_OFF)
        assert node.faults() == [("xid", "error", "fatal"), ("smi_timeout", "warning", "none")]
        assert len(started.read_text().split()) == 1
    finally:
        (node.folder / "smi").write_text(program)
        processes.send(list(map(int, started.read_text().split())), signal.SIGKILL)
    node.options["timeout"] = _PATIENCE
    node.await_faults([("xid", "error", "fatal")])


def test_a_dead_mount_delays_nothing_and_holds_one_thread(node, disk, monkeypatch):
    node.options["nvme_paths"] = ["/proc/dead"]
    node.look()
    revived = threading.Event()
    callers = []

    def statvfs(path):
        if path == "/proc":
            callers.append(path)
            revived.wait()
        return disk.statvfs(path)

    monkeypatch.setattr(os, "statvfs", statvfs)
    monkeypatch.setattr(lookout, "_PATIENCE", 0.5)
    node.change_port("mlx5_2", "state", "1: DOWN")
    dead = ("disk_unresponsive", "warning", "none")
    try:
        node.await_faults([("port_down", "error", "port"), dead])
        node.attempt += "1"
        node.await_faults([dead])
        assert len(callers) == 1
    finally:
        revived.set()
    node.await_faults([])


def test_a_disk_that_fills_is_named_once_for_all_its_folders(node, disk, monkeypatch):
    monkeypatch.setattr(os.path, "ismount", lambda path: path == "/")
    node.look()
    disk.free = 80 * GB
    vitals = node.look()
    assert [code for code, _, _ in summary(vitals)] == ["disk_filling", "nvme_full"]
    assert shown_by(vitals)[1] == "/ is 92% full; at most 90% is expected."
    disk.free = 0
    assert node.faults()[0] == ("disk_filling", "error", "none")
    disk.free = 600 * GB
    assert node.faults() == []


@pytest.mark.parametrize(
    ("free_gb", "severity"),
    [
        (lambda second: 900, None),
        (lambda second: 900 - 5 * max(second - 580, 0), None),  # a save, at a great rate
        (lambda second: 50 - second / 100, None),  # little room, that lasts an hour
        (lambda second: 900 - second, "warning"),
        (lambda second: max(900 - 5 * second, 200), None),  # it has stopped
        (lambda second: 0.2, "error"),
    ],
)
def test_about_to_fill_minds_the_rate_and_the_room(free_gb, severity):
    readings = [disks.Reading(second, free_gb(second) * GB) for second in range(0, 601, 5)]
    finding = disks.about_to_fill("/data", 1000 * GB, readings)
    assert (finding and finding.severity) == severity


@pytest.mark.parametrize(
    ("spent", "expected"),
    [
        ({"user": 50, "idle": 10, "iowait": 40}, []),
        ({"user": 80, "system": 16, "idle": 4}, ["The host's CPUs are 96% busy."]),
        ({"idle": 70, "steal": 30}, ["The hypervisor takes 30% of the host's CPU time."]),
        ({}, []),
    ],
)
def test_a_busy_cpu_shows(spent, expected):
    before = cpu.Ticks(*[0] * len(cpu.Ticks._fields))
    assert cpu.signs_of(before, before._replace(**spent)) == expected
