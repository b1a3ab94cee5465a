"""Spreads a round's probes over the partners that suspects may have."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Container, Sequence
from typing import Generic, TypeVar

Partner = TypeVar("Partner")  # a host, or a port


class PartnerPool(Generic[Partner]):
    """Finds the least used partner without a look at each, as a whole fleet may be suspect.

    The caller counts the round's probes in `probes_of`, which several pools may share.
    """

    def __init__(self, partners: Sequence[Partner], probes_of: Counter[Partner]) -> None:
        self._partners = partners
        self._probes_of = probes_of
        # A heap of each partner's probes when it was last looked at, and its position.
        self._queue = [(0, position) for position in range(len(partners))]

    def least_used(self, excluded: Container[Partner]) -> Partner | None:
        """The first among equals. None if all are excluded."""
        looked_at = []
        chosen = None
        while self._queue and chosen is None:
            probes, position = heapq.heappop(self._queue)
            partner = self._partners[position]
            if probes < self._probes_of[partner]:
                heapq.heappush(self._queue, (self._probes_of[partner], position))
                continue
            looked_at.append((probes, position))
            if partner not in excluded:
                chosen = partner
        for entry in looked_at:
            heapq.heappush(self._queue, entry)
        return chosen
