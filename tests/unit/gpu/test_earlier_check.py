"""When the audit of site.yml may do without a health check of its own."""

import pytest

from ansible_collections.gpufleet.ops.plugins.plugin_utils._gpu.earlier_check import (
    judge_earlier_check,
)
from tests.support.options import options_of
from tests.support.scripted_fleet import ScriptedFleet

NOW = 1000
SKIPPED = {"changed": False, "skipped": True}
UNCHANGED = {
    "audit_health": {"expected_gpus": "8", "nvidia_smi": None},
    "gpu_node_checked": {"options": options_of("gpu_health_info", expected_gpus=8, set_facts=True)},
    "gpu_node_touched": {},
    "datasets_results": [{"changed": False}],
    "nccl_validate_result": SKIPPED,
    "training_started": SKIPPED,
}


def holds(began=NOW - 20, **of_second_host):
    fleet = ScriptedFleet(["a", "b"], variables={"all": UNCHANGED, "b": of_second_host})
    return judge_earlier_check(began, NOW, fleet)["holds"]


def test_it_holds_when_nothing_has_happened():
    assert holds()


@pytest.mark.parametrize("began", [None, NOW - 301, NOW + 1])
def test_it_must_be_known_to_be_recent(began):
    assert not holds(began)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("nccl_validate_burn_result", {"changed": False}),
        ("nccl_validate_rdma_result", {"changed": False}),
        ("nccl_validate_result", {"changed": False}),
        ("training_started", {"results": [{"changed": False}]}),
        ("training_train_jobs_result", {"changed": False}),
        ("training_tf_jobs_result", {"changed": False}),
        ("gpu_node_touched", {"b": {"state": "failed"}}),
        ("datasets_results", [{"changed": True}, {"changed": False}]),
        ("datasets_staged", {"changed": False, "failed": True}),
        ("audit_checked", {"health": "healthy"}),
        ("gpu_node_checked", SKIPPED),
        ("audit_health", {"expected_gpus": 4}),
        ("audit_health", {"expected_gpus": 8, "misspelt": 1}),
        ("audit_health", "no mapping"),
    ],
)
def test_a_doubt_about_one_host_has_all_checked_again(name, value):
    assert not holds(**{name: value})
