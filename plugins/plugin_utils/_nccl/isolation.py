"""Which pairs to probe next, and what the probes so far prove. A pair passes only if hosts and link are good.

The first round pairs hosts across racks, which also tries every uplink. Then each suspect meets a known-good host of
its own rack, so that a fault of the host and one of the uplink give different answers.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Optional

Pair = tuple[str, str]
Racks = Mapping[str, Optional[str]]  # each host's rack

_FAILURES_TO_CONVICT = 2  # one may be noise
_MOST_RACK_MATES = 3  # after so many, the whole rack is taken to be down


def first_round(racks: Racks) -> list[Pair]:
    hosts = sorted(racks, key=lambda host: racks[host] or "")
    if len(hosts) == 3:  # any two pairs share a host, and if it is slow, nothing shows what fast is
        return [pair for pairs in all_pairs(hosts) for pair in pairs]
    half = len(hosts) // 2
    pairs = list(zip(hosts[:half], hosts[half:]))
    return [*pairs, (hosts[0], hosts[-1])] if half and len(hosts) % 2 else pairs


def all_pairs(hosts: Sequence[str]) -> list[list[Pair]]:
    """Every pair once, in N-1 rounds (N for an odd count): one host stays put while the others rotate."""
    seats: list[str | None] = [*hosts, None] if len(hosts) % 2 else [*hosts]
    rounds = []
    for _round in range(len(seats) - 1):
        facing = zip(seats[: len(seats) // 2], reversed(seats))
        rounds.append(
            [(one, other) for one, other in facing if one is not None and other is not None]
        )
        seats.insert(1, seats.pop())
    return rounds


class Diagnosis:
    def __init__(self, racks: Racks, outcomes: Iterable[tuple[Pair, bool]]) -> None:
        self._racks = racks
        self._by_rack: dict[str | None, list[str]] = defaultdict(list)
        self._failed_with: dict[str, list[str]] = defaultdict(list)
        self._tries: dict[Pair, list[bool]] = defaultdict(list)
        for host, rack in racks.items():
            self._by_rack[rack].append(host)
        for (one, other), passed in outcomes:
            self._tries[one, other].append(passed)
            if not passed:
                self._failed_with[one].append(other)
                self._failed_with[other].append(one)
        proven = {host for pair, tries in self._tries.items() if any(tries) for host in pair}
        self.good = dict.fromkeys(
            host for host in racks if host in proven
        )  # ordered, and quick to look up
        self.bad = [host for host in racks if host not in proven and self._is_convicted(host)]
        self.unsure = [
            host for host in racks if host not in proven and not self._is_convicted(host)
        ]

        broken = [
            pair
            for pair, tries in self._tries.items()
            if not any(tries) and set(pair) <= self.good.keys()
        ]
        crossings = Counter(map(self._racks_of, broken))
        confirmed = {
            pair: len(self._tries[pair]) > 1
            or (len(self._racks_of(pair)) > 1 and crossings[self._racks_of(pair)] > 1)
            for pair in broken
        }
        self.bad_links = [pair for pair in broken if confirmed[pair]]
        self._to_repeat = [pair for pair in broken if not confirmed[pair]]

    def next_round(self) -> list[Pair]:
        """Empty when no further probe would tell more."""
        if not self._tries:
            return first_round(self._racks)
        pairs, busy = list(self._to_repeat), Counter[str]()
        for host in self.unsure:
            if not busy[host] and (partners := self._partners(host)):
                partner = min(partners, key=busy.__getitem__)
                pairs.append((partner, host))
                busy.update((partner, host))
        return pairs

    def _partners(self, host: str) -> list[str]:
        """Those whose probe with this host would tell the most."""
        failures = self._failed_with[host]
        if not self.good and len(failures) >= _FAILURES_TO_CONVICT:
            return []  # something is wrong everywhere
        mates = self._untried(host, self._by_rack[self._racks[host]])
        if good_mates := [mate for mate in mates if mate in self.good]:
            return good_mates
        if mates and not self._has_met_enough_mates(host):
            return mates
        return self._untried(host, self.good or self.unsure)

    def _is_convicted(self, host: str) -> bool:
        failures, rack = self._failed_with[host], self._racks[host]
        witnesses = [other for other in failures if other in self.good]
        if not witnesses or (
            len(failures) < _FAILURES_TO_CONVICT and self._untried(host, self.good)
        ):
            return False
        uplink_ruled_out = any(self._racks[other] == rack for other in witnesses)
        return (
            uplink_ruled_out
            or self._has_met_enough_mates(host)
            or not self._untried(host, self._by_rack[rack])
        )

    def _has_met_enough_mates(self, host: str) -> bool:
        met = sum(self._racks.get(other) == self._racks[host] for other in self._failed_with[host])
        return met >= _MOST_RACK_MATES and not any(
            mate in self.good for mate in self._by_rack[self._racks[host]]
        )

    def _untried(self, host: str, others: Iterable[str]) -> list[str]:
        tried = {host, *self._failed_with[host]}
        return [other for other in others if other not in tried]

    def _racks_of(self, pair: Pair) -> frozenset[str | None]:
        return frozenset(self._racks[host] for host in pair)
