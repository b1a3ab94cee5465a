"""The whole burn check on scripted hosts, through both launchers."""

import json
import random
from pathlib import Path
from xml.etree import ElementTree

import pytest

from ansible_collections.gpufleet.ops.plugins.filter.fleet_summary import fleet_summary
from ansible_collections.gpufleet.ops.plugins.module_utils._burn import on_host
from ansible_collections.gpufleet.ops.plugins.module_utils._common import state
from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import Finding
from ansible_collections.gpufleet.ops.plugins.module_utils._kube import holds
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.api import Api
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import out_list, status
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor.node.files import NodeFiles
from ansible_collections.gpufleet.ops.plugins.plugin_utils._burn.options import from_inventory
from ansible_collections.gpufleet.ops.plugins.plugin_utils._burn.results import Report
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl import gate, pod_launcher
from ansible_collections.gpufleet.ops.plugins.plugin_utils._report.audit import Audit
from ansible_collections.gpufleet.ops.plugins.plugin_utils._teardown.cluster import ClusterTeardown
from tests.support import burning_fleet as ills
from tests.support import burns, probed_fleet
from tests.support.burning_fleet import BurningCluster, BurningFleet
from tests.support.clusters import pod
from tests.support.options import options_of, refusal
from tests.support.reports import health_result
from tests.support.scripted_fleet import served

both_launchers = pytest.mark.parametrize("launcher", ["ssh", "kubernetes"])
TRAINING = [{"pid": 7, "name": "python"}]
XID = Finding("xid", "The GPU at 0000:04:00 logged Xid 48, 0 min ago.", "Reboot.")


