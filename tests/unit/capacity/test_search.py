import itertools
import random
from dataclasses import dataclass

from ansible_collections.gpufleet.ops.plugins.module_utils._capacity.search import Item, Search
from tests.support.clusters import GPU


@dataclass
class Case:
    sizes: dict  # by node
    room: dict
    homes: dict  # by pod
    job: Item
    job_size: int
    budget: int

    def movable(self):
        by_node = {name: [] for name in self.sizes}
        for item, home in self.homes.items():
            by_node[home].append(item)
        return by_node

    def moved(self, places):
        return [item for item in self.homes if places[item] != self.homes[item]]

    def is_valid(self, places, targets):
        """With the pods at `places`, and the job on `targets`."""
        moved = self.moved(places)
        if not all(item.may_use(places[item]) for item in moved):
            return False
        if not all(map(self.job.may_use, targets)):
            return False
        if sum(item.budget is not None for item in moved) > self.budget:
            return False
        free = {name: dict(size) for name, size in self.sizes.items()}
        job_places = [(self.job, name) for name in targets]
        for item, name in [*job_places, *places.items()]:
            for resource, amount in item.request.items():
                free[name][resource] -= amount
                if free[name][resource] < 0:
                    return False
        return True

    def fewest_moves(self):
        """By trying everything. None if there is no way."""
        layouts = []
        for nodes in itertools.product(self.sizes, repeat=len(self.homes)):
            layouts.append(dict(zip(self.homes, nodes, strict=True)))
        layouts.sort(key=lambda places: len(self.moved(places)))
        for places in layouts:
            for targets in itertools.combinations(self.sizes, self.job_size):
                if self.is_valid(places, targets):
                    return len(self.moved(places))
        return None


def random_item(chance, nodes, name, gpus, budget=None):
    request = {GPU: gpus, "cpu": chance.randint(1, 5)}
    allowed = {node for node in nodes if chance.random() < 0.85}
    return Item(name, request, allowed.__contains__, budget)


def random_case(chance):
    nodes = list("abcd"[: chance.randint(2, 4)])
    sizes = {name: {GPU: chance.choice([4, 8]), "cpu": 10} for name in nodes}
    room = dict(sizes)
    homes = {}
    for number in range(6):
        gpus = chance.randint(1, 4)
        budget = chance.choice([None, None, "pdb"])
        item = random_item(chance, nodes, str(number), gpus, budget)
        home = chance.choice(nodes)
        left = {key: room[home][key] - amount for key, amount in item.request.items()}
        if min(left.values()) >= 0:
            homes[item] = home
            room[home] = left
    job = random_item(chance, nodes, "job", chance.choice([3, 4, 6, 8]))
    return Case(sizes, room, homes, job, job_size=chance.randint(1, 2), budget=chance.randint(0, 2))


def test_plans_match_brute_force():
    chance = random.Random(8)
    lengths = set()
    for _ in range(250):
        case = random_case(chance)
        fewest = case.fewest_moves()
        search = Search(case.room, case.movable(), {"pdb": case.budget})
        plan = search.plan(case.job, case.job_size)
        assert plan.is_exact
        if fewest is None:
            assert plan.nodes is None
        else:
            assert len(plan.nodes) == case.job_size
            assert len(plan.moves) == fewest
            assert case.is_valid({**case.homes, **plan.moves}, plan.nodes)
        lengths.add(fewest)
    assert {None, 0, 1, 2, 3} <= lengths


def test_a_budget_that_allows_too_few_is_no_long_search():
    items = [Item(str(number), {GPU: 1}, bool, "pdb") for number in range(56)]
    room = {"a": {GPU: 0}, "b": {GPU: 6}, "c": {GPU: 6}}
    plan = Search(room, {"a": items}, {"pdb": 6}).plan(Item("", {GPU: 7}, bool), 1)
    assert plan == (None, {}, True)


def test_a_search_leaves_its_arguments_for_the_next_one():
    small = Item("small", {GPU: 1}, bool, "pdb")
    room = {"a": {GPU: 7}, "b": {GPU: 1}}
    movable = {"a": [small]}
    budgets = {"pdb": 1}
    plan = Search(room, movable, budgets).plan(Item("", {GPU: 8}, bool), 1)
    assert plan.moves == {small: "b"}
    assert room == {"a": {GPU: 7}, "b": {GPU: 1}}
    assert movable == {"a": [small]}
    assert budgets == {"pdb": 1}
