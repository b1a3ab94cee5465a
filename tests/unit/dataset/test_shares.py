"""Who fetches what: the controller's groups, and the shares that the nodes work out."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.plan import Item, Plan
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.shares import (
    Shares,
    ranges_of,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._dataset.swarm import (
    Wanted,
    members,
    roles,
)

MIB = 1 << 20
SIZES = st.lists(st.integers(0, MIB) | st.integers(0, 20_000 * MIB), min_size=1, max_size=20)


def plan_of(sizes):
    return Plan("", {str(number): Item(size, "") for number, size in enumerate(sizes)})


def names(number, prefix="n"):
    return [f"{prefix}{index}" for index in range(number)]


@given(SIZES, st.integers(1, 32), st.booleans())
def test_each_byte_has_one_owner(sizes, nodes, split):
    plan = plan_of(sizes)
    shares = Shares.of(plan, names(nodes), split=split)
    whole = [path for share in shares.files.values() for path in share]
    assert sorted(whole + shares.split_files()) == sorted(plan.items)
    assert split or not shares.ranges

    covered = Counter()
    for path, part, owner in shares.ranges:
        assert covered[path] == part.start < part.end
        assert owner in shares.owners
        covered[path] = part.end
    assert covered == {path: plan.items[path].size for path in shares.split_files()}


@given(SIZES, st.integers(1, 32))
def test_the_owners_get_even_shares(sizes, nodes):
    plan = plan_of(sizes)
    shares = Shares.of(plan, names(nodes), split=True)
    loads = []
    largest = 0
    for share in shares.files.values():
        costs = [plan.items[path].size + 65536 for path in share]
        loads.append(sum(costs))
        largest = max([largest, *costs])
    assert max(loads) - min(loads) <= largest <= max(64 * MIB, sum(sizes) / 128) + 65536

    turns = Counter(owned.owner for owned in shares.ranges)
    counts = [turns[owner] for owner in shares.owners]
    assert max(counts) - min(counts) <= 1


@given(SIZES, st.integers(1, 32))
def test_every_group_shares_alike_whatever_its_names(sizes, nodes):
    plan = plan_of(sizes)
    reordered = Plan("", dict(reversed(plan.items.items())))
    one = Shares.of(plan, names(nodes), split=True)
    other = Shares.of(Plan.unpacked(reordered.packed()), names(nodes, "x")[::-1], split=True)
    assert list(one.files.values()) == list(other.files.values())
    for mine, theirs in zip(one.ranges, other.ranges, strict=True):
        assert (mine.path, mine.part) == (theirs.path, theirs.part)
        assert one.owners.index(mine.owner) == other.owners.index(theirs.owner)


@given(SIZES, st.integers(1, 32), st.integers(0, 62))
def test_a_node_asks_for_each_range_once_and_nearly_in_order(sizes, nodes, position):
    shares = Shares.of(plan_of(sizes), names(nodes), split=True)
    place_in_turn = {owned: place for place, owned in enumerate(shares.ranges_in_turn(position))}
    assert len(shares.ranges_in_turn(position)) == len(shares.ranges)
    for place, owned in enumerate(shares.ranges):
        assert abs(place_in_turn[owned] - place) < len(shares.owners)


def test_small_data_has_one_owner_and_a_huge_file_has_many():
    assert Shares.of(plan_of([100_000] * 41), names(32), split=True).owners == ["n0"]
    shares = Shares.of(plan_of([2048 * MIB]), names(6), split=True)
    assert {shares.ranges_in_turn(position)[0].owner for position in range(6)} == set(names(6))
    assert len(ranges_of(100 * 10**9)) == 373


def fleet_of(empty, holding=0, foreign=0):
    node = {"held": None, "foreign": False, "needs_cleanup": False}
    held = {"source": "s", "digest": "d", "damaged": []}
    nodes = {host: {**node, "foreign": True} for host in names(foreign, "theirs")}
    nodes |= {host: {**node, "held": held} for host in names(holding, "holder")}
    return nodes | dict.fromkeys(names(empty), node)


@settings(max_examples=60)
@given(st.integers(0, 200), st.integers(0, 40), st.integers(0, 3), st.booleans())
def test_each_node_is_fed_by_nodes_that_expect_it(empty, holding, foreign, is_archive):
    nodes = fleet_of(empty, holding, foreign)
    work = roles(nodes, Wanted(is_archive, source="s"), peers=True)
    receiving = {host for host, role in work.items() if host in role["receivers"]}
    assert receiving == {host for host, node in nodes.items() if not node["held"]}

    for host in receiving:
        role = work[host]
        for source in {*role["holders"], *role["planners"], *role["owners"]}:
            assert source in members(role)  # so its address is known
            assert host in work[source]["receivers"]  # so it stays for this node
        assert all(work[owner]["owners"] == role["owners"] for owner in role["owners"])
        for link in role["chain"]:
            assert link in members(role)
            assert work[link]["chain"] == role["chain"]
        # No circle: going upstream soon ends.
        upstream = {host}
        for _step in range(3):
            upstream = {holder for each in upstream & receiving for holder in work[each]["holders"]}
        assert not upstream

    reading_origin = {host for host in receiving if not work[host]["holders"]}
    assert len({tuple(work[host]["owners"]) for host in reading_origin}) <= 1
    assert not (holding and reading_origin)


def test_a_node_deals_with_few_others_in_a_large_fleet():
    work = roles(fleet_of(1024), Wanted(is_archive=False, source="s"), peers=True)
    assert max(len(members(role)) for role in work.values()) < 64
    for host, role in work.items():
        for feeder in role["holders"]:
            assert work[feeder]["owners"].index(feeder) == role["owners"].index(host)
