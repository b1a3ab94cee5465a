import pytest

from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl import quarantine
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.admission import room_in
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.pod_state import pod_state
from tests.support.options import refusal
from tests.support.probes import target


def nodes(size, inside=()):
    return {
        f"n{number}": {
            "metadata": {"labels": {"gpu.vendor": "nvidia"}},
            "spec": {"taints": [{"key": quarantine.TAINT, "value": "rdma"}] * (number in inside)},
        }
        for number in range(size)
    }


def test_quarantine_stops_at_its_share_and_still_lets_nodes_out():
    assert quarantine.plan(nodes(8, [0]), ["n1"], [], 25, "rdma") == ({"n1": True}, None)
    changes, refused = quarantine.plan(nodes(8, [0, 7]), ["n1", "n2"], ["n7"], 25, "rdma")
    assert (changes, refused.code) == ({"n7": False}, "quarantine_refused")


def test_a_weaker_pass_lifts_no_quarantine():
    assert quarantine.plan(nodes(8, [0]), [], ["n0"], 25, "any") == ({}, None)


def test_a_queue_limits_how_many_probes_run():
    queue = {
        "metadata": {"name": "q"},
        "spec": {"capability": {"gpu": "64"}},
        "status": {"allocated": {"gpu": "8"}},
    }
    assert room_in(queue, {"gpu": 16, "nic": 16}) == 3
    assert refusal(room_in, queue, {"gpu": 64}).code == "queue_too_small"
    assert refusal(room_in, {**queue, "status": {"state": "Closing"}}, {}).code == "queue_closed"


def pending(message):
    return {"spec": {}, "status": {"conditions": [{"type": "PodScheduled", "message": message}]}}


@pytest.mark.parametrize(
    ("pod", "events", "expected"),
    [
        (
            None,
            [{"type": "Warning", "message": "violates PodSecurity"}],
            ("probe_refused", True, False),
        ),
        (pending("1 Insufficient nvidia.com/gpu"), [], ("nccl_skipped_busy", False, False)),
        (pending("1 Insufficient nvidia.com/hostdev"), [], ("unschedulable", False, False)),
        ({"spec": {"nodeName": "a"}}, [{"reason": "Pulling"}], ("image_pull_slow", False, True)),
        (
            {"spec": {"nodeName": "a"}, "status": {"phase": "Failed"}},
            [],
            ("probe_not_started", True, False),
        ),
    ],
)
def test_why_a_pod_has_not_started(pod, events, expected):
    state = pod_state(target("a"), pod, events)
    assert (state.obstacle.code, state.hopeless, state.pulling) == expected
