import itertools
import random

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._capacity import search
from ansible_collections.gpufleet.ops.plugins.module_utils._capacity.capacity import (
    capacity,
    read_snapshot,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._capacity.search import Item, Search
from tests.support.clusters import GPU, Shelf, node, pod
from tests.support.options import options_of

OWNED = {"ownerReferences": [{"kind": "ReplicaSet", "controller": True}]}


def is_valid(sizes, homes, places, job, targets, budget):
    load = [(job, name) for name in targets] + list(places.items())
    moved = [item for item in homes if places[item] != homes[item]]
    return (
        all(item.may_use(name) for item, name in load if homes.get(item) != name)
        and sum(item.budget is not None for item in moved) <= budget
        and all(
            sum(item.request[key] for item, at in load if at == name) <= sizes[name][key]
            for name in sizes
            for key in job.request
        )
    )


def random_case(chance):
    sizes = {
        name: {GPU: chance.choice([4, 8]), "cpu": 10} for name in "abcd"[: chance.randint(2, 4)]
    }
    room, homes = {name: dict(size) for name, size in sizes.items()}, {}

    def item(name, gpus, budget=None):
        return Item(
            name,
            {GPU: gpus, "cpu": chance.randint(1, 5)},
            {n for n in sizes if chance.random() < 0.85}.__contains__,
            budget,
        )

    for number in range(6):
        each, home = (
            item(str(number), chance.randint(1, 4), chance.choice([None, None, "pdb"])),
            chance.choice(list(sizes)),
        )
        if all(room[home][key] >= n for key, n in each.request.items()):
            homes[each] = home
            room[home] = {key: room[home][key] - n for key, n in each.request.items()}
    return (
        sizes,
        room,
        homes,
        item("job", chance.choice([3, 4, 6, 8])),
        chance.randint(1, 2),
        chance.randint(0, 2),
    )


def test_plans_match_brute_force():
    chance, lengths = random.Random(8), []
    for _ in range(250):
        sizes, room, homes, job, count, budget = random_case(chance)
        layouts = (
            dict(zip(homes, choice, strict=True))
            for choice in itertools.product(sizes, repeat=len(homes))
        )
        by_moves = sorted(
            ((sum(each[item] != homes[item] for item in homes), each) for each in layouts),
            key=lambda pair: pair[0],
        )
        fewest = next(
            (
                n
                for n, places in by_moves
                for targets in itertools.combinations(sizes, count)
                if is_valid(sizes, homes, places, job, targets, budget)
            ),
            None,
        )
        movable = {name: [item for item in homes if homes[item] == name] for name in sizes}
        plan = Search(room, movable, {"pdb": budget}).plan(job, count)
        assert (plan.nodes and len(plan.moves), plan.is_exact) == (fewest, True)
        assert not plan.nodes or is_valid(
            sizes, homes, {**homes, **plan.moves}, job, plan.nodes, budget
        )
        lengths.append(fewest)
    assert {None, 0, 1, 2, 3} <= set(lengths)


def answer(pods, nodes=None, budgets=(), groups=(), **shape):
    api = Shelf(
        node=nodes or [node("a"), node("b")], pod=pods, disruption_budget=budgets, pod_group=groups
    )
    options = options_of("gpu_capacity_info", fit=[{"gpus_per_node": 8, **shape}])
    return capacity(api, read_snapshot(api, options), options)["fit"][0]


def small(metadata=None, **spec):
    made = pod("small", "a", **spec)
    return {**made, "metadata": {**made["metadata"], **OWNED, **(metadata or {})}}


LARGE = [pod("b1", "b", 3), pod("b2", "b", 3)]


def test_the_one_small_pod_moves():
    found = answer([small(), *LARGE])
    assert (found["answer"], found["nodes"], found["minimal"], found["caveats"]) == (
        "after_moves",
        ["a"],
        True,
        [],
    )
    assert [(move["pod"], move["from"], move["to"]) for move in found["moves"]] == [
        ("default/small", "a", "b")
    ]


@pytest.mark.parametrize(
    ("blocked", "more"),
    [
        (small({"ownerReferences": [{"kind": "DaemonSet"}]}), {}),
        (small({"labels": {"gpufleet.ops/placeholder": "true"}}), {}),
        (small(cpu=120), {"pods": [pod("busy", "b", 0, cpu=9)]}),
        (small(nodeSelector={"kind": "a"}), {}),
        (
            small(),
            {
                "budgets": [
                    {
                        "metadata": {"name": "p", "namespace": "default"},
                        "spec": {
                            "selector": {
                                "matchExpressions": [{"key": "x", "operator": "DoesNotExist"}]
                            }
                        },
                    }
                ]
            },
        ),
        (
            small({"annotations": {"scheduling.k8s.io/group-name": "g"}}),
            {
                "groups": [
                    {"metadata": {"name": "g", "namespace": "default"}, "spec": {"minMember": 2}}
                ]
            },
        ),
    ],
)
def test_what_may_not_move_stays(blocked, more):
    others = [{**each, "metadata": {**each["metadata"], "labels": {"x": "y"}}} for each in LARGE]
    pinned = [
        {**each, "spec": {**each["spec"], "nodeSelector": {"kind": "b"}}}
        for each in more.get("pods", [])
    ]
    nodes = [node("a", {"kind": "a"}), node("b", {"kind": "b"})]
    found = answer(
        [blocked, *others, *pinned], nodes, more.get("budgets", ()), more.get("groups", ())
    )
    assert (found["nodes"], len(found["moves"]), found["minimal"]) == (["b"], 2, True)
    assert "Nothing would start default/b1, default/b2 again." in found["caveats"]


def test_it_says_when_a_constraint_is_beyond_it():
    found = answer([small(volumes=[{"persistentVolumeClaim": {}}]), *LARGE])
    assert (
        len(found["moves"]),
        found["minimal"],
        "default/small (a volume claim)" in found["caveats"][0],
    ) == (
        2,
        False,
        True,
    )


def test_slices_taints_and_other_pools_are_no_place_for_it():
    nodes = [
        node("a", {"gpu.pool": "x", "nvidia.com/gpu.product": "A100-MIG-1g.10gb"}),
        node("b", {"gpu.pool": "x"}, ["t"]),
        node("c"),
    ]
    assert "0 available nodes could hold" in answer([], nodes, pool="x")["summary"]
    assert answer([], nodes, pool="x", tolerations=[{"key": "t", "operator": "Exists"}])[
        "nodes"
    ] == ["b"]


def test_a_search_that_is_cut_short_says_so(monkeypatch):
    monkeypatch.setattr(search, "_EFFORT", 1000)
    pods = [pod(f"p{number}", f"n{number}", 5) for number in range(30)]
    assert answer(pods, [node(f"n{number}") for number in range(30)])["answer"] == "unknown"


def test_a_budget_that_allows_too_few_is_no_long_search():
    items = [Item(str(number), {GPU: 1}, bool, "pdb") for number in range(56)]
    plan = Search({"a": {GPU: 0}, "b": {GPU: 6}, "c": {GPU: 6}}, {"a": items}, {"pdb": 6}).plan(
        Item("", {GPU: 7}, bool), 1
    )
    assert plan == (None, {}, True)


def test_a_gang_counts_its_members_on_other_nodes():
    member = {"labels": {"jobset.sigs.k8s.io/jobset-name": "j"}}
    launcher = pod("launcher", "cpu-node", 0, **member)
    assert answer([small(member), launcher, *LARGE])["nodes"] == ["b"]


def test_no_is_said_only_when_it_is_sure():
    claimed = small(volumes=[{"persistentVolumeClaim": {}}])
    assert answer([claimed], gpus_per_node=16)["answer"] == "no"
    assert answer([pod("web", "a", 0, cpu=40)], [node("a")], cpu=96)["answer"] == "unknown"
    assert answer([small({"deletionTimestamp": "now"})], [node("a")])["answer"] == "unknown"
