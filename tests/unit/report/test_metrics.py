"""metrics.prom, from whole audits in this process."""

import json
import os
import tempfile
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.filter.fleet_summary import fleet_summary
from ansible_collections.gpufleet.ops.plugins.module_utils._common import prometheus, state
from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import Finding
from ansible_collections.gpufleet.ops.plugins.module_utils._history import store
from ansible_collections.gpufleet.ops.plugins.module_utils._kube import cordon
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import out_list
from ansible_collections.gpufleet.ops.plugins.plugin_utils._report import metrics
from tests.support.clusters import node, pod
from tests.support.histories import Site
from tests.support.prometheus import needs_promtool, promtool, samples_in, values
from tests.support.reports import health_result, invented_report
from tests.support.scripted_fleet import UNREACHABLE
from tests.unit.report.test_audit import audit, cluster_of, fleet_of, store_nccl_check, stored

HOSTILE = 'a "b" \\n C:\\ \n# TYPE x\r\n} 1 é 火 \u2028\\'
NO_GPU = Finding("no_gpus", "It has no GPU.", "Look.").as_dict()
SICK = {"audit_checked": health_result("unhealthy", [NO_GPU])}


@pytest.fixture(autouse=True)
def state_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    return tmp_path / "gpufleet"


def metrics_of_everything(text):
    """Of a report that has every part, with `text` wherever users supply the words."""
    report = invented_report(16, text)
    finding = Finding("run_waiting", text, text, "warning", text).as_dict()
    report["findings"].append(finding)
    report["runs"][0]["findings"] = [finding]
    report["hosts"][0].update(name=text, node=text, pool=text, rack=text, model=text)
    report["capacity"]["pools"][0]["name"] = text
    report["closed"] = {text: {"kind": "out", "reason": text, "since": 1_790_000_000.5}}
    report["history"] = {text: {}}
    port = {"host": text, "port": text, "send_gbit": 392.0, "receive_gbit": None}
    report["rdma"] = {"started": "2026-09-21T14:00:00Z", "ports": [port]}
    return metrics.render(report)


def written(fleet):
    return Path(audit(fleet)["metrics"]).read_bytes().decode()


def health_of(text):
    health = {}
    for name, labels, value in samples_in(text):
        if name == "gpufleet_host_health" and value:
            health[labels["host"]] = labels["health"]
    return health


def limited(fleet, *hosts):
    fleet.batch = list(hosts)
    return fleet


def take_out(host, reason):
    identity = f"{host} {host}"
    out_list.mark_out(names={identity: host}, reasons={identity: reason})


@needs_promtool
@pytest.mark.parametrize("text", ["train", HOSTILE, "\0 \udcff"], ids=["plain", "hostile", "bytes"])
def test_promtool_accepts_every_metric(text):
    promtool("check", "metrics", text=metrics_of_everything(text))


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.text('a"\\n\n},=é', min_size=1), max_size=4))
def test_any_label_reads_back_as_it_was_and_once(texts):
    metric = prometheus.Metric("gpufleet_it", ("host",), "It.")
    samples = prometheus.Samples()
    for text in texts:
        samples.add(metric, 1, text)
    read_back = [labels["host"] for _name, labels, _value in samples_in(samples.text())]
    assert read_back == list(dict.fromkeys(texts))


def test_figures_are_in_base_units():
    text = metrics_of_everything(HOSTILE)
    assert values(text, "audit_timestamp_seconds") == [1_790_074_000]
    assert values(text, "nccl_bus_bandwidth_bytes_per_second", host="gpu02") == [370e9]
    assert values(text, "rdma_bandwidth_bytes_per_second", host=HOSTILE) == [49e9]
    assert values(text, "run_checkpoint_timestamp_seconds", run=HOSTILE) == [1_790_073_400]
    assert values(text, "run_checkpoint_age_seconds") == [600]
    assert values(text, "run_step") == [21_000]
    assert values(text, "run_restarts_total") == [1]
    assert values(text, "run_goodput_ratio") == [pytest.approx(0.93, abs=0.01)]


def test_the_file_is_whole_and_open_to_all_whatever_the_umask(state_home, monkeypatch):
    temporary = []
    make = tempfile.mkstemp

    def noting(**options):
        temporary.append(make(**options))
        return temporary[-1]

    monkeypatch.setattr(tempfile, "mkstemp", noting)
    umask = os.umask(0o077)
    try:
        result = audit(fleet_of())
    finally:
        os.umask(umask)
    path = state_home / "audit/metrics.prom"
    assert result["metrics"] == str(path)
    assert path.stat().st_mode & 0o777 == 0o644
    assert {Path(name).suffix == ".prom" for _descriptor, name in temporary} == {False}
    assert path.read_text() == metrics.render(stored(result))


def test_health_and_findings_name_the_host_and_not_its_node():
    api = cluster_of(node("c.example.com", ready=False), pods=[pod("holder", "a", gpus=3)])
    text = written(fleet_of(api, b=SICK, c={"k8s_node_name": "c.example.com"}))
    assert health_of(text) == {"a": "healthy", "b": "unhealthy", "c": "in_error"}
    assert values(text, "findings", host="c", code="node_not_ready", severity="error") == [1]
    assert values(text, "pool_gpus") == [3, 13, 8]
    assert values(text, "pool_stranded_gpus") == [5]
    assert values(text, "fragmentation_ratio") == [round(5 / 13, 4)]


def test_what_is_unknown_is_absent():
    text = written(fleet_of(c={"audit_checked": UNREACHABLE}))
    assert health_of(text)["c"] == "unknown"
    assert values(text, "host_gpus") == [8, 8]
    for part in ("pool", "fragmentation", "pending", "nccl", "rdma", "run"):
        assert f"gpufleet_{part}" not in text


