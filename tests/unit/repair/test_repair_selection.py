"""Who is repaired, in which order, and how many at once."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.plugin_utils._repair.selection import (
    Standing,
    in_order,
    most_closed,
    next_wave,
)

standings = st.builds(
    Standing,
    pool=st.sampled_from(["a", "b"]),
    out_reason=st.sampled_from([None, None, None, "", "firmware"]),
    cordoned=st.sampled_from([False, False, True]),
)


@pytest.mark.parametrize(
    ("size", "percent", "most"), [(1, 25, 1), (3, 25, 1), (8, 25, 2), (11, 25, 2), (9, 0, 1)]
)
def test_the_share_is_rounded_down_but_allows_one(size, percent, most):
    assert most_closed(size, percent) == most


def test_closed_hosts_go_first_and_healthy_ones_last():
    fleet = {"fine": Standing("a"), "sick": Standing("a"), "closed": Standing("a", cordoned=True)}
    assert in_order(list(fleet), fleet, {"sick"}) == ["closed", "sick", "fine"]


@given(st.lists(standings, min_size=1, max_size=16), st.data())
def test_a_wave_keeps_to_the_share_and_never_refuses_a_closed_host(listed, data):
    fleet = {f"gpu{number}": standing for number, standing in enumerate(listed)}
    waiting = data.draw(st.lists(st.sampled_from(list(fleet)), min_size=1, unique=True))
    claimed = data.draw(st.sets(st.sampled_from(list(fleet)))) - set(waiting)
    at_once = data.draw(st.integers(1, 4))
    percent = data.draw(st.sampled_from([0, 25, 50, 100]))

    wave = next_wave(waiting, fleet, claimed, at_once, percent)

    assert len(wave.hosts) <= at_once
    assert list(wave.refusals) == ([] if wave.hosts else waiting)
    closed_before = {host for host in fleet if fleet[host].is_closed} | claimed
    assert not closed_before & set(wave.refusals)
    for host in (set(wave.hosts) - closed_before) | set(wave.refusals):
        pool = {other for other in fleet if fleet[other].pool == fleet[host].pool}
        closed = pool & (closed_before | {*wave.hosts, host})
        fits = len(closed) <= most_closed(len(pool), percent)
        assert fits == (host in wave.hosts)
