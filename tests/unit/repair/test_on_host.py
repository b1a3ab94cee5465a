"""The reboot, the wait after it, and the evidence. No real `shutdown` is ever within reach."""

import json
import stat
import tarfile
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import (
    Finding,
    FleetError,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._repair import evidence as reading
from ansible_collections.gpufleet.ops.plugins.module_utils._repair import reboot as on_host
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.manifests import CHECK_LABEL
from ansible_collections.gpufleet.ops.plugins.plugin_utils._repair import (
    evidence,
    readiness,
    reboot,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._repair.node_module import NODE_MODULE
from tests.support.clusters import GPU, node, pod
from tests.support.fake_api import FakeApi
from tests.support.scripted_fleet import UNREACHABLE, ScriptedFleet, served


@pytest.fixture
def clock(monkeypatch):
    made = SimpleNamespace(now=0, monotonic=lambda: made.now)
    made.sleep = lambda seconds: setattr(made, "now", made.now + seconds)
    monkeypatch.setattr(reboot, "time", made)
    monkeypatch.setattr(readiness, "time", made)
    return made


def program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return str(path)


def test_a_host_reboots_only_from_the_boot_that_is_named(monkeypatch, tmp_path):
    calls = tmp_path / "calls"
    stand_in = program(tmp_path / "stand-in", f'echo "$@" >> {calls}')
    monkeypatch.setattr(on_host, "shutil", SimpleNamespace(which=lambda *_, **__: stand_in))
    now = on_host.read_boot()["boot_id"]
    assert on_host.reboot_from("an earlier boot") == {"boot_id": now}
    assert not calls.exists()
    on_host.reboot_from(now)
    assert calls.read_text() == "-r now\n"

    program(tmp_path / "stand-in", "echo Access denied >&2; exit 1")
    with pytest.raises(FleetError, match="Access denied"):
        on_host.reboot_from(now)


class Machines(ScriptedFleet):
    """Each is down from 5 s after it is told to reboot until 60 s after, unless its name says."""

    def __init__(self, clock, *hosts, **how):
        super().__init__(hosts, {NODE_MODULE: self._serve}, **how)
        self.told_at = {}
        self._clock = clock

    def _serve(self, host, options):
        since = self._clock.now - self.told_at.get(host, self._clock.now)
        if host == "hung":
            since = 0
        if 5 <= since < 60 or (host == "dead" and since >= 60):
            return UNREACHABLE
        boot = {"boot_id": f"{host}-new" if since >= 60 else f"{host}-old"}

        def read_boot():
            return boot

        def reboot_from(boot_id):
            if host == "denied":
                raise FleetError("reboot_refused", "Access denied.", "Become root.")
            if boot_id == boot["boot_id"]:
                assert since < 60, "it was rebooted twice"
                self.told_at.setdefault(host, self._clock.now)
            return boot

        result = served(options, read_boot, reboot_from)
        return UNREACHABLE if host == "abrupt" and since < 5 else result


def outcomes(results):
    found = {}
    for host, result in results.items():
        found[host] = result.boot_id or result.findings[0].code
    return found


def test_one_host_that_does_not_come_back_stops_no_other(clock):
    fleet = Machines(clock, "good", "abrupt", "hung", "dead", "denied")
    before = {host: f"{host}-old" for host in fleet.batch}
    results = reboot.reboot(fleet, before, 100)
    assert outcomes(results) == {
        "good": "good-new",
        "abrupt": "abrupt-new",
        "hung": "reboot_timeout",
        "dead": "reboot_timeout",
        "denied": "reboot_refused",
    }
    assert "old boot" in results["hung"].findings[0].message
    assert "is not back" in results["dead"].findings[0].message


@pytest.mark.parametrize("interrupted_after", [1, 20, 70])
def test_a_reboot_is_safe_to_repeat(clock, interrupted_after):
    fleet = Machines(clock, "good")
    assert reboot.reboot(fleet, {"good": "good-old"}, interrupted_after)["good"].rebooted
    assert outcomes(reboot.reboot(fleet, {"good": "good-old"}, 100)) == {"good": "good-new"}


def test_neither_the_controller_nor_the_orchestrator_is_rebooted_under_any_name(clock):
    fleet = Machines(clock, "alias", "here", "good", groups={"orchestrator": ["head"]})
    before = {"alias": "head-old", "here": on_host.read_boot()["boot_id"], "good": "good-old"}
    assert outcomes(reboot.reboot(fleet, before, 100)) == {
        "alias": "reboot_refused",
        "here": "reboot_refused",
        "good": "good-new",
    }
    assert list(fleet.told_at) == ["good"]
    fleet.down.add("head")
    assert "may be the orchestrator" in reboot.why_not_reboot(fleet, ["good"])["good"].message


def lacking(says=dict, status=None, **objects):
    def read_readiness(options):
        ready = {"boot_id": "new", "driver_fault": None, "is_settling": False}
        return {**ready, "runs_a_check": False, **says()}

    fleet = ScriptedFleet(["n0"], {NODE_MODULE: lambda _, options: served(options, read_readiness)})
    its_node = node("n0")
    its_node["status"].update({"nodeInfo": {"bootID": "new"}, **(status or {})})
    api = FakeApi(node=[its_node], **objects)
    return [finding.code for finding in readiness.await_ready(fleet, api, ["n0"], 60)["n0"]]


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        ({}, []),
        ({"allocatable": {"nvidia.com/mig-1g.10gb": "14", GPU: "0"}}, []),
        ({"nodeInfo": {"bootID": "old"}}, ["node_not_ready"]),
        ({"conditions": []}, ["node_not_ready"]),
        ({"allocatable": {GPU: "0"}}, ["no_gpus_advertised"]),
        ({"capacity": {GPU: "8"}, "allocatable": {GPU: "7"}}, ["devices_not_advertised"]),
        ({"capacity": {"nvidia.com/hostdev": "8"}}, ["devices_not_advertised"]),
    ],
    ids=str,
)
def test_a_node_is_ready_when_this_boots_kubelet_offers_its_devices(clock, status, expected):
    assert lacking(status=status) == expected
    assert clock.now == (60 if expected else 0)


