import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.mig.layouts import goal_for
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.mig.progress import (
    Change,
    is_reached,
)
from tests.support.options import refusal

A100 = "NVIDIA-A100-SXM4-80GB"


def node(product=A100, strategy="mixed", count=8, offers=None, **labels):
    labels = {"gpu.product": product, "mig.strategy": strategy, "gpu.count": str(count), **labels}
    return {
        "metadata": {
            "name": "gpu1",
            "labels": {f"nvidia.com/{key}": value for key, value in labels.items()},
        },
        "status": {
            "allocatable": {
                f"nvidia.com/{key}": str(value) for key, value in (offers or {}).items()
            }
        },
    }


def asked(layout, state):
    return {"mig.config": layout, "mig.config.state": state}


@pytest.mark.parametrize(
    ("given", "layout", "expected"),
    [
        (node(), "all-1g.10gb", {"mig-1g.10gb": 56}),
        (node("NVIDIA-A100-PCIE-40GB"), "all-1g.10gb", {"mig-1g.10gb": 32}),
        (node(), "all-1g.10gb+me", {"mig-1g.10gb.me": 8}),
        (
            node("NVIDIA-H200"),
            "all-balanced",
            {"mig-1g.18gb": 16, "mig-2g.35gb": 8, "mig-3g.71gb": 8},
        ),
        (node("NVIDIA-H100-NVL"), "all-3g.47gb", {"mig-3g.47gb": 16}),
        (node("NVIDIA-A30", count=1), "all-1g.6gb", {"mig-1g.6gb": 4}),
        (node(strategy="single"), "all-3g.40gb", {"gpu": 16}),
        (node(f"{A100}-MIG-1g.10gb", "single", 56), "all-disabled", {"gpu": 8}),
        (node(), "mine", {"mig-4g.40gb": 8}),
    ],
)
def test_what_a_layout_advertises(given, layout, expected):
    goal = goal_for(given, layout, {"mine": {"4g.40gb": 1}})
    assert goal.resources == {f"nvidia.com/{name}": number for name, number in expected.items()}


@pytest.mark.parametrize(
    ("given", "layout", "code"),
    [
        (node(), "all-1g.5gb", "mig_layout"),
        (node("Tesla-T4"), "all-1g.10gb", "mig_layout"),
        (node(strategy="single"), "all-balanced", "mig_strategy"),
        (node(strategy="none"), "all-1g.10gb", "mig_strategy"),
    ],
)
def test_what_cannot_work(given, layout, code):
    assert refusal(goal_for, given, layout, {}).code == code


@pytest.mark.parametrize("slices", [["1g.10gb"], {"1g.10gb": "two"}, {"7g.80gb": 5}, {}, {"": 1}])
def test_a_custom_layout_that_no_card_can_have(slices):
    assert refusal(goal_for, node(), "mine", {"mine": slices}).code == "mig_layout"


def test_a_stale_success_does_not_count_even_with_the_same_number_of_gpus():
    stale = node(strategy="single", offers={"gpu": 8}, **asked("all-7g.80gb", "success"))
    done = node(
        f"{A100}-MIG-7g.80gb", "single", offers={"gpu": 8}, **asked("all-7g.80gb", "success")
    )
    goal = goal_for(stale, "all-7g.80gb", {})
    assert (is_reached(goal, stale), is_reached(goal, done)) == (False, True)


def test_time_slicing_and_emptied_resources_are_seen_through():
    labels = {"mig-3g.40gb.replicas": "4", **asked("all-3g.40gb", "success")}
    shared = node(offers={"gpu": 0, "mig-3g.40gb.shared": 64}, **labels)
    assert is_reached(goal_for(shared, "all-3g.40gb", {}), shared)


def test_a_stale_failure_gets_time_to_clear():
    change = Change(goal_for(node(), "all-1g.10gb", {}), 0, old_failure=True)
    states = ["failed", "pending", "failed"]
    failures = [change.failure(node(**asked("all-1g.10gb", state)), 2, 900) for state in states]
    assert [failure and failure.code for failure in failures] == [None, None, "mig_failed"]
    assert change.failure(node(**asked("all-1g.10gb", "success")), 901, 900).code == "mig_timeout"
