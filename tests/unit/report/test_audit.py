"""The whole audit, in this process."""

import json
from pathlib import Path

import pytest

from ansible_collections.gpufleet.ops.plugins.filter.fleet_summary import fleet_summary
from ansible_collections.gpufleet.ops.plugins.module_utils._common import state
from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import (
    Finding,
    FleetError,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import out_list, status
from ansible_collections.gpufleet.ops.plugins.plugin_utils._report.audit import Audit
from ansible_collections.gpufleet.ops.plugins.plugin_utils._report.results import FORMAT, Report
from tests.support.clusters import node, pod
from tests.support.fake_api import FakeApi
from tests.support.options import options_of, refusal
from tests.support.platforms import WITH_A_FABRIC, checked
from tests.support.reports import health_result, invented_run
from tests.support.scripted_fleet import UNREACHABLE, ScriptedFleet, served

HOSTS = ["a", "b", "c"]
CONTROL = "gpufleet.ops._run_control"


@pytest.fixture(autouse=True)
def state_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    return tmp_path / "gpufleet"


def fleet_of(api=None, **variables):
    """Three hosts that passed their own check, unless a host's `variables` say otherwise."""
    modules = {CONTROL: lambda _host, options: served(options, status.all_runs, out_list.list_out)}
    variables["all"] = {"audit_checked": health_result()}
    return ScriptedFleet(HOSTS, modules, variables=variables, api=api)


def cluster_of(*others, pods=()):
    """With the Nodes of the hosts a and b."""
    return FakeApi(node=[node("a"), node("b"), *others], pod=list(pods))


def audit(fleet, check_mode=False, **options):
    return Audit(options_of("fleet_report", **options), fleet, check_mode=check_mode).run()


def stored(result):
    return state.load(Path(result["json"]), FORMAT, Report)


def errors_in(result):
    findings = stored(result)["findings"]
    return [(each["code"], each["host"]) for each in findings if each["severity"] == "error"]


def assert_health(result, line, figure):
    assert f"Health  {line}" in result["lines"]
    assert f"<dd>{figure[0]} <small>of {figure[1]}</small>" in Path(result["html"]).read_text()


def store_nccl_check(folder, findings_of_c):
    """A check of b and c, with the keys that the first release wrote."""
    measured = {
        "changed": False,
        "transport": "rdma",
        "busbw_gbs": 40.0,
        "floor_gbs": None,
        "collectives": {},
        "nccl_version": None,
        "log": None,
    }
    trial = {"hosts": ["c", "b"], "hca": None, "busbw_gbs": 40.0, "codes": [], "logs": {}}
    report = {
        "started": "2026-09-21T14:00:00Z",
        "overall": "fail",
        "rounds": 2,
        "bad_links": [],
        "bad_nodes": ["c"],
        "coverage_percent": 100.0,
        "hosts": {
            "b": {**measured, "verdict": "pass", "findings": []},
            "c": {**measured, "verdict": "fail", "findings": findings_of_c},
        },
        "trials": [{**trial, "round": 1, "passed": True}, {**trial, "round": 2, "passed": False}],
    }
    (folder / "latest").mkdir(parents=True)
    state.save(folder / "latest/report.json", 1, report)


def test_a_sound_fleet_gets_a_report_of_the_declared_type(state_home):
    api = cluster_of(node("c"), pods=[pod("holder", "a", gpus=3), pod("waiter", gpus=8)])
    result = audit(fleet_of(api), fit=[{"nodes": 3, "gpus_per_node": 8}])
    report = stored(result)
    assert [finding["code"] for finding in report["findings"]] == [
        "jobs_waiting",
        "gpus_stranded",
        "nccl_not_checked",
    ]
    assert report["cost"]["num_gpus"] == 24
    assert_health(result, "3 healthy", (3, 3))
    assert result["lines"][-2] == f"HTML: {state_home}/audit/report.html"
    assert (result["changed"], result["gaps"], result["failure_message"]) == (False, [], "")


def test_check_mode_writes_nothing(state_home):
    result = audit(fleet_of(), check_mode=True)
    assert result["health"]["healthy"] == HOSTS
    assert "html" not in result
    assert not state_home.exists()


@pytest.mark.parametrize(
    ("nodes", "code"),
    [
        ([node("c", ready=False)], "node_not_ready"),
        ([node("c", {"gpu.vendor": "nvidia"}, gpus=0)], "no_gpus_advertised"),
        ([], "node_not_found"),
    ],
)
def test_a_host_whose_node_is_in_error_is_not_healthy(nodes, code):
    result = audit(fleet_of(cluster_of(*nodes)))
    assert errors_in(result) == [(code, "c")]
    assert_health(result, "2 healthy, 1 in error (c)", (2, 3))
    assert Path(result["html"]).read_text().count('class="node apart"') == 1
    assert result["failure_message"] == ""


def test_a_node_is_matched_to_its_host_by_k8s_node_name():
    api = cluster_of(node("c.example.com", ready=False))
    result = audit(fleet_of(api, c={"k8s_node_name": "c.example.com"}))
    assert_health(result, "2 healthy, 1 in error (c)", (2, 3))


def test_a_node_outside_the_play_counts_only_if_it_is_in_error():
    api = cluster_of(node("c"), node("fine"), node("down", ready=False))
    assert_health(audit(fleet_of(api)), "3 healthy, 1 in error (down)", (3, 4))


def test_a_warning_about_a_node_leaves_its_host_healthy():
    api = cluster_of(node("c", taints=["example.com/reserved"]))
    assert_health(audit(fleet_of(api)), "3 healthy", (3, 3))


def test_a_host_keeps_its_own_bad_verdict():
    lost_gpu = Finding("no_gpus", "It has no GPU.", "Look.").as_dict()
    fleet = fleet_of(c={"audit_checked": health_result("unhealthy", [lost_gpu])})
    assert_health(audit(fleet), "2 healthy, 1 unhealthy (c)", (2, 3))


def test_a_host_with_a_port_that_failed_the_rdma_check_is_not_healthy(state_home):
    def failed(code):
        finding = Finding(code, "It is bad.", "Look.", host="b" if code == "port_down" else "c")
        return {"changed": False, "verdict": "fail", "findings": [finding.as_dict()], "ports": []}

    report = {
        "started": "2026-09-21T14:00:00Z",
        "overall": "fail",
        "bad_ports": [{"host": "b", "port": "mlx5_0:1"}, {"host": "b", "port": "mlx5_1:1"}],
        "bad_nodes": ["b", "c"],
        "bad_links": [],
        "coverage_percent": 100.0,
        "rounds": 1,
        "hosts": {"b": failed("port_down"), "c": failed("unreachable")},
        "trials": [],
    }
    (state_home / "rdma/latest").mkdir(parents=True)
    state.save(state_home / "rdma/latest/report.json", 1, report)
    result = audit(fleet_of())
    assert errors_in(result) == [("port_down", "b")], "c answers again"
    assert result["health"]["in_error"] == ["b"]


def test_a_host_that_failed_the_nccl_check_is_not_healthy(tmp_path):
    store_nccl_check(tmp_path / "elsewhere", [Finding("nccl_slow", "Slow.", "Look.").as_dict()])
    result = audit(fleet_of(a={"gpufleet_nccl": {"output_dir": str(tmp_path / "elsewhere")}}))
    assert errors_in(result) == [("nccl_slow", "c")]
    assert_health(result, "2 healthy, 1 in error (c)", (2, 3))
    last_try = {"hosts": ["b", "c"], "passed": False, "busbw_gbs": 40.0}
    assert stored(result)["nccl"]["pairs"] == [last_try]


def test_a_host_that_was_never_checked_is_unknown_and_fails_nothing():
    result = audit(fleet_of(c={"audit_checked": None}))
    assert_health(result, "2 healthy, 1 unknown (c)", (2, 3))
    assert result["failure_message"] == ""


def test_an_unreachable_host_is_unknown_whatever_an_earlier_check_said():
    result = audit(fleet_of(c={"audit_checked": UNREACHABLE, "gpu_node_checked": health_result()}))
    assert_health(result, "2 healthy, 1 unknown (c)", (2, 3))
    assert stored(result)["cost"]["not_counted"] == ["c"]
    assert result["failure_message"].startswith("c cannot be reached")


def test_the_first_result_that_was_not_skipped_counts():
    mine = {"late": {"skipped": True}, "early": health_result("degraded")}
    result = audit(fleet_of(c=mine), health_from=["late", "early"])
    assert result["health"]["degraded"] == ["c"]
    assert result["health"]["unknown"] == ["a", "b"]


def test_a_host_that_failed_earlier_gets_no_second_message():
    fleet = fleet_of(c={"audit_checked": UNREACHABLE})
    fleet.failed = lambda: {"c"}
    result = audit(fleet)
    assert errors_in(result) == [("playbook_failed", None), ("unreachable", "c")]
    assert [gap["host"] for gap in result["gaps"]] == ["c"]
    assert result["failure_message"] == ""


class UnreachableApi:
    def each(self, *_arguments, **_options):
        raise FleetError("api_unreachable", "No answer.", "Look.")


def test_parts_that_cannot_be_read_leave_the_rest(state_home):
    store_nccl_check(state_home / "nccl", findings_of_c="not a list")
    fleet = fleet_of(UnreachableApi())
    fleet.down.add("localhost")
    result = audit(fleet)
    codes = {gap["code"] for gap in result["gaps"]}
    assert codes == {"api_unreachable", "state_unreadable", "unreachable"}
    assert len(result["failure_message"].splitlines()) == 3
    assert stored(result)["cost"]["num_gpus"] == 24


def test_a_playbook_in_which_every_host_failed_does_not_fail_again():
    fleet = fleet_of(UnreachableApi())
    fleet.failed = lambda: set(HOSTS)
    assert audit(fleet)["failure_message"] == ""


def test_a_runs_losses_are_priced_and_its_findings_are_reported():
    waiting = Finding("run_waiting", "It waits.", "Add a spare.", "warning").as_dict()

    def all_runs():
        return {"runs": [{**invented_run("gpt", ["a", "b"]), "findings": [waiting]}]}

    fleet = fleet_of()
    fleet.modules[CONTROL] = lambda _host, options: served(options, all_runs, out_list.list_out)
    report = json.loads(Path(audit(fleet, gpu_hour_price=2)["json"]).read_text())
    (run,) = report["runs"]
    assert run["failures"] == 1
    assert run["lost_cost"] == round(2 * run["lost_gpu_hours"], 2)
    assert waiting in report["findings"]


def test_without_a_cluster_the_datasets_are_those_that_were_staged():
    fleet = fleet_of(
        a={"staged": [{"dest": "/data/web", "digest": "sha256:" + "1" * 64}]},
        b={"staged": [{"dest": "/data/web", "digest": "sha256:" + "2" * 64}]},
        c={"staged": [{"dest": "/data/web"}]},
    )
    report = stored(audit(fleet, datasets_from="staged"))
    versions = {"1" * 12: ["a"], "2" * 12: ["b"]}
    assert report["datasets"] == [{"name": "web", "versions": versions, "without": ["c"]}]
    assert report["findings"][0]["code"] == "datasets_differ"


def test_a_rack_may_be_a_number():
    report = stored(audit(fleet_of(a={"gpu_rack": 0}, b={"gpu_rack": 12})))
    assert [host["rack"] for host in report["hosts"]] == ["0", "12", None]


def test_free_counts_are_labelled_only_when_asked():
    fleet = fleet_of(cluster_of(node("c"), pods=[pod("holder", "a", gpus=3)]))
    assert not audit(fleet, check_mode=True)["changed"]
    result = audit(fleet, check_mode=True, free_count_label=True)
    assert result["changed"]
    assert result["diff"][0]["after"] == {"gpu.nvidia.com/free-count": "5"}


def test_a_playbook_that_was_stopped_labels_nothing():
    fleet = fleet_of(cluster_of(node("c")))
    hosts = fleet.play_hosts()
    fleet.play_hosts = lambda: hosts
    fleet.batch = []
    assert not audit(fleet, check_mode=True, free_count_label=True)["changed"]


@pytest.mark.parametrize(
    "options", [{"gpu_hour_price": -1}, {"checkpoint_seconds": -1}, {"cost": {"pue": 0.5}}]
)
def test_a_senseless_price_is_refused(options):
    assert refusal(audit, fleet_of(), **options).code == "bad_option"


def test_the_audit_and_the_summary_give_a_host_the_health_that_its_pool_shows():
    shape = WITH_A_FABRIC["GB200"]
    three_cabled = checked(shape.changed(shape.ports[3], gbit=0))
    assert three_cabled["health"] == "unhealthy"  # alone, it takes the fourth port for dead

    variables = {host: {"audit_checked": three_cabled} for host in HOSTS}
    result = audit(fleet_of(**variables))
    assert result["health"]["degraded"] == HOSTS
    assert [host["health"] for host in stored(result)["hosts"]] == ["degraded"] * 3

    hostvars = {host: {"gpu_node_checked": three_cabled} for host in HOSTS}
    assert "3 degraded" in " ".join(fleet_summary(HOSTS, hostvars, HOSTS))