@pytest.fixture
def fleet(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(pod_launcher, "_POLL_SECONDS", 0)
    made = BurningFleet(8)
    made.api = BurningCluster(made)
    monkeypatch.setattr(Api, "of", lambda options: made.api)
    return made


def unpassed(results):
    return {host: each["verdict"] for host, each in results.items() if each["verdict"] != "pass"}


def codes(result):
    return [finding["code"] for finding in result["findings"]]


def gpu_verdicts(result):
    return "".join(gpu["verdict"][0] for gpu in result["gpus"])


def gated(fleet, **ignored):
    options = {"ignore_nccl_check": False, "ignore_burn_check": False, **ignored}
    return [(each.host, each.check) for each in gate.failures_of(fleet.batch, fleet, options)]


def quarantined(fleet):
    """By Node that is cordoned or labelled, both."""
    found = {}
    for name, node in fleet.api.nodes.items():
        label = node["metadata"]["labels"].get("gpu.quarantine")
        if label or node["spec"].get("unschedulable"):
            found[name] = (label, bool(node["spec"].get("unschedulable")))
    return found


@both_launchers
def test_a_healthy_fleet_is_loaded_once_all_together_and_gets_a_report(fleet, launcher):
    results = fleet.burn(launcher=launcher, seconds=45)
    assert unpassed(results) == {}
    tries = [(each["hosts"], each["place"], each["seconds"]) for (each,) in fleet.loaded.values()]
    assert sorted(tries) == [(8, place, 45) for place in range(8)]
    result = results["n0"]
    assert (result["changed"], result["overall"], gpu_verdicts(result)) == (False, "pass", 8 * "p")
    report = state.load(Path(result["report"]), 1, Report)
    assert len({each["machine"] for each in report["hosts"].values()}) == 8
    assert len(ElementTree.parse(result["junit"]).findall("*/testcase")) == 8
    assert "GPU-n0-7" in Path(result["logs"][0]).read_text()
    assert fleet.api.pods == {}


@pytest.mark.parametrize("seed", range(12))
def test_exactly_the_faulty_hosts_are_named_gated_and_quarantined(fleet, seed):
    chance = random.Random(seed)
    kinds = [ills.SLOW, ills.ALL_SLOW, ills.ONE_BIT, ills.SLOW_ONCE, ills.DEAD, ills.NO_PYTORCH]
    fleet.ills = {host: chance.choice(kinds) for host in chance.sample(fleet.batch, 3)}
    launcher = chance.choice(["ssh", "kubernetes"])
    results = fleet.burn(launcher=launcher, quarantine=True, max_quarantine_percent=50)

    verdict_of = {ills.SLOW_ONCE: "pass", ills.NO_PYTORCH: "inconclusive"}
    for host, result in results.items():
        expected = verdict_of.get(fleet.ills[host], "fail") if host in fleet.ills else "pass"
        assert (result["verdict"], "failed" in result) == (expected, expected != "pass"), host
    bad = sorted(host for host, ill in fleet.ills.items() if ill in kinds[:3])
    assert gated(fleet) == [(host, "burn") for host in bad]
    assert quarantined(fleet) == dict.fromkeys(bad, ("burn", True))


def test_a_suspect_is_tried_again_and_the_others_are_not(fleet):
    fleet.ills = {"n2": ills.SLOW}
    result = fleet.burn()["n2"]
    assert (gpu_verdicts(result), result["bad_nodes"]) == ("pppfpppp", ["n2"])
    again = [host for host, tries in fleet.loaded.items() if len(tries) == 2]
    assert again == ["n2"]
    assert len(result["logs"]) == 2


def test_a_suspect_that_has_got_work_meanwhile_is_left_alone_and_not_passed(fleet):
    fleet.ills = {"n2": ills.SLOW}
    fleet.after_load["n2"] = lambda: fleet.runs["n2"].append("llama")
    result = fleet.burn()["n2"]
    assert (result["verdict"], len(fleet.loaded["n2"])) == ("inconclusive", 1)
    assert "no second try: The GPUs of n2 are in use by the run llama" in json.dumps(result)


def test_one_host_alone_is_judged_by_its_own_gpus(fleet):
    assert unpassed(fleet.burn(hosts=["n0"])) == {}
    fleet.ills = {"n0": ills.ONE_BIT}
    assert gpu_verdicts(fleet.burn(hosts=["n0"])["n0"]) == "pppfpppp"
    fleet.ills = {}
    fleet.burn(hosts=["n0"])
    assert gated(fleet) == []


def test_max_parallel_makes_waves_that_are_judged_together(fleet):
    fleet.ills = {"n7": ills.ALL_SLOW}
    assert unpassed(fleet.burn(max_parallel=7)) == {"n7": "fail"}
    assert (fleet.loaded["n0"][0]["hosts"], fleet.loaded["n7"][0]["hosts"]) == (7, 1)


@both_launchers
def test_a_gpu_with_a_process_or_mig_is_left_out_by_itself(fleet, launcher):
    fleet.hardware["n0"]["gpus"][1]["processes"] = TRAINING
    fleet.hardware["n1"]["gpus"][0]["mig_enabled"] = True
    for index in range(8):
        fleet.hardware["n2"]["gpus"][index]["processes"] = TRAINING
        fleet.hardware["n3"]["gpus"][index]["mig_enabled"] = True
    results = fleet.burn(launcher=launcher)
    assert unpassed(results) == {"n2": "skipped", "n3": "skipped"}
    assert [gpu_verdicts(results[host]) for host in ("n0", "n1")] == ["pspppppp", "sppppppp"]
    assert "GPU-n0-1" not in fleet.loaded["n0"][0]["gpus"]
    for hosts, code in ((["n0", "n2"], "burn_skipped_busy"), (["n1", "n3"], "burn_skipped_mig")):
        assert [codes(results[host]) for host in hosts] == [[code]] * 2


def test_beside_a_pod_only_the_device_plugin_knows_the_free_gpus(fleet):
    fleet.api.others = [pod("notebook", "n0", gpus=2)]
    fleet.ills = {"n0": ills.ONE_BIT}
    result = fleet.burn(launcher="kubernetes")["n0"]
    assert gpu_verdicts(result) == "sspfpppp"
    assert [gpu["index"] for gpu in result["gpus"]] == list(range(8)), "the host's, not the pod's"
    assert fleet.burn(launcher="ssh")["n0"]["verdict"] == "skipped"
    assert fleet.burn(launcher="kubernetes", privileged=True)["n0"]["verdict"] == "skipped"
    assert fleet.burn(launcher="kubernetes", device="cpu")["n0"]["verdict"] == "skipped"
    fleet.api.nodes["n0"]["status"]["allocatable"]["nvidia.com/gpu"] = "32"  # time slicing
    assert fleet.burn(launcher="kubernetes")["n0"]["verdict"] == "skipped"


@both_launchers
def test_a_supervised_run_keeps_its_whole_host_also_without_a_process(fleet, launcher):
    fleet.runs["n0"] = ["llama"]
    fleet.api.others = [pod("hold", "n1", labels={holds.LABEL: "true"}), pod("job", "n2", gpus=8)]
    results = fleet.burn(launcher=launcher, min_coverage_percent=50)
    assert unpassed(results) == dict.fromkeys(["n0", "n1", "n2"], "skipped")
    assert set(fleet.loaded) == set(fleet.batch[3:])
    assert results["n0"]["msg"] == "The GPUs of n0 are in use by the run llama."
    too_few = fleet.burn(launcher=launcher, min_coverage_percent=80)["n5"]
    assert (too_few["verdict"], codes(too_few)) == ("inconclusive", ["burn_coverage"])


def test_a_host_sees_a_run_between_two_attempts_and_starts_no_burn(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(on_host, "check", lambda options: options)
    monkeypatch.setattr(on_host.time, "time", lambda: 10_000)
    with NodeFiles("llama").claim("id"):
        assert on_host.read_host({}, None)["runs"] == ["llama"]
        assert on_host.run_burn("", {"torchrun": None}, {})["busy"]
    later = on_host.read_host({"xid_hours": 24}, xids_since=8200)
    assert (later["runs"], later["health"]) == ([], {"xid_hours": 0.5})


def test_a_host_that_another_check_has_taken_is_skipped(fleet):
    fleet.ills = {"n1": ills.OTHER_CHECK}
    results = fleet.burn()
    assert (unpassed(results), codes(results["n1"])) == ({"n1": "skipped"}, ["burn_skipped_busy"])


def test_a_gpu_that_the_device_plugin_holds_back_is_mentioned(fleet):
    fleet.api.nodes["n0"]["status"]["allocatable"]["nvidia.com/gpu"] = "7"
    result = fleet.burn(launcher="kubernetes")["n0"]
    assert (gpu_verdicts(result), codes(result)) == ("sppppppp", ["burn_gpu_not_offered"])


def test_only_what_the_load_brought_out_counts(fleet):
    old = Finding("nvlink_inactive", "GPU 0 has no NVLink.", "Check the bridge.", "warning")
    port = Finding("port_down", "mlx5_0 is down.", "Check its cable.")
    unread = Finding("not_checked", "Xids could not be checked.", "Run as root.", "info")
    fleet.health.update(n0=[old], n1=[XID], n3=[unread])
    fleet.after_load["n2"] = lambda: fleet.health["n2"].append(port)
    results = fleet.burn()
    assert unpassed(results) == {"n1": "fail"}, "the host was asked for new Xids only"
    assert fleet.xids_since["n1"] == 1000
    assert results["n1"]["msg"].startswith("After the load: The GPU at 0000:04:00 logged Xid 48")
    assert codes(results["n3"]) == ["not_checked"]
    assert gated(fleet) == [("n1", "burn")]


def test_a_fault_that_the_last_burn_left_is_not_passed_by_the_next(fleet):
    ecc = Finding("ecc_uncorrectable", "GPU 0 has had 1 error.", "Reset it.")
    fleet.after_load["n0"] = lambda: fleet.health.update(n0=[ecc])
    fleet.health["n1"] = [ecc]
    assert unpassed(fleet.burn(quarantine=True)) == {"n0": "fail", "n1": "inconclusive"}
    again = fleet.burn(quarantine=True)["n0"]
    assert (again["verdict"], again["failed"]) == ("inconclusive", True)
    assert again["msg"].startswith("Before the load: GPU 0 has had 1 error.")
    assert (gated(fleet), list(quarantined(fleet))) == ([("n0", "burn")], ["n0"])


@pytest.mark.parametrize("user", ["process", "pod", "MIG", "newcomer"])
def test_host_copies_are_not_judged_beside_other_work(fleet, monkeypatch, user):
    healthy = burns.gpu

    def gpu(uuid, **described):
        if uuid == "GPU-n0-1":  # it shares a PCIe switch with GPU 0
            described["to_gpu_gbs"] = 30
        if uuid == "GPU-n0-0" and user == "newcomer":
            described["fault"] = "busy"
        return healthy(uuid, **described)

    monkeypatch.setattr(burns, "gpu", gpu)
    if user == "pod":
        fleet.api.others = [pod("notebook", "n0", gpus=1)]
    elif user != "newcomer":
        fleet.hardware["n0"]["gpus"][0].update(processes=TRAINING, mig_enabled=user == "MIG")
    results = fleet.burn(launcher="kubernetes", quarantine=True)
    assert (unpassed(results), gated(fleet), quarantined(fleet)) == ({}, [], {})


def test_a_host_that_does_not_answer_after_the_load_has_not_passed(fleet):
    fleet.ills = {"n1": ills.DIES}
    results = fleet.burn()
    assert (unpassed(results), results["n1"]["failed"]) == ({"n1": "inconclusive"}, True)
    assert results["n1"]["last_verdict"] is None


def test_a_burn_that_cannot_start_accuses_nobody(fleet):
    fleet.api.waits["n1"] = "InvalidImageName"
    result = fleet.burn(launcher="kubernetes", quarantine=True)["n1"]
    assert (result["verdict"], codes(result)) == ("inconclusive", ["image_pull_failed"])
    assert (result["failed"], result["bad_nodes"]) == (True, [])
    assert (gated(fleet), quarantined(fleet), fleet.api.pods) == ([], {}, {})


def test_pods_get_the_inventorys_options_and_nothing_of_the_fabric(fleet):
    fleet.api.nodes["n0"]["status"]["allocatable"]["nvidia.com/hostdev"] = "8"
    fleet.variables["all"] = {
        "gpufleet_pod": {
            "network_attachment": "fabric",
            "extra_resources": {"rdma/ib": 8},
            "resource_claims": [{"template": "nics"}],
            "annotations": {"k8s.v1.cni.cncf.io/networks": "fabric", "team": "ml"},
            "tolerations": [{"key": "dedicated", "operator": "Exists"}],
            "image_pull_secrets": ["login"],
        },
        "gpufleet_nccl": {"image": "ours:1", "rdma_per_node": 8, "quarantine": True},
        "gpufleet_burn": {"seconds": 600},
    }
    options = from_inventory(fleet)
    assert "quarantine" not in options
    assert unpassed(fleet.burn(launcher="kubernetes", hosts=["n0"], **options)) == {}
    priority, job = fleet.api.applied
    assert (priority["preemptionPolicy"], job["spec"]["activeDeadlineSeconds"]) == ("Never", 920)
    template = job["spec"]["template"]
    (container,) = template["spec"]["containers"]
    assert (container["image"], template["metadata"]["annotations"]) == ("ours:1", {"team": "ml"})
    assert set(container["resources"]["requests"]) == {"cpu", "memory", "nvidia.com/gpu"}
    assert "resourceClaims" not in template["spec"]
    assert template["spec"]["imagePullSecrets"] == [{"name": "login"}]
    assert "dedicated" in [each["key"] for each in template["spec"]["tolerations"]]


@both_launchers
def test_check_mode_loads_nothing_and_writes_nothing(fleet, launcher, tmp_path):
    result = fleet.burn(check_mode=True, launcher=launcher, quarantine=True)["n0"]
    assert result["msg"] == "8 GPUs of n0 would be loaded; check mode loads nothing."
    assert (fleet.loaded, fleet.api.applied, list(tmp_path.iterdir())) == ({}, [], [])


@pytest.mark.parametrize(
    "bad", [{"seconds": 0}, {"seconds": 10**12}, {"max_parallel": 0}, {"min_coverage_percent": 101}]
)
def test_an_option_out_of_range_is_refused(fleet, bad):
    assert refusal(lambda: fleet.burn(**bad)).code == "bad_option"


def test_a_skipped_or_dead_host_keeps_its_last_verdict(fleet):
    fleet.ills = {"n0": ills.ONE_BIT, "n1": ills.ONE_BIT}
    fleet.burn()
    fleet.ills = {"n0": ills.DEAD, "n2": ills.DEAD}
    fleet.runs.update(n1=["llama"], n3=["llama"], n4=["llama"])
    fleet.hardware["n4"]["gpus"][0]["uuid"] = "GPU-new"
    results = fleet.burn()
    kept = [results[f"n{number}"]["last_verdict"] for number in range(5)]
    assert [each and each["verdict"] for each in kept] == ["fail", "fail", "pass", "pass", None]
    assert gated(fleet) == [("n0", "burn"), ("n1", "burn")]
    assert codes(results["n1"]) == ["burn_skipped_busy", "burn_failed_earlier"]


@pytest.mark.parametrize(
    ("options", "change", "advice"),
    [
        ({"device": "cpu"}, None, "with device: cuda"),
        ({"seconds": 5}, None, "with seconds: 60"),
        ({"hosts": ["n0"]}, None, "together with a like host"),
        ({}, lambda gpus: gpus[3].update(processes=TRAINING), "when all of its GPUs are idle"),
        ({}, lambda gpus: gpus.pop(3), "when it has 8 GPUs again"),
    ],
)
def test_a_weaker_pass_lifts_neither_gate_nor_quarantine(fleet, options, change, advice):
    fleet.ills = {"n0": ills.ONE_BIT}
    fleet.burn(quarantine=True)
    fleet.ills = {}
    if change:
        change(fleet.hardware["n0"]["gpus"])
    result = fleet.burn(quarantine=True, **options)["n0"]
    assert (result["verdict"], result["findings"][-1]["fix"]) == (
        "pass",
        f"Check it again {advice}.",
    )
    assert (gated(fleet), list(quarantined(fleet))) == ([("n0", "burn")], ["n0"])


def test_with_a_new_gpu_a_pass_alone_is_enough(fleet):
    fleet.ills = {"n0": ills.ONE_BIT}
    fleet.burn(quarantine=True)
    fleet.ills = {}
    fleet.hardware["n0"]["gpus"][3]["uuid"] = "GPU-new"
    result = fleet.burn(quarantine=True, hosts=["n0"])["n0"]
    assert (result["changed"], result["quarantined"]) == (True, False)
    assert (gated(fleet), quarantined(fleet)) == ([], {})


@pytest.mark.parametrize("first", ["burn", "nccl"])
@pytest.mark.parametrize("cordoned_before", [False, True])
def test_each_check_lifts_only_its_own_gate_and_quarantine(fleet, first, cordoned_before):
    checks = {"burn": fleet.burn, "nccl": fleet.check}
    (second,) = set(checks) - {first}
    fleet.api.nodes["n0"]["spec"]["unschedulable"] = cordoned_before
    fleet.ills = {"n0": ills.ONE_BIT}
    fleet.faults = {"n0": probed_fleet.SLOW}
    for check in checks.values():
        assert check(quarantine=True, max_quarantine_percent=12.5)["n0"]["quarantined"]
    assert quarantined(fleet) == {"n0": ("nccl-burn", True)}
    assert gated(fleet, **{f"ignore_{first}_check": True}) == [("n0", second)]

    fleet.ills = fleet.faults = {}
    checks[first](quarantine=True)
    assert (gated(fleet), quarantined(fleet)) == ([("n0", second)], {"n0": (second, True)})
    assert not checks[first](quarantine=True)["n0"]["changed"]
    checks[second](quarantine=True)
    left = {"n0": (None, True)} if cordoned_before else {}
    assert (gated(fleet), quarantined(fleet)) == ([], left)


def test_the_share_in_quarantine_counts_both_checks_and_teardown_lifts_both(fleet):
    fleet.faults = {"n0": probed_fleet.SLOW, "n1": probed_fleet.SLOW}
    fleet.check(quarantine=True)
    fleet.ills = {"n1": ills.ONE_BIT, "n2": ills.ONE_BIT}
    assert codes(fleet.burn(quarantine=True)["n2"])[-1] == "quarantine_refused"
    assert quarantined(fleet) == {"n0": ("nccl", True), "n1": ("nccl-burn", True)}
    ClusterTeardown(fleet.api, options_of("teardown"), check_mode=False).clear_nodes(fleet.batch)
    assert (quarantined(fleet), fleet.api.nodes["n1"]["spec"]["taints"]) == ({}, [])


def test_a_damaged_history_costs_no_verdict_and_opens_no_gate(fleet):
    fleet.ills = {"n0": ills.ONE_BIT}
    fleet.burn(quarantine=True)
    gate.history_path("burn").write_text("{")
    fleet.ills = {}
    results = fleet.burn(quarantine=True)
    assert (unpassed(results), codes(results["n0"])) == ({}, ["state_unreadable"])
    assert refusal(gated, fleet).code == "state_unreadable"
    assert list(quarantined(fleet)) == ["n0"]


def test_the_summary_and_the_audit_show_it(fleet):
    fleet.ills = {"n1": ills.ONE_BIT}
    results = fleet.burn(hosts=fleet.batch[:4])
    variables = {host: {"nccl_validate_burn_result": result} for host, result in results.items()}
    passed, failed = fleet_summary(variables, variables, variables)
    assert passed.startswith("Burn  pass on n0, n2, n3, 6")
    assert failed.startswith("Burn  fail (burn_wrong_bits) on n1")

    fleet.burn(hosts=["n0"])  # the audit has more than the last check
    fleet.api = None
    functions = (status.all_runs, out_list.list_out)
    fleet.modules["gpufleet.ops._run_control"] = lambda _, asked: served(asked, *functions)
    for host in fleet.batch:
        checked = health_result()
        gpus = [{**checked["hardware"]["gpus"][0], **gpu} for gpu in fleet.hardware[host]["gpus"]]
        checked["hardware"].update(gpus=gpus, machine_id=host.replace("n3", "another machine"))
        fleet.variables[host]["audit_checked"] = checked
    audit = Audit(options_of("fleet_report"), fleet, check_mode=False).run()
    line = "2 passed, 1 failed (n1), 5 not checked (n3, n4, n5, n6 and 1 more); the oldest at 20"
    assert line in "\n".join(audit["lines"])
    assert line in Path(audit["html"]).read_text()
    assert audit["health"]["in_error"] == ["n1"]
