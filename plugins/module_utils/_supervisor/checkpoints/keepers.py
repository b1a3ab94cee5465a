"""Who should keep the second copy of a part. Nothing here does anything."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, islice
from typing import NamedTuple

_HOSTS_WEIGHED = 64  # as keepers of one part, so that a large run does not sort all for each


class _Drawback(NamedTuple):
    """Of a host as the keeper of a copy, the weightiest first."""

    may_share_rack: bool
    is_spare: bool
    copies_kept: int


class Keepers:
    def __init__(
        self, hosts: Sequence[str], spares: Sequence[str], racks: Mapping[str, str | None]
    ) -> None:
        self.load: Counter[str] = Counter()  # the copies that each keeps
        self._racks = racks
        self._node_ranks = {host: node_rank for node_rank, host in enumerate(hosts)}
        self._idle_spares = [spare for spare in spares if spare not in self._node_ranks]
        self._ring = [*hosts, *hosts]
        # Neighbours in one rack make a row, which can be passed over at once.
        self._rows = [list(row) for _rack, row in groupby(hosts, racks.get)]
        self._row_starts = [self._node_ranks[row[0]] for row in self._rows]

    def of(self, origin: str) -> list[str]:
        """For what `origin` wrote, the best first.

        Another rack comes first, then the run's own hosts, then whoever keeps the fewest copies.
        """
        after = self._node_ranks[origin] + 1
        following = self._ring[after : after + min(len(self._node_ranks) - 1, _HOSTS_WEIGHED)]
        elsewhere = islice(self._in_other_racks(origin), _HOSTS_WEIGHED)
        nearest = dict.fromkeys([*elsewhere, *following])
        own_rack = self._racks.get(origin)

        def drawback(host: str) -> _Drawback:
            return _Drawback(
                may_share_rack=self._racks.get(host) in (own_rack, None),
                is_spare=host not in nearest,
                copies_kept=self.load[host],
            )

        return sorted([*nearest, *self._idle_spares], key=drawback)

    def _in_other_racks(self, origin: str) -> Iterator[str]:
        """From the row after it, and once around."""
        first = bisect_right(self._row_starts, self._node_ranks[origin])
        for index in range(first, first + len(self._rows)):
            row = self._rows[index % len(self._rows)]
            if self._racks.get(row[0]) not in (self._racks.get(origin), None):
                yield from row
