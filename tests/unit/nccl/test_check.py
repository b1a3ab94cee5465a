"""The whole check, from the survey to the stored report, on scripted hosts."""

import json
import random
from pathlib import Path
from xml.etree import ElementTree

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common import state
from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import Finding
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.api import Api
from ansible_collections.gpufleet.ops.plugins.plugin_utils._history.reading import histories
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl import pod_launcher, quarantine
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.records import Records
from tests.support.options import refusal
from tests.support.probed_fleet import (
    DEAD_GPU,
    DIES,
    HANGING,
    OTHER_CHECK,
    SLOW,
    THROTTLED,
    UNREACHABLE,
    WRONG_SUM,
    ProbedCluster,
    ProbedFleet,
)

FAULTS = [SLOW, HANGING, DEAD_GPU, WRONG_SUM, UNREACHABLE, DIES]
RACK_SIZES = [None, 1, 2, 3, 4, 8]
PROCESS = {"pid": 7, "name": "python"}


@pytest.fixture(autouse=True)
def history_file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    folder = tmp_path / "gpufleet/nccl"
    return folder / "history.json"


@pytest.fixture
def in_cluster(monkeypatch):
    monkeypatch.setattr(pod_launcher, "_POLL_SECONDS", 0)

    def join(fleet):
        fleet.api = ProbedCluster(fleet)
        monkeypatch.setattr(Api, "of", lambda options: fleet.api)
        return fleet.api

    return join


def codes(result):
    return [finding["code"] for finding in result["findings"]]


def not_passed(results):
    return {host: each["verdict"] for host, each in results.items() if each["verdict"] != "pass"}


def gated(fleet):
    """The hosts on which supervised_run would launch nothing."""
    failures = Records().history()["failures"]
    return {host for host in fleet.batch if fleet.identity(host) in failures}


def taints(cluster, name):
    return [taint["key"] for taint in cluster.nodes[name]["spec"]["taints"]]


def random_fleet(seed, least=2):
    chance = random.Random(seed)
    return ProbedFleet(chance.randint(least, 16), chance.choice(RACK_SIZES), seed), chance


def assert_stored(fleet, results):
    report = Records().latest_report()
    assert list(report["hosts"]) == fleet.batch
    for host, stored in report["hosts"].items():
        assert stored.items() <= results[host].items()
        assert report["bad_nodes"] == results[host]["bad_nodes"]
    for trial in report["trials"]:
        assert trial["hosts"] in fleet.jobs
        assert trial["passed"] == (not trial["codes"])
        assert all(Path(log).is_file() for log in trial["logs"].values())
    failed = {host for host, result in results.items() if result.get("failed")}
    assert gated(fleet) == failed