def test_dra_serves_in_place_of_the_device_plugin(clock):
    device = {"name": "gpu-0", "attributes": {"type": {"string": "gpu"}}}
    pool = {"name": "n0", "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": "gpu.nvidia.com", "nodeName": "n0", "pool": pool, "devices": [device]}
    published = [{"metadata": {"name": "n0-gpus"}, "spec": spec}]
    assert lacking(status={"allocatable": {}}, resource_slice=published) == []


def test_it_waits_for_the_driver_for_links_and_for_an_earlier_check(clock):
    fault = Finding("driver_missing", "No driver.", "Install it.").as_dict()
    assert lacking(lambda: {"driver_fault": fault if clock.now < 30 else None}) == []
    assert lacking(lambda: {"is_settling": clock.now < 50}) == []
    assert clock.now == 50
    assert lacking(lambda: {"is_settling": True}) == []
    assert lacking(lambda: {"driver_fault": fault}) == ["driver_missing"]
    assert lacking(lambda: {"runs_a_check": True}) == ["host_in_use"]
    assert lacking(pod=[pod("burn-1", on="n0", labels={CHECK_LABEL: "x"})]) == ["host_in_use"]


@pytest.fixture
def collect(monkeypatch, tmp_path):
    """On a host whose programs, kernel log and sysfs are in tmp_path."""
    counters = tmp_path / "sys/class/infiniband/mlx5_0/ports/1/counters"
    counters.mkdir(parents=True)
    (counters / "link_downed").write_text("3\n")
    (tmp_path / "kmsg").write_text(
        "6,0,0,-;Kernel command line: token=hunter2\n"
        "5,1,5,-;audit: type=1309 a1=hunter2\n"
        "3,2,9,-;NVRM: Xid (PCI:0000:07:00): 79\n"
    )
    program(tmp_path / "bin/journalctl", 'echo "journal of $2"')
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(reading, "_KMSG", tmp_path / "kmsg")
    events = {"events": [{"code": "maintenance_out"}]}
    monkeypatch.setattr(evidence, "histories", lambda _, hosts: dict.fromkeys(hosts, events))

    def run(smi, down=(), timeout=10, folder="out"):
        health = {
            "nvidia_smi": program(tmp_path / "bin/nvidia-smi", smi),
            "sysfs_root": str(tmp_path / "sys"),
            "timeout": timeout,
            "min_shm_mib": 0,
        }
        modules = {NODE_MODULE: lambda _, options: served(options, reading.read_evidence)}
        fleet = ScriptedFleet(["a/b"], modules, variables={"all": {"gpufleet_health": health}})
        fleet.down.update(down)
        findings = {"a/b": [Finding("xid", "Xid 79.", "Reseat it.")]}
        return evidence.collect_evidence(fleet, ["a/b"], findings, tmp_path / folder)["a/b"]

    return run


def unpacked(collected):
    with tarfile.open(collected.path) as archive:
        return {Path(each.name).name: archive.extractfile(each).read().decode() for each in archive}


def test_the_archive_is_private_and_has_what_a_vendor_asks_for(collect, tmp_path):
    collected = collect("echo Serial Number : 1324")
    files = unpacked(collected)
    assert collected.findings == []
    assert Path(collected.path).parent == tmp_path / "out"
    assert stat.S_IMODE(Path(collected.path).stat().st_mode) == 0o600
    assert "Xid (PCI:0000:07:00): 79" in files["kernel.log"]
    assert "--boot=-1" in files["journal-previous-boot.log"]
    assert "1324" in files["nvidia-smi-q.txt"]
    assert files["rdma-ports.txt"] == "mlx5_0/ports/1/counters/link_downed: 3\n"
    assert json.loads(files["findings.json"])[0]["code"] == "xid"
    assert json.loads(files["history.json"]) == [{"code": "maintenance_out"}]
    assert "hunter2" not in str(files)
    assert collect("true").path != collected.path


def test_a_hung_nvidia_smi_costs_one_timeout_and_is_listed(collect):
    started = time.monotonic()
    collected = collect("exec /bin/sleep 20", timeout=1)
    assert time.monotonic() - started < 10
    files = unpacked(collected)
    assert "nvidia-smi-q.txt: nvidia-smi gave no answer" in files["README.txt"]
    assert "rdma-ports.txt" in files
    assert [finding.code for finding in collected.findings] == ["evidence_incomplete"]


def test_a_flood_is_cut_in_the_middle(collect):
    flood = "echo first; /usr/bin/seq 400000; echo last"
    text = unpacked(collect(f'[ "$*" = -q ] || exit 1; {flood}'))["nvidia-smi-q.txt"]
    assert len(text) < reading.MOST_CHARACTERS + 100
    assert text.startswith("first")
    assert text.split()[-1] == "last"


def test_a_dead_host_gets_an_archive_of_what_the_controller_knows(collect):
    files = unpacked(collect("true", down=["a/b"]))
    assert set(files) == {"README.txt", "findings.json", "history.json"}
    assert "cannot be reached" in files["README.txt"]


def test_an_archive_that_cannot_be_written_is_an_error(collect):
    collected = collect("true", folder="kmsg/out")
    assert (collected.path, collected.findings[0].code) == (None, "os_error")
