from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._kube.label_plan import (
    manager_of,
    plan_labels,
)

LABELS = st.dictionaries(st.sampled_from("abcd"), st.sampled_from("xy"))


def node(ours, theirs):
    def entry(manager, labels):
        return {
            "manager": manager,
            "fieldsV1": {"f:metadata": {"f:labels": {f"f:{key}": {} for key in labels}}},
        }

    managed = [entry(manager_of("test"), ours), entry("kubectl-label", theirs)]
    return {"name": "gpu1", "labels": ours | theirs, "managedFields": managed}


@given(LABELS, LABELS, LABELS)
def test_others_labels_survive_and_the_plan_converges(ours, theirs, wanted):
    plan = plan_labels(node(ours, theirs), wanted, "test", adopt=False)
    assert all(theirs[key] == value for key, value in plan.claimed.items() if key in theirs)
    assert plan.claimed | theirs == wanted | theirs
    contested = [key for key in wanted.keys() & theirs.keys() if wanted[key] != theirs[key]]
    assert len(plan.findings) == len(contested)
    assert plan.changes == (ours | theirs != wanted | theirs)
    assert not plan_labels(node(plan.claimed, theirs), wanted, "test", adopt=False).changes


def test_adopt_takes_a_label_over():
    plan = plan_labels(node({}, {"a": "x"}), {"a": "y"}, "test", adopt=True)
    assert (plan.claimed, plan.findings) == ({"a": "y"}, [])


def test_an_illegal_value_keeps_the_old_one():
    plan = plan_labels(node({"a": "x"}, {}), {"a": "1g+me", "b": 8}, "test", adopt=False)
    assert plan.claimed == {"a": "x", "b": "8"}
    assert [finding.code for finding in plan.findings] == ["label_illegal"]
