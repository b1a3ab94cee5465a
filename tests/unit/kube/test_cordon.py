"""Quarantine and maintenance share one cordon, and lift nobody else's."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._kube import cordon, kinds
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.api import MANAGER, ApiError
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.status import Status, finding_for
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl import quarantine
from tests.support.fake_api import FakeApi


def refusal(code):
    status = Status(code, "no", {}, is_from_kubernetes=True)
    return ApiError(finding_for(status, kinds.POD, "POST"), status)


class OneNode(FakeApi):
    """It records who set the cordon, and kubectl is as the real one. `refuses` is by verb."""

    def __init__(self, spec=None, **metadata):
        super().__init__(node=[{"metadata": {"name": "n", **metadata}, "spec": spec or {}}])
        self.refuses = {}

    @property
    def node(self):
        return self.objects["Node", None, "n"]

    @property
    def is_cordoned(self):
        return self.node["spec"].get("unschedulable", False)

    @property
    def pods(self):
        return list(self.each(kinds.POD))

    def merge(self, kind, name, patch, namespace=None):
        self._refuse("merge")
        super().merge(kind, name, patch)
        if "unschedulable" in patch["spec"]:
            self._set_cordon(patch["spec"]["unschedulable"], MANAGER)

    def delete(self, kind, name, namespace=None):
        self._refuse("delete")
        super().delete(kind, name, namespace)

    def kubectl(self, verb):
        if verb == "uncordon":
            self._set_cordon(False, "kubectl")
        elif not self.is_cordoned:
            self._set_cordon(True, "kubectl")
        if verb == "drain":
            self.objects = {key: each for key, each in self.objects.items() if key[0] != "Pod"}

    def hold(self, holder, *, held):
        if holder == "out":
            return cordon.set_out(self, "n", "firmware" if held else None)
        return quarantine.move(self, "n", "any", holder, inside=held)

    def _set_cordon(self, cordoned, manager):
        self.node["spec"].pop("unschedulable", None)
        self.node["metadata"]["managedFields"] = []
        if cordoned:
            self.node["spec"]["unschedulable"] = True
            fields = {"f:spec": {"f:unschedulable": {}}}
            self.node["metadata"]["managedFields"] = [{"manager": manager, "fieldsV1": fields}]

    def _refuse(self, verb):
        if self.refuses.get(verb):
            raise refusal(self.refuses[verb].pop())


def codes(update):
    return [finding.code for finding in update.findings]


OURS = st.tuples(st.sampled_from(["out", "nccl", "burn"]), st.booleans())
THEIRS = st.sampled_from(["cordon", "drain", "uncordon"])


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(OURS | THEIRS, max_size=12))
def test_after_our_step_a_node_is_cordoned_exactly_if_someone_needs_that(steps):
    api = OneNode()
    holders = set()
    is_theirs = False
    for step in steps:
        if isinstance(step, str):
            is_unseen = step == "cordon" and api.is_cordoned  # it leaves no trace at all
            if not is_unseen:
                is_theirs = step != "uncordon"
            api.kubectl(step)
            continue
        holder, held = step
        holders = holders | {holder} if held else holders - {holder}
        update = api.hold(holder, held=held)
        assert api.is_cordoned == bool(holders or is_theirs)
        assert update.closure == cordon.why_closed(api.node)
        assert not api.hold(holder, held=held).changed
        if not holders:
            assert (api.pods, api.node["metadata"].get("annotations", {})) == ([], {})


@pytest.mark.parametrize(
    ("field", "mark", "stays"),
    [
        ("taints", [{"key": "ToBeDeletedByClusterAutoscaler"}], True),
        ("taints", [{"key": "karpenter.sh/disrupted"}], True),
        ("taints", [{"key": "DeletionCandidateOfClusterAutoscaler"}], False),
        ("annotations", {"weave.works/kured-reboot-in-progress": "2030"}, True),
        ("annotations", {"machineconfiguration.openshift.io/desiredDrain": "drain-a"}, True),
        ("annotations", {"machineconfiguration.openshift.io/desiredDrain": "uncordon-a"}, False),
        ("labels", {"dgxc.nvidia.com/nvsentinel-state": "draining"}, True),
        ("labels", {"nvidia.com/gpu-driver-upgrade-state": "pod-restart-required"}, True),
        ("labels", {"nvidia.com/gpu-driver-upgrade-state": "upgrade-done"}, False),
    ],
)
def test_a_drainers_mark_keeps_the_cordon(field, mark, stays):
    api = OneNode()
    api.hold("out", held=True)
    if field == "taints":
        api.node["spec"]["taints"] = mark
    else:
        api.node["metadata"].setdefault(field, {}).update(mark)
    assert codes(api.hold("out", held=False)) == ["cordon_left"] * stays
    assert api.is_cordoned == stays


def test_a_quarantine_from_before_marker_pods_is_lifted():
    taint = {"key": quarantine.TAINT, "value": "rdma", "effect": "PreferNoSchedule"}
    spec = {"taints": [taint], "unschedulable": True}
    api = OneNode(spec, annotations={"gpufleet.ops/cordoned": "quarantine"})
    assert api.hold("nccl", held=False).closure is None


def test_an_account_that_cannot_delete_pods_makes_no_marker_and_still_lifts_its_cordon():
    api = OneNode()
    api.refuses["delete"] = [403]
    assert codes(api.hold("nccl", held=True)) == ["drain_unseen"]
    assert (api.is_cordoned, api.pods) == (True, [])
    assert api.hold("nccl", held=False).closure is None


def test_a_conflict_is_tried_again_and_a_denial_leaves_no_marker():
    api = OneNode()
    api.refuses["merge"] = [403]
    with pytest.raises(ApiError):
        api.hold("out", held=True)
    assert api.pods == []

    api.refuses["merge"] = [409, 409]
    assert api.hold("out", held=True).closure.kind == "out"
    assert len(api.pods) == 1


def test_check_mode_foresees_and_writes_nothing():
    api = OneNode()
    assert cordon.set_out(api, "n", "firmware", check_mode=True).changed
    assert api.writes == []
    api.hold("out", held=True)
    api.writes.clear()
    assert cordon.set_out(api, "n", None, check_mode=True) == (True, None, [])
    assert api.writes == []


def test_a_budgets_refusal_is_no_outage_and_is_not_retried():
    causes = [{"reason": "DisruptionBudget", "message": "The disruption budget web needs 2"}]
    blocked = Status(429, "Cannot evict pod", {"causes": causes}, is_from_kubernetes=True)
    assert not blocked.may_pass
    assert finding_for(blocked, kinds.POD, "POST").message == "The disruption budget web needs 2."
    assert Status(429, "Too many requests", {}, is_from_kubernetes=True).is_outage
