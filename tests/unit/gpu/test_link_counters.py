"""The link counters, from the files in sysfs to the findings, on a clock that the test sets."""

import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._common import state
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.health import (
    link_memory,
    link_rises,
    link_rules,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.health.check import (
    check_with_link_counters,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.sysfs import rdma_ports
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.node.survey import of_gpus
from ansible_collections.gpufleet.ops.plugins.plugin_utils._gpu.link_counters import (
    begin_maintenance,
    end_maintenance,
)
from tests.lab.hardware import make_host, sysfs_classes
from tests.lab.nvidia_smi import render_xml
from tests.support.hosts import write_tree
from tests.support.options import options_of
from tests.support.scripted_fleet import ScriptedFleet, served

HOUR = 3600
FLAPPED = [("link_flapped", "error")]
TOO_MANY = [("link_symbol_errors", "error")]
NOTED = [("not_checked", "info")]


class Machine:
    def __init__(self, folder, monkeypatch):
        self.folder = folder
        self.monkeypatch = monkeypatch
        self.now = 1_800_000_000.0
        write_tree(folder / "class", sysfs_classes())
        monkeypatch.setattr(link_memory, "time", SimpleNamespace(time=lambda: self.now))
        monkeypatch.setattr(link_memory, "_BOOT_ID", folder / "boot_id")
        monkeypatch.delenv("SUDO_USER", raising=False)
        self.boot("first")
        self.log_in("root")

    def boot(self, name):
        (self.folder / "boot_id").write_text(name)

    def log_in(self, user):
        self.monkeypatch.setenv("XDG_STATE_HOME", str(self.folder / user / ".local/state"))

    def set(self, device="mlx5_0", folder="counters", **counters):
        write_tree(self.folder / "class/infiniband" / device / "ports/1" / folder, counters)

    def findings(self, after=5, check_mode=False, **counters):
        self.now += after
        self.set(**{name: str(value) for name, value in counters.items()})
        seen = link_memory.look(self.folder, rdma_ports(self.folder)[:1], check_mode=check_mode)
        return [finding for rule in link_rules.RULES for finding in rule(seen)]

    def look(self, **options):
        return [(finding.code, finding.severity) for finding in self.findings(**options)]

    def mark(self, is_under_way):
        self.now += 5
        link_memory.mark_maintenance(str(self.folder), is_under_way=is_under_way)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return Machine(tmp_path, monkeypatch)


def test_a_first_look_proves_nothing_and_a_rise_stays_for_a_day(machine):
    assert machine.look(link_downed=7, symbol_error=9000) == []
    (finding,) = machine.findings(link_downed=9)
    assert "mlx5_0:1 went down 2 times between 2027-01-15T08:00:05Z and" in finding.message
    assert machine.look() == machine.look(after=23 * HOUR) == FLAPPED
    assert machine.look(after=HOUR) == []


@pytest.mark.parametrize(
    ("looks", "expected"),
    [
        ([(1, 2)], []),
        ([(5, 120)], []),
        ([(5, 121)], TOO_MANY),
        ([(1200, 41)] * 3, TOO_MANY),
        ([(1800, 60)] * 20, []),
        ([(2 * HOUR, 241)], TOO_MANY),
        ([(2 * HOUR, 240)], [("link_symbol_errors", "info")]),
        ([(20 * HOUR, 5), (60, 121), (3 * HOUR, 1)], TOO_MANY),
        ([(-HOUR, 2)], []),
    ],
)
def test_symbol_errors_are_judged_by_the_hour(machine, looks, expected):
    machine.look()
    total = 0
    for seconds, errors in looks:
        total += errors
        found = machine.look(after=seconds, symbol_error=total)
    assert found == expected


def test_a_reboot_or_a_reset_is_no_rise_and_clears_none(machine):
    machine.look(link_downed=5)
    assert machine.look(link_downed=1) == []
    machine.boot("second")
    assert machine.look(link_downed=2, symbol_error=500) == []
    assert machine.look(link_downed=3) == FLAPPED
    machine.boot("third")
    assert machine.look(link_downed=0, symbol_error=0) == FLAPPED


def test_another_adapter_starts_afresh(machine):
    machine.look()
    assert machine.look(link_downed=1) == FLAPPED
    write_tree(machine.folder, {"class/infiniband/mlx5_0/sys_image_guid": "b8ce:f603:0000:0002"})
    assert machine.look(link_downed=4) == []


def test_a_saturated_counter_is_said_to_show_nothing(machine):
    saturated = ("link_counter_saturated", "warning")
    assert machine.look(link_downed=254, symbol_error=65535) == [saturated]
    assert machine.look(link_downed=255) == [*FLAPPED, saturated, saturated]


def test_soft_roce_has_a_wide_link_downed_and_no_more(machine):
    shutil.rmtree(machine.folder / "class/infiniband/mlx5_0/ports/1/counters")
    assert machine.look() == []
    assert not (machine.folder / "root").exists()
    machine.set(folder="hw_counters", link_downed="255")
    assert machine.look() == []
    machine.set(folder="hw_counters", link_downed="256")
    assert machine.look() == FLAPPED


def test_a_counter_without_a_number_is_noted_and_hides_no_later_rise(machine):
    machine.look()
    assert machine.look(link_downed="N/A (no PMA)") == NOTED
    assert machine.look(link_downed=1) == FLAPPED


def test_check_mode_compares_and_writes_nothing(machine):
    machine.look(check_mode=True)
    assert not (machine.folder / "root").exists()
    machine.look()
    stored = {path: path.read_bytes() for path in machine.folder.glob("root/**/*.json")}
    assert machine.look(check_mode=True, link_downed=1) == FLAPPED
    assert stored == {path: path.read_bytes() for path in machine.folder.glob("root/**/*.json")}


def test_a_disk_that_takes_nothing_fails_no_look(machine, monkeypatch):
    def no_space(*_arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    machine.look()
    monkeypatch.setattr(state, "save", no_space)
    assert machine.look(link_downed=1) == FLAPPED + NOTED
    machine.log_in("boot_id")  # a file, so no folder can be made in it
    assert machine.look() == NOTED


def test_a_damaged_file_is_replaced_and_a_later_releases_is_kept(machine):
    machine.look()
    (path,) = machine.folder.glob("root/**/*.json")
    path.write_text("{")
    assert (machine.look(), machine.look()) == (NOTED, [])
    path.write_text('{"format": 99}')
    assert machine.look() == machine.look() == NOTED


def test_looks_at_once_count_a_rise_once(machine):
    machine.look()
    machine.set(link_downed="1")
    with ThreadPoolExecutor(8) as pool:
        seen = list(pool.map(lambda _: machine.findings(after=0), range(16)))
    assert all("went down 1 time " in finding.message for (finding,) in seen)


def test_maintenance_explains_what_rises_in_it_and_its_end_clears_all(machine):
    machine.look()
    machine.set(link_downed="1")
    machine.mark(is_under_way=True)
    machine.set(link_downed="5")
    machine.mark(is_under_way=True)
    flap, note = machine.findings(symbol_error=900)
    assert "went down 1 time " in flap.message
    assert "in maintenance since" in note.message
    machine.set(link_downed="6")
    machine.mark(is_under_way=False)
    assert machine.look() == []
    assert machine.look(link_downed=7) == FLAPPED


def test_a_rise_between_the_end_of_maintenance_and_the_next_look_counts(machine):
    machine.mark(is_under_way=False)
    assert machine.look(link_downed=1) == FLAPPED


def test_root_under_sudo_heeds_maintenance_that_ran_without_become(machine, monkeypatch):
    machine.look()
    assert machine.look(link_downed=1) == FLAPPED
    machine.log_in("alice")
    machine.mark(is_under_way=False)
    machine.log_in("root")
    monkeypatch.setenv("SUDO_USER", "alice")
    monkeypatch.setattr(os.path, "expanduser", lambda name: str(machine.folder / name[1:]))
    assert machine.look() == []


def test_the_controller_tells_both_users_and_only_warns_of_a_dead_host(machine, monkeypatch):
    class TwoUsers(ScriptedFleet):
        def run_module(self, module, arguments, *, as_task=True, **options):
            machine.log_in("root" if as_task else "alice")
            monkeypatch.setattr(os, "geteuid", lambda: 0 if as_task else 1000)
            return super().run_module(module, arguments, **options)

    def module(_host, options):
        return served(options, link_memory.mark_maintenance)

    variables = {"all": {"gpufleet_health": {"sysfs_root": str(machine.folder)}}}
    fleet = TwoUsers(["up", "dead"], {"gpufleet.ops._link_counters": module}, variables=variables)
    fleet.down = {"dead"}
    for user in ("alice", "root"):
        machine.log_in(user)
        machine.look()
    (warning,) = begin_maintenance(fleet, ["up", "dead"])
    assert (warning.host, warning.severity) == ("dead", "warning")
    machine.set(link_downed="3")
    assert end_maintenance(fleet, ["up"]) == []
    for user in ("alice", "root"):
        machine.log_in(user)
        assert machine.look(check_mode=True) == []
        assert machine.look(check_mode=True, link_downed=4) == FLAPPED
        machine.set(link_downed="3")


def test_only_a_fabric_port_makes_a_host_unhealthy_and_no_supervisor_minds(scripted_host, machine):
    options = options_of("gpu_health_info", **scripted_host(render_xml(make_host())))

    def flaps(**more):
        result = check_with_link_counters({**options, **more}, check_mode=False)
        assert len(result["link_counters"]) == 16
        return [each["message"] for each in result["findings"] if each["code"] == "link_flapped"]

    assert flaps() == []
    machine.set("mlx5_3", link_downed="1")
    machine.set("mlx5_8", link_downed="1")
    (message,) = flaps()
    assert "mlx5_3:1" in message
    assert flaps(ignore=["link_flapped"]) == []
    assert "link_flapped" not in of_gpus(options, []).faults


def rises_after(looks):
    """`looks` has the seconds and the errors since the look before."""
    memory = {"series": {}, "cleared_at": None}
    reading = {"port": "p", "counter": "c", "adapter": "a", "boot_id": "b", "time": 0, "value": 0}
    for seconds, errors in [(0, 0), *looks]:
        reading = {**reading, "time": reading["time"] + seconds, "value": reading["value"] + errors}
        memory = link_rises.after_look(memory, {"began": None, "ended": None}, [reading])
    return memory["series"]["p c"]["rises"]


@given(st.lists(st.integers(1, 2 * HOUR), max_size=40))
def test_a_link_within_the_limit_is_never_blamed_however_it_is_looked_at(gaps):
    looks = []
    now = 0
    for gap in gaps:
        looks.append((gap, (now + gap) // 31 - now // 31))  # an error every 31 s
        now += gap
    assert link_rises.latest_excess(rises_after(looks), 119) is None


@given(st.lists(st.tuples(st.integers(1, 1800), st.integers(0, 50)), max_size=40))
def test_no_error_of_the_last_day_is_lost_or_counted_twice(looks):
    stored = sum(rise["amount"] for rise in rises_after(looks))
    assert stored == sum(errors for _seconds, errors in looks)


def test_what_is_stored_is_bounded():
    assert len(rises_after([(60, 1)] * 2000)) <= 24 * 12 + 1
