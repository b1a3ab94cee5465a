from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.isolation import (
    Diagnosis,
    PairResult,
    first_round,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.partner_pool import PartnerPool

PARTNER = st.integers(0, 7)


@given(st.lists(PARTNER, unique=True), st.lists(st.tuples(st.sets(PARTNER), PARTNER)))
def test_it_chooses_as_a_look_at_each_partner_would(partners, turns):
    probes_of = Counter()
    pool = PartnerPool(partners, probes_of)
    for excluded, used_elsewhere in turns:
        allowed = [partner for partner in partners if partner not in excluded]
        chosen = pool.least_used(excluded)
        assert chosen == min(allowed, key=probes_of.__getitem__, default=None)
        probes_of.update([chosen, used_elsewhere])


def lookups_of_a_round_when_half_of_the_pairs_failed(size):
    lookups = Counter()

    class Host(str):
        def __hash__(self):
            lookups["all"] += 1
            return super().__hash__()

    racks = dict.fromkeys(Host(f"n{number}") for number in range(size))
    results = [PairResult(pair, bool(index % 2)) for index, pair in enumerate(first_round(racks))]
    assert len(Diagnosis(racks, results).next_round()) == size // 2
    return lookups["all"]


def test_planning_a_round_grows_no_faster_than_the_fleet():
    few = lookups_of_a_round_when_half_of_the_pairs_failed(40)
    assert lookups_of_a_round_when_half_of_the_pairs_failed(400) < 11 * few
