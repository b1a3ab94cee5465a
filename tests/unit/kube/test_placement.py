import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._kube.placement import holds, untolerated
from tests.support.clusters import node


@pytest.mark.parametrize(
    ("operator", "values", "with_the_label", "without"),
    [
        ("In", ["4"], True, False),
        ("NotIn", ["4"], False, True),
        ("Exists", None, True, False),
        ("DoesNotExist", None, False, True),
        ("Gt", ["3"], True, False),
        ("Gt", ["4"], False, False),
        ("Lt", ["10"], True, False),
        ("Lt", ["many"], False, False),
    ],
)
def test_a_requirement(operator, values, with_the_label, without):
    requirement = {"key": "gpus", "operator": operator, "values": values}
    assert holds(requirement, {"gpus": "4"}) == with_the_label
    assert holds(requirement, {}) == without


@pytest.mark.parametrize(
    ("toleration", "is_enough"),
    [
        ({"operator": "Exists"}, True),
        ({"key": "repair"}, True),
        ({"key": "repair", "value": "disk"}, False),
        ({"key": "other", "operator": "Exists"}, False),
        ({"operator": "Exists", "effect": "NoExecute"}, False),
    ],
)
def test_a_toleration(toleration, is_enough):
    left = untolerated({"tolerations": [toleration]}, node("a", taints=["repair"]))
    assert (left == []) == is_enough
