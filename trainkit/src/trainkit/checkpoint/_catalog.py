"""What all ranks have, and which run wrote it. Every rank holds the same catalog."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, Literal, NamedTuple

from trainkit.checkpoint._records import Key
from trainkit.checkpoint._run import UNNAMED, journal_of

Tier = Literal["memory", "disk", "patch", "s3"]
TIERS: tuple[Tier, ...] = ("memory", "disk", "patch", "s3")


class Holding(NamedTuple):
    """The parts of one checkpoint that a rank can read in one tier."""

    tier: Tier
    key: Key
    run: str | None
    launch: str | None
    world_size: int
    ranks: list[int]


class Offer(NamedTuple):
    """One rank's answer to a survey."""

    host: str
    holdings: list[Holding]
    legacy_writers: list[str]  # the runs that saved in its folder with trainkit 0.1
    last_step_begun: int  # on its disk
    was_whole: bool  # all ranks once finished a save to its folder
    step_elsewhere: int  # reached by hosts that have all been replaced
    s3_failed: bool

    @classmethod
    def from_json(cls, fields: list[Any]) -> Offer:
        """JSON has turned each NamedTuple into a list."""
        host, listed, *rest = fields
        holdings = []
        for tier, key, *others in listed:
            holdings.append(Holding(tier, Key(*key), *others))
        return cls(host, holdings, *rest)


class Source(NamedTuple):
    holder: int
    tier: Tier


class Catalog:
    def __init__(self, offers: list[Offer], run: str, launch: str | None) -> None:
        self.offers = offers
        self.world_size = len(offers)
        self.holdings: list[Holding] = []
        for offer in offers:
            self.holdings += offer.holdings
        self._run = run
        self._launch = launch
        self._writers: dict[int, str] = {}  # by attempt
        self._attribute_by_name()
        self._attribute_by_marks()
        self._attribute_by_journal()

    def writer_of(self, key: Key) -> str | None:
        """None if it cannot be told."""
        return self._writers.get(key.attempt)

    def is_own(self, key: Key) -> bool:
        return self.writer_of(key) == self._run

    def own_attempts(self) -> set[int]:
        return {attempt for attempt, run in self._writers.items() if run == self._run}

    def of_this_launch(self) -> set[Key]:
        if not self._launch:
            return set()
        return {each.key for each in self.holdings if each.launch == self._launch}

    def stored(self, *, own: bool) -> set[Key]:
        """The checkpoints with any part on a disk or in S3."""
        keys = {each.key for each in self.holdings if each.tier in ("disk", "s3")}
        return {key for key in keys if self.is_own(key) == own}

    def whole(self, *tiers: Tier, own: bool = True) -> list[Key]:
        """The checkpoints of which these tiers have every rank's part, the newest first."""
        covered: dict[Key, set[int]] = defaultdict(set)
        for holding in self.holdings:
            fits = holding.tier in tiers and holding.world_size == self.world_size
            if fits and self.is_own(holding.key) == own:
                covered[holding.key].update(holding.ranks)
        everyone = set(range(self.world_size))
        return sorted((key for key in covered if covered[key] >= everyone), reverse=True)

    def sources(self, key: Key) -> dict[int, list[Source]]:
        """For each rank, who can give it its part if its own files fail, the best first."""
        sources = defaultdict(list)
        for tier in ("memory", "disk", "patch"):
            for holder, offer in enumerate(self.offers):
                for holding in offer.holdings:
                    if holding.tier != tier or holding.key != key:
                        continue
                    for rank in holding.ranks:
                        if rank != holder or tier == "patch":
                            sources[rank].append(Source(holder, holding.tier))
        return sources

    def _attribute_by_name(self) -> None:
        for holding in self.holdings:
            if holding.run is not None:
                self._writers[holding.key.attempt] = holding.run
            elif holding.tier == "memory":  # each run has slots of its own
                self._writers.setdefault(holding.key.attempt, self._run)

    def _attribute_by_marks(self) -> None:
        """The records of trainkit 0.1 name no run, but each named run marked the folder."""
        for offer in self.offers:
            if len(offer.legacy_writers) > 1:
                continue
            (writer,) = offer.legacy_writers or [UNNAMED]
            for holding in offer.holdings:
                if holding.tier == "disk":
                    self._writers.setdefault(holding.key.attempt, writer)

    def _attribute_by_journal(self) -> None:
        """What is left is in S3, or in a folder with several marks. Its launch tells."""
        journals = set()
        if self._launch or self._run == UNNAMED:
            journals.add(journal_of(self._launch))
        for holding in self.holdings:
            if self.is_own(holding.key) and (holding.launch or holding.run is None):
                journals.add(journal_of(holding.launch))
        for holding in self.holdings:
            if journal_of(holding.launch) in journals:
                self._writers.setdefault(holding.key.attempt, self._run)