@pytest.mark.parametrize("seed", range(32))
def test_random_faults_are_named_and_no_healthy_host_is_accused(seed):
    fleet, chance = random_fleet(seed)
    size = len(fleet.batch)
    most_bad = chance.choice([1, size // 2, size])
    for host in chance.sample(fleet.batch, chance.randint(1, most_bad)):
        fleet.faults[host] = chance.choice(FAULTS)

    results = fleet.check(max_parallel=chance.choice([1, 3, 32]))

    named = results["n0"]["bad_nodes"]
    assert set(named) <= fleet.faults.keys()
    for host in fleet.faults:
        if host in named or "nccl_cannot_tell" in codes(results[host]):
            assert host in gated(fleet)
        else:  # all the others have dropped out
            assert (results[host]["verdict"], codes(results[host])) == (
                "inconclusive",
                ["nccl_no_peer"],
            )
    if any(result["verdict"] == "pass" for result in results.values()):
        assert not_passed(results) == dict.fromkeys(fleet.faults, "fail")
    first_round = size // 2 + 2
    assert len(fleet.jobs) <= first_round + 6 * len(fleet.faults)
    assert results["n0"]["overall"] != "pass"
    assert_stored(fleet, results)


@pytest.mark.parametrize("fault", [*FAULTS, THROTTLED])
def test_one_bad_host_is_named_in_two_rounds_and_gated_until_it_passes(fault):
    fleet, chance = random_fleet(fault, least=4)
    bad = chance.choice(fleet.batch)
    fleet.faults[bad] = fault
    results = fleet.check()
    assert not_passed(results) == {bad: "fail"}
    assert results[bad]["rounds"] <= 2
    assert_stored(fleet, results)

    fleet.check(hosts=[host for host in fleet.batch if host != bad])
    assert gated(fleet) == {bad}
    fleet.faults.clear()
    fleet.check()
    assert gated(fleet) == set()


@pytest.mark.parametrize("seed", range(8))
def test_a_noisy_healthy_fleet_passes_in_one_round(seed):
    fleet, _chance = random_fleet(seed)
    results = fleet.check()
    for result in results.values():
        assert (result["verdict"], result["transport"], result["rounds"]) == ("pass", "gdrdma", 1)
        assert (result["findings"], result["changed"]) == ([], False)
        assert "replied" not in result
    assert_stored(fleet, results)


@pytest.mark.parametrize("launcher", ["ssh", "kubernetes"])
def test_a_throttled_host_is_named_with_its_cause_in_every_report(launcher, in_cluster):
    fleet = ProbedFleet(6, rack_size=2)
    cluster = in_cluster(fleet)
    fleet.faults["n1"] = THROTTLED
    fleet.health["n1"] = [Finding("pcie_narrow", "The PCIe link of GPU 0 is x4.", "", "warning")]
    fleet.hardware["n3"]["gpus"][0]["mig_enabled"] = True

    results = fleet.check(launcher=launcher)

    assert not_passed(results) == {"n1": "fail", "n3": "skipped"}
    assert [host for host, result in results.items() if result.get("failed")] == ["n1"]
    result = results["n1"]
    assert (result["rounds"], result["bad_nodes"]) == (2, ["n1"])
    assert codes(result) == ["nccl_bad_node", "nccl_outlier"]
    assert "Likely cause: The PCIe link of GPU 0" in result["msg"]
    assert taints(cluster, "n1") == []
    assert cluster.pods == {}

    latest = Path(result["report"]).parent.with_name("latest")
    assert ElementTree.parse(latest / "junit.xml").find("*/*/failure/..").get("name") == "n1"
    trials = json.loads((latest / "report.json").read_text())["trials"]
    assert sum(not trial["passed"] for trial in trials) == 2
    assert "reduce_scatter" in next(latest.glob("round2/n1-*.log")).read_text()


@pytest.mark.parametrize("launcher", ["ssh", "kubernetes"])
def test_a_mended_node_leaves_quarantine_and_an_unreachable_one_never_enters(launcher, in_cluster):
    fleet = ProbedFleet(5)
    cluster = in_cluster(fleet)
    fleet.faults = {"n1": SLOW}
    entered = fleet.check(launcher=launcher, quarantine=True)["n1"]
    assert (entered["changed"], entered["quarantined"]) == (True, True)
    assert taints(cluster, "n1") == [quarantine.TAINT]

    fleet.faults = {"n2": UNREACHABLE}
    results = fleet.check(launcher=launcher, quarantine=True)
    assert not_passed(results) == {"n2": "fail"}
    assert results["n2"]["rounds"] <= 2
    assert (results["n1"]["changed"], results["n1"]["quarantined"]) == (True, False)
    for name in ("n1", "n2"):
        assert taints(cluster, name) == []
        assert quarantine.LABEL not in cluster.nodes[name]["metadata"]["labels"]

    mended, unreachable = histories(fleet, ["n1", "n2"]).values()
    told = [event["code"] for event in mended["events"]]
    assert told == ["nccl_failed", "quarantined", "nccl_passed", "quarantine_lifted"]
    assert (mended["incidents"], unreachable["incidents"]) == (1, 0)


def test_a_pod_that_cannot_start_fails_its_own_host_alone(in_cluster):
    fleet = ProbedFleet(4)
    cluster = in_cluster(fleet)
    cluster.waits["n2"] = "InvalidImageName"
    results = fleet.check(launcher="kubernetes", quarantine=True)
    assert not_passed(results) == {"n2": "fail"}
    assert codes(results["n2"]) == ["image_pull_failed"]
    assert (cluster.pods, taints(cluster, "n2")) == ({}, [])


def test_the_probe_fits_in_an_environment_variable(in_cluster):
    fleet = ProbedFleet(2)
    cluster = in_cluster(fleet)
    fleet.check(launcher="kubernetes")
    job = next(each for each in cluster.applied if each["kind"] == "Job")
    (container,) = job["spec"]["template"]["spec"]["containers"]
    most_that_linux_passes = 128 * 1024
    assert max(len(each["value"]) for each in container["env"]) < most_that_linux_passes


def test_a_busy_host_keeps_its_record_unless_its_cards_changed():
    fleet = ProbedFleet(4)
    fleet.faults["n2"] = SLOW
    passed = fleet.check()["n0"]["last_passed"]
    for host in ("n0", "n1", "n2"):
        fleet.hardware[host]["gpus"][0]["processes"] = [PROCESS]
    fleet.hardware["n1"]["gpus"][1]["uuid"] = "GPU-new"

    results = fleet.check()

    assert f"(pid 7). It last passed at {passed['time']}, over gdrdma." in results["n0"]["msg"]
    assert results["n1"]["last_passed"] is None
    assert codes(results["n3"]) == ["nccl_no_peer"]
    assert gated(fleet) == {"n2"}


def test_a_host_that_another_check_has_taken_is_skipped():
    fleet = ProbedFleet(4)
    fleet.faults["n1"] = OTHER_CHECK
    assert not_passed(fleet.check()) == {"n1": "skipped"}
    assert gated(fleet) == set()


def test_too_little_coverage_fails_the_task_and_gates_no_host():
    fleet = ProbedFleet(4)
    for host in ("n0", "n1"):
        fleet.hardware[host]["gpus"][0]["processes"] = [PROCESS]
    result = fleet.check(min_coverage_percent=75)["n2"]
    assert (result["failed"], codes(result)) == (True, ["nccl_coverage"])
    assert gated(fleet) == set()


def test_each_adapter_of_a_bad_host_is_tried():
    fleet = ProbedFleet(4)
    fleet.faults["n1"] = SLOW
    assert fleet.check(per_nic=True)["n1"]["rounds"] == 2
    adapters = [trial["hca"] for trial in Records().latest_report()["trials"] if trial["hca"]]
    assert adapters == [f"mlx5_{number}" for number in range(8)]


def test_check_mode_probes_nothing_and_writes_nothing(tmp_path):
    fleet = ProbedFleet(3)
    result = fleet.check(check_mode=True, min_coverage_percent=100)["n0"]
    assert (codes(result), "report" in result) == (["nccl_skipped_check_mode"], False)
    assert (fleet.jobs, list(tmp_path.iterdir())) == ([], [])


@pytest.mark.parametrize(
    "options",
    [
        {"timeout": 0},
        {"isolate": False, "per_nic": True},
        {"launcher": "kubernetes", "command": ["mpirun", "-H", "{hosts}"]},
    ],
)
def test_options_that_cannot_work_are_refused_before_any_host_is_asked(options):
    fleet = ProbedFleet(2)
    assert refusal(fleet.check, **options).code == "bad_option"
    assert fleet.calls == []


@pytest.mark.parametrize(
    "content",
    [
        "{",
        '{"format": 1, "passes": {}}',
        '{"format": 1, "passes": {"machine": {"time": 5}}, "failures": {}}',
    ],
)
def test_a_damaged_history_is_left_alone_and_costs_no_verdict(content, history_file):
    history_file.parent.mkdir(parents=True)
    history_file.write_text(content)
    result = ProbedFleet(2).check()["n0"]
    assert (result["verdict"], codes(result)) == ("pass", ["state_unreadable"])
    assert "failed" not in result
    assert Records().latest_report()["overall"] == "pass"
    assert history_file.read_text() == content
    assert refusal(Records().history).code == "state_unreadable"


def test_a_report_without_a_key_gives_a_finding():
    path = Path(ProbedFleet(2).check()["n0"]["report"])
    report = json.loads(path.read_text())
    del report["hosts"]["n1"]["verdict"]
    path.write_text(json.dumps(report))
    assert "hosts.n1.verdict is missing" in refusal(Records().latest_report).message


@pytest.mark.parametrize("launcher", ["ssh", "kubernetes"])
def test_each_host_is_probed_through_its_own_fabric_ports(launcher, in_cluster):
    fleet = ProbedFleet(4)
    in_cluster(fleet)
    fleet.variables["n0"]["gpu_fabric_ports"] = ["mlx5_0", "mlx5_1:1"]
    fleet.variables["n1"]["gpu_fabric_ports"] = "mlx5_2,mlx5_3"
    fleet.variables["n2"]["gpu_fabric_ports"] = []

    fleet.check(launcher=launcher)
    assert {host: told["hcas"] for host, told in fleet.told.items()} == {
        "n0": ["mlx5_0", "mlx5_1:1"],
        "n1": ["mlx5_2", "mlx5_3"],
        "n2": [],
        "n3": None,
    }
    fleet.check(launcher=launcher, hcas=["mlx5_7"])
    assert [told["hcas"] for told in fleet.told.values()] == [["mlx5_7"]] * 4


@pytest.mark.parametrize("options", [{}, {"isolate": False}, {"min_busbw_gbs": 100}])
def test_a_lone_slow_host_is_inconclusive_and_stays_gated(options):
    fleet = ProbedFleet(4)
    fleet.faults["n1"] = SLOW
    fleet.check(require="any")
    assert gated(fleet) == {"n1"}

    result = fleet.check(require="any", hosts=["n1"], **options)["n1"]
    assert (result["verdict"], codes(result)) == ("inconclusive", ["nccl_no_peer"])
    assert (result["overall"], result["last_passed"]) == ("inconclusive", None)
    assert "failed" not in result
    assert gated(fleet) == {"n1"}


def test_no_sequence_of_lone_probes_clears_a_failure_with_a_peer():
    fleet = ProbedFleet(4)
    fleet.faults["n1"] = SLOW
    fleet.check(require="any")
    fleet.faults["n1"] = UNREACHABLE
    fleet.check(require="any", hosts=["n1"])
    fleet.faults["n1"] = SLOW
    fleet.check(require="any", hosts=["n1"])
    assert fleet.check(require="any", command=["all_reduce_perf"])["n0"]["verdict"] == "pass"
    fleet.check(require="any", hosts=["n1"], command=["all_reduce_perf"])
    assert gated(fleet) == {"n1"}


def test_a_cluster_of_one_host_can_launch_again_once_it_is_mended():
    fleet = ProbedFleet(1)
    fleet.faults["n0"] = DEAD_GPU
    fleet.check(require="any")
    assert gated(fleet) == {"n0"}
    fleet.faults.clear()
    assert not_passed(fleet.check(require="any")) == {"n0": "inconclusive"}
    assert gated(fleet) == set()


@pytest.mark.parametrize(("hosts", "still_gated"), [(1, set()), (2, {"n0"})])
def test_a_failure_that_a_release_stored_bars_no_cluster_of_one_for_good(hosts, still_gated):
    fleet = ProbedFleet(hosts)
    stored = {"passes": {}, "failures": {fleet.identity("n0"): "2026-01-01T00:00:00Z"}}
    path = state.state_home() / "nccl/history.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    state.save(path, 1, stored)
    assert gated(fleet) == {"n0"}

    fleet.check(require="any", hosts=["n0"])
    assert gated(fleet) == still_gated


def test_the_topology_file_reaches_a_probe_over_ssh():
    fleet = ProbedFleet(2)
    fleet.check(nccl_topo_file="/opt/microsoft/ndv5-topo.xml")
    assert fleet.env == {"NCCL_TOPO_FILE": "/opt/microsoft/ndv5-topo.xml"}
    fleet.check(nccl_topo_file="/opt/microsoft/ndv5-topo.xml", env={"NCCL_TOPO_FILE": "/mine.xml"})
    assert fleet.env == {"NCCL_TOPO_FILE": "/mine.xml"}


def nvlink_racks(*sizes):
    fleet = ProbedFleet(sum(sizes))
    fleet.nvlink_racks = True
    hosts = iter(fleet.batch)
    for rack, size in enumerate(sizes):
        for _ in range(size):
            fleet.variables[next(hosts)]["gpu_rack"] = f"r{rack}"
    return fleet


@pytest.mark.parametrize("sizes", [(6,), (4, 2), (18, 2), (5, 2, 1), (2, 1)])
def test_healthy_nvlink_racks_of_any_sizes_pass(sizes):
    fleet = nvlink_racks(*sizes)
    results = fleet.check()
    assert not_passed(results) == {}
    assert {result["transport"] for result in results.values()} == {"gdrdma"}

    results = fleet.check(require="any")
    assert (not_passed(results), results["n0"]["rounds"]) == ({}, 1)
    for result in results.values():
        expected = {"nvlink": ["nccl_nvlink_only"], "gdrdma": []}[result["transport"]]
        assert codes(result) == expected


@pytest.mark.parametrize("require", ["gdrdma", "any"])
@pytest.mark.parametrize("slow", ["n0", "n3", "n7"])
def test_a_slow_host_is_named_among_nvlink_racks_of_different_sizes(require, slow):
    fleet = nvlink_racks(6, 3)
    fleet.faults[slow] = SLOW
    assert not_passed(fleet.check(require=require)) == {slow: "fail"}
