"""Which pairs of hosts to probe next, and what the probes so far prove.

A pair passes only if both hosts and the link between them are good. So one pass clears a host,
while one failure says only that something about the pair is bad.

The first round pairs hosts across racks, which also tries every uplink. Then each suspect meets a
good host of its own rack, so that a bad host and a bad uplink give different answers.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple, Optional

from .partner_pool import PartnerPool

Pair = tuple[str, str]
Rack = Optional[str]  # the hosts without a rack count as one rack
Racks = Mapping[str, Rack]  # by host

_FAILURES_OF_A_BAD_HOST = 2  # one may be noise
_FAILURES_OF_A_DEAD_RACK = 3  # of one host, with others of its rack


class PairResult(NamedTuple):
    pair: Pair
    passed: bool


def first_round(racks: Racks) -> list[Pair]:
    """Pairs that include every host, across racks as far as can be. None for a lone host."""
    hosts = sorted(racks, key=lambda host: racks[host] or "")
    if len(hosts) < 2:
        return []
    if len(hosts) == 3:
        # Any two pairs share a host. If that one is slow, only the third pair shows what fast is.
        return list(chain.from_iterable(all_pairs(hosts)))
    half = len(hosts) // 2
    pairs = list(zip(hosts[:half], hosts[half:]))
    if len(hosts) % 2:
        pairs.append((hosts[0], hosts[-1]))
    return pairs


def all_pairs(hosts: Sequence[str]) -> list[list[Pair]]:
    """Every pair once, in N-1 rounds, or N for an odd count. No host is twice in a round.

    It is a round-robin tournament: the first seat stays put while the others rotate.
    """
    seats: list[str | None] = list(hosts)
    if len(seats) % 2:
        seats.append(None)  # whoever faces the empty seat sits the round out
    half = len(seats) // 2
    rounds = []
    for _round in range(len(seats) - 1):
        pairs = []
        for one, other in zip(seats[:half], reversed(seats)):
            if one is not None and other is not None:
                pairs.append((one, other))
        rounds.append(pairs)
        seats.insert(1, seats.pop())
    return rounds


class Diagnosis:
    """What the results so far prove about the hosts in `racks`.

    Each host is in exactly one of these lists, in the order of `racks`:

    good      It has passed with some partner.
    bad       It has never passed, and neither noise nor a link can explain its failures.
    suspects  It has never passed, and may yet prove good or bad.

    `bad_links` has the pairs of good hosts that are proved to fail together.
    """

    def __init__(self, racks: Racks, results: Iterable[PairResult]) -> None:
        self._rack_of = racks
        self._hosts_in: dict[Rack, list[str]] = defaultdict(list)
        for host, rack in racks.items():
            self._hosts_in[rack].append(host)

        self._passes_of: dict[Pair, list[bool]] = defaultdict(list)  # one for each try
        self._failed_with: dict[str, list[str]] = defaultdict(list)  # one for each failure
        self._good: set[str] = set()
        for result in results:
            self._record(result)

        self.good = [host for host in racks if host in self._good]
        self._good_in: dict[Rack, list[str]] = defaultdict(list)
        for host in self.good:
            self._good_in[racks[host]].append(host)
        self.bad: list[str] = []
        self.suspects: list[str] = []
        self._sort_hosts_that_never_passed()

        self.bad_links: list[Pair] = []
        self._suspect_links: list[Pair] = []
        self._sort_links_that_never_passed()

    def next_round(self) -> list[Pair]:
        """The pairs to probe now. Empty when no further probe would tell more."""
        if not self._passes_of:
            return first_round(self._rack_of)
        pairs = list(self._suspect_links)
        probes_of: Counter[str] = Counter()  # in this round
        anywhere = PartnerPool(self.good or self.suspects, probes_of)
        good_in: dict[Rack, PartnerPool[str]] = {}
        all_in: dict[Rack, PartnerPool[str]] = {}
        for rack, hosts in self._hosts_in.items():
            good_in[rack] = PartnerPool(self._good_in[rack], probes_of)
            all_in[rack] = PartnerPool(hosts, probes_of)

        for host in self.suspects:
            if probes_of[host]:
                continue  # another suspect has chosen it
            if not self.good and len(self._failed_with[host]) >= _FAILURES_OF_A_BAD_HOST:
                continue  # something is wrong everywhere

            # The partners whose probe would tell the most come first.
            rack = self._rack_of[host]
            tried = self._tried_by(host)
            partner = good_in[rack].least_used(tried)
            if partner is None and not self._rack_is_dead(host):
                partner = all_in[rack].least_used(tried)
            if partner is None:
                partner = anywhere.least_used(tried)
            if partner is not None:
                pairs.append((partner, host))
                probes_of[partner] += 1
                probes_of[host] += 1
        return pairs

    def _record(self, result: PairResult) -> None:
        self._passes_of[result.pair].append(result.passed)
        if result.passed:
            # A host that has dropped out since is no longer in the racks.
            self._good.update(host for host in result.pair if host in self._rack_of)
        else:
            one, other = result.pair
            self._failed_with[one].append(other)
            self._failed_with[other].append(one)

    def _sort_hosts_that_never_passed(self) -> None:
        for host in self._rack_of:
            if host in self._good:
                continue
            if self._is_proved_bad(host):
                self.bad.append(host)
            else:
                self.suspects.append(host)

    def _is_proved_bad(self, host: str) -> bool:
        failed_with = self._failed_with[host]
        good_partners = self._only_good(failed_with)
        if not good_partners:
            return False  # each failure may be the partner's fault

        may_be_noise = len(failed_with) < _FAILURES_OF_A_BAD_HOST
        if may_be_noise and not self._has_tried_all(host, self.good):
            return False

        # Across racks the fault may be an uplink's, which a failure within the rack rules out.
        rack = self._rack_of[host]
        if any(self._rack_of[partner] == rack for partner in good_partners):
            return True
        return self._rack_is_dead(host) or self._has_tried_all(host, self._hosts_in[rack])

    def _sort_links_that_never_passed(self) -> None:
        """A link is bad if it failed twice, or if another between the same two racks failed too."""
        failed_links = []
        for pair, passes in self._passes_of.items():
            if not any(passes) and self._good.issuperset(pair):
                failed_links.append(pair)
        failed_links_between = Counter(self._racks_of(pair) for pair in failed_links)

        for pair in failed_links:
            racks = self._racks_of(pair)
            failed_twice = len(self._passes_of[pair]) > 1
            uplink_failed_twice = len(racks) == 2 and failed_links_between[racks] > 1
            if failed_twice or uplink_failed_twice:
                self.bad_links.append(pair)
            else:
                self._suspect_links.append(pair)

    def _rack_is_dead(self, host: str) -> bool:
        """Whether no host of its rack has passed, and this one has tried enough of them."""
        rack = self._rack_of[host]
        failures_within_rack = 0
        for partner in self._failed_with[host]:
            if self._rack_of.get(partner) == rack:
                failures_within_rack += 1
        if failures_within_rack < _FAILURES_OF_A_DEAD_RACK:
            return False
        return not self._good_in[rack]

    def _tried_by(self, host: str) -> set[str]:
        """This host, which has never passed, and all that it has been probed with."""
        return {host, *self._failed_with[host]}

    def _has_tried_all(self, host: str, others: list[str]) -> bool:
        tried = self._tried_by(host)
        return all(other in tried for other in others)

    def _only_good(self, hosts: list[str]) -> list[str]:
        return [host for host in hosts if host in self._good]

    def _racks_of(self, pair: Pair) -> frozenset[Rack]:
        one, other = pair
        return frozenset([self._rack_of[one], self._rack_of[other]])
