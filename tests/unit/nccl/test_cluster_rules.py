import pytest

from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl import quarantine
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.admission import room_in
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.pod_state import pod_state
from tests.support.fake_api import FakeApi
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


class OneNode(FakeApi):
    def __init__(self, **spec):
        super().__init__(node=[{"metadata": {"name": "n"}, "spec": spec}])

    @property
    def node(self):
        return self.objects["Node", None, "n"]

    def move(self, inside):
        quarantine.move(self, "n", "rdma", inside=inside)
        return self.node["spec"].get("unschedulable", False)

    def cordon_set_by(self, manager):
        fields = {"f:spec": {"f:unschedulable": {}}}
        self.node["metadata"]["managedFields"] = [{"manager": manager, "fieldsV1": fields}]


def test_quarantine_is_a_cordon_and_leaves_no_trace():
    others = [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]
    api = OneNode(taints=others)
    assert api.move(inside=True)
    api.cordon_set_by("gpufleet.ops")
    assert not api.move(inside=False)
    metadata = api.node["metadata"]
    assert api.node["spec"] == {"taints": others}
    assert metadata["labels"] == metadata["annotations"] == {}


def test_someone_elses_cordon_stays_whether_it_came_before_ours_or_after():
    before = OneNode(unschedulable=True)
    before.move(inside=True)
    assert before.move(inside=False)

    after = OneNode()
    after.move(inside=True)
    after.cordon_set_by("kubectl")
    assert after.move(inside=False)


def test_a_node_in_quarantine_that_was_uncordoned_is_cordoned_again():
    api = OneNode()
    assert quarantine.renew(api, [api.node], check_mode=False) == {}
    api.move(inside=True)
    assert quarantine.renew(api, [api.node], check_mode=False) == {}
    del api.node["spec"]["unschedulable"]
    assert "uncordoned" in quarantine.renew(api, [api.node], check_mode=False)["n"].message
    assert api.node["spec"]["unschedulable"]
    assert quarantine.failed_requirement(api.node) == "rdma"


def test_a_queue_limits_how_many_probes_run():
    queue = {
        "metadata": {"name": "q"},
        "spec": {"capability": {"gpu": "64"}},
        "status": {"allocated": {"gpu": "8"}},
    }
    assert room_in(queue, {"gpu": 16_000, "nic": 16_000}) == 3
    assert refusal(room_in, queue, {"gpu": 64_000}).code == "queue_too_small"
    assert refusal(room_in, {**queue, "status": {"state": "Closing"}}, {}).code == "queue_closed"


def pending(message):
    return {"spec": {}, "status": {"conditions": [{"type": "PodScheduled", "message": message}]}}


@pytest.mark.parametrize(
    ("pod", "events", "expected"),
    [
        (
            None,
            [{"type": "Warning", "message": 'violates PodSecurity "restricted:v1.34"'}],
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
    state = pod_state(target("a"), "default", pod, events)
    assert (state.obstacle.code, state.hopeless, state.pulling) == expected