def test_bandwidth_is_that_of_the_last_check(state_home):
    store_nccl_check(state_home / "nccl", findings_of_c=[])
    text = written(fleet_of())
    assert values(text, "nccl_bus_bandwidth_bytes_per_second", transport="rdma") == [40e9, 40e9]
    assert values(text, "nccl_passed") == [1, 0]


def test_each_closed_host_has_its_reason():
    nodes = [node("c", taints=[cordon.QUARANTINE_TAINT]), node("theirs"), node("other")]
    nodes[1]["spec"]["unschedulable"] = True
    nodes[2]["metadata"]["annotations"] = {cordon.OUT: "x" * 300}
    take_out("b", HOSTILE)
    text = written(fleet_of(cluster_of(*nodes)))
    closed = [labels for name, labels, _ in samples_in(text) if name == "gpufleet_host_closed"]
    assert sorted(closed, key=lambda labels: labels["host"]) == [
        {"host": "b", "kind": "out", "reason": HOSTILE},
        {"host": "c", "kind": "quarantined", "reason": "failed nccl_check"},
        {"host": "other", "kind": "out", "reason": "x" * 200},
        {"host": "theirs", "kind": "cordoned"},
    ]
    assert len(values(text, "host_out_timestamp_seconds", host="b")) == 1


def test_a_host_that_is_out_and_off_reads_as_out_and_fails_nothing():
    cordoned = node("c.example.com", ready=False)
    cordoned["spec"]["unschedulable"] = True
    take_out("c", "firmware")
    variables = {"audit_checked": UNREACHABLE, "k8s_node_name": "c.example.com"}
    result = audit(fleet_of(cluster_of(cordoned), c=variables))
    assert "Health  2 healthy, 1 out (c)" in result["lines"]
    assert "c is out for maintenance (firmware)." in "\n".join(result["lines"])
    assert result["failure_message"] == ""
    assert "Health  2 healthy, 1 out (c)" in fleet_summary([], {}, [], audited=result["health"])


def test_nobody_is_told_to_uncordon_a_host_that_is_out():
    cordoned = node("c")
    cordoned["spec"]["unschedulable"] = True
    take_out("c", "firmware")
    findings = stored(audit(fleet_of(cluster_of(cordoned))))["findings"]
    assert [each["code"] for each in findings if each["host"] == "c"] == ["node_out"]


def test_a_repeat_offender_is_marked(monkeypatch):
    now = time.time()
    for days, cause in [(9, "gpu_fault"), (6, "node_lost"), (0, "storage")]:
        monkeypatch.setattr(time, "time", lambda days=days: now - days * 86400)
        event = {"code": "attempt_ended", "message": "It did.", "severity": "error", "cause": cause}
        store.record("b b", "b", event)
    assert values(written(fleet_of()), "host_repeat_offender", host="b") == [1]
    assert values(written(fleet_of()), "host_repeat_offender", host="a") == [0]


@pytest.mark.parametrize("check", ["nccl", "rdma"])
def test_a_host_that_failed_in_an_earlier_batch_of_a_sweep_is_in_error(state_home, check):
    site = Site()
    site.machines["a"] = site.machines["n0"]
    site.check(check, "fail", "a")
    store_nccl_check(state_home / "nccl", [])  # the latest, which is of b and c
    assert health_of(written(fleet_of()))["a"] == "in_error"
    site.check(check, "pass", "a")
    assert health_of(written(fleet_of()))["a"] == "healthy"


def test_the_failure_in_the_last_check_is_not_told_twice(state_home):
    site = Site()
    site.machines["c"] = site.machines["n0"]
    site.check("nccl", "fail", "c")
    store_nccl_check(state_home / "nccl", [NO_GPU])
    assert values(written(fleet_of()), "findings", host="c", severity="error") == [1]


def test_limited_audits_keep_the_other_hosts_as_they_were(state_home):
    report = stored(audit(fleet_of(b=SICK, c=SICK)))
    state.save(state_home / "audit/report.json", 1, {**report, "generated": "2026-01-01T00:00:00Z"})
    written(limited(fleet_of(), "a"))
    text = written(limited(fleet_of(), "b"))
    assert health_of(text) == {"a": "healthy", "b": "healthy", "c": "unhealthy"}
    assert values(text, "findings", code="no_gpus") == values(text, "findings", host="c") == [1]
    assert values(text, "host_audit_timestamp_seconds", host="c") == [1_767_225_600]
    assert values(text, "audit_hosts_left_out") == [2]
    assert set(health_of(written(fleet_of())).values()) == {"healthy"}


def test_a_host_outside_the_limit_is_unknown_without_an_earlier_report(state_home):
    (state_home / "audit").mkdir(parents=True)
    (state_home / "audit/report.json").write_text("{")
    take_out("c", "firmware")
    text = written(limited(fleet_of(), "a"))
    assert health_of(text) == {"a": "healthy", "b": "unknown", "c": "unknown"}
    assert values(text, "host_closed", host="c") == [1]


def test_a_host_that_has_left_the_inventory_is_dropped():
    written(fleet_of(c=SICK))
    fleet = limited(fleet_of(), "a")
    fleet.groups["gpu_nodes"] = ["a", "b"]
    assert health_of(written(fleet)) == {"a": "healthy", "b": "healthy"}


def test_the_first_releases_report_serves_as_the_earlier_one(state_home):
    released = Path(__file__).with_name("released_report.json").read_text()
    (state_home / "audit").mkdir(parents=True)
    (state_home / "audit/report.json").write_text(released)
    host = json.loads(released)["hosts"][0]["name"]
    fleet = fleet_of()
    fleet.groups["gpu_spares"] = [host]
    assert health_of(written(fleet))[host] == "healthy"
