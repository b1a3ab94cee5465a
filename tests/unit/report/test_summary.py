"""The filter fleet_summary."""

import pytest
from ansible.errors import AnsibleFilterError

from ansible_collections.gpufleet.ops.plugins.filter.fleet_summary import fleet_summary
from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import Finding
from tests.lab.hardware import make_host
from tests.support.hosts import facts_of
from tests.support.reports import health_result, invented_run

HEALTHY = {"gpu_node_checked": health_result()}


def summary(hostvars, active=None, **arguments):
    """With one space between the columns."""
    if active is None:
        active = list(hostvars)
    lines = fleet_summary(list(hostvars), hostvars, active, **arguments)
    return [" ".join(line.split()) for line in lines]


def loop(*results):
    return {"results": list(results)}


def finding(code, host=None):
    return Finding(code, "Seen.", "Mend it.", host=host).as_dict()


def test_each_step_has_its_line_under_the_names_that_the_roles_register():
    queue = {"metadata": {"name": "research"}, "spec": {"capability": {"nvidia.com/gpu": "8"}}}
    job = {"kind": "TrainJob", "metadata": {"name": "bert", "uid": "1"}}
    done = {
        **HEALTHY,
        "ansible_facts": {"gpufleet": facts_of(make_host(2))},
        "datasets_results": [{"dest": "/data", "digest": "sha256:1", "files": 2, "bytes": 2000}],
        "scheduling_queues_result": loop({"queue": queue}),
        "scheduling_runtimes_result": loop({"runtime": {"metadata": {"name": "torch"}}}),
        "nccl_validate_result": {"verdict": "pass", "transport": "rdma", "busbw_gbs": 41.57},
        "training_started": loop({"name": "gpt", "status": "running", "attempts": []}),
        "training_ended": loop(invented_run("gpt", ["a", "b"]), {"skipped": True}),
        "training_train_jobs_result": loop({"job": job, "phase": "running"}),
    }
    assert summary({"lost": {}, "a": done, "b": done}, active=["a", "b"]) == [
        "Nodes 2 nodes with 2 x A100 80gb (a, b)",
        "Health 2 healthy, 1 unknown (lost)",
        "Datasets /data, 2 files, 2.0 kB, verified on 2 nodes",
        "Queues research, up to 8 nvidia.com/gpu",
        "Runtimes torch",
        "NCCL pass over rdma on a, b, 41.6 GB/s",
        "Runs gpt is running at step 21000, 2 attempts (gpu_fault on b)",
        "Jobs TrainJob bert is running",
        "Failed lost; see the messages above",
    ]


def test_what_would_be_done_and_what_was_refused():
    variables = {
        "datasets_results": [{"dest": "/data", "diff": {"after": {"from": "/src"}}}],
        "training_started": loop(
            {"name": "new", "status": "absent", "changed": True},
            {"name": "bad", "changed": False, "findings": [finding("bad_option")]},
        ),
        "training_tf_jobs_result": loop({"job": {"kind": "TFJob", "metadata": {"name": "tf"}}}),
    }
    assert summary({"a": variables}) == [
        "Datasets /data would be staged on 1 node",
        "Runs new would be launched",
        "Runs bad was not launched (bad_option)",
        "Jobs TFJob tf would be submitted",
    ]


def test_a_play_that_did_nothing_says_so():
    assert summary({"a": {}}) == ["Nothing was done."]


def test_a_playbook_may_name_its_own_variables():
    hostvars = {"a": {"mine": health_result("degraded")}}
    assert summary(hostvars, registered={"health": "mine"}) == ["Health 1 degraded (a)"]
    with pytest.raises(AnsibleFilterError, match="no key helth"):
        summary(hostvars, registered={"helth": "mine"})


def test_the_audits_verdict_beats_the_hosts_own_checks():
    audited = {"healthy": ["a"], "in_error": ["b"], "unknown": []}
    lines = summary({"a": HEALTHY, "b": HEALTHY}, audited=audited)
    assert lines == ["Health 1 healthy, 1 in error (b)"]


def test_without_an_audit_a_missing_node_or_a_failed_nccl_check_is_not_healthy():
    labelled = {"gpu_node_labelled": {"findings": [finding("node_not_found", "b.example.com")]}}
    not_ready = {
        "failed": True,
        "verdict": "fail",
        "busbw_gbs": None,
        "findings": [finding("node_not_ready", "c")],
    }
    hostvars = {
        "a": {**HEALTHY, **labelled},
        "b": {**HEALTHY, **labelled, "k8s_node_name": "b.example.com"},
        "c": {**HEALTHY, **labelled, "nccl_validate_result": not_ready},
    }
    assert summary(hostvars) == [
        "Health 1 healthy, 2 in error (b, c)",
        "NCCL fail (node_not_ready) on c",
    ]


def test_a_check_that_is_turned_off_does_not_look_like_a_pass():
    variables = {"nccl_validate_result": {"skipped": True}, "nccl_validate_off": True}
    assert summary({"a": variables}) == ["NCCL not checked, as nccl_validate_enabled is false"]
