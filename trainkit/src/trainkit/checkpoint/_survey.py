"""Asks every rank what its host has, whichever rank wrote it."""

from __future__ import annotations

import os
from collections import defaultdict

from trainkit.checkpoint._catalog import Catalog, Holding, Offer, Tier
from trainkit.checkpoint._ranks import Ranks
from trainkit.checkpoint._records import CheckpointError, Key, Part, Record, warn
from trainkit.checkpoint._run import Run
from trainkit.checkpoint._tiers import Tiers


class Survey:
    """Make it on every rank. It also tells `run` which of the stored files are its own."""

    def __init__(self, tiers: Tiers, ranks: Ranks, run: Run) -> None:
        self._tiers = tiers
        self._ranks = ranks
        self.in_s3: dict[Key, Record] = {}
        self.patch_holders: dict[tuple[Key, int], int] = {}  # whose patch here rebuilds a part
        offer = ranks.each("list its checkpoints", self._offer)
        offers = ranks.gather_tuples(offer, Offer.from_json)
        self.catalog = Catalog(offers, run.name, run.launch)
        run.attempts = self.catalog.own_attempts()
        run.branches_of_others = {key.branch for key in self.catalog.stored(own=False)}

    def _offer(self) -> Offer:
        tiers = self._tiers
        s3_failed = not self._list_s3()
        try:
            in_memory = tiers.memory.parts([self._ranks.me, *tiers.strays_in_memory()])
            on_disk = tiers.disk.parts(of_all_ranks=tiers.leads_disk)
            last_step_begun = tiers.disk.last_step_begun() if tiers.leads_disk else 0
            legacy_writers = tiers.disk.legacy_writers()
            was_whole = tiers.disk.was_whole()
            patched = self._patched(on_disk)
        except OSError as error:
            raise CheckpointError(f"{tiers.disk.folder} cannot be read: {error}") from error
        in_s3 = [Part(self._ranks.me, record) for record in self.in_s3.values()]
        holdings = _holdings("memory", in_memory)
        holdings += _holdings("disk", on_disk)
        holdings += _holdings("patch", patched)
        holdings += _holdings("s3", in_s3)
        return Offer(
            host=self._ranks.hosts[self._ranks.me],
            holdings=holdings,
            legacy_writers=legacy_writers,
            last_step_begun=last_step_begun,
            was_whole=was_whole,
            step_elsewhere=int(os.environ.get("GPUFLEET_STEP_ELSEWHERE", 0)),
            s3_failed=s3_failed,
        )

    def _list_s3(self) -> bool:
        if self._tiers.bucket is None:
            return True
        try:
            records = self._tiers.bucket.records()
        except CheckpointError:
            raise
        except Exception as error:  # boto3's and the network's errors share no base
            warn(f"The checkpoints in S3 cannot be listed: {error}")
            return False
        self.in_s3 = {record.key: record for record in records}
        return True

    def _patched(self, on_disk: list[Part]) -> list[Part]:
        """The parts that the patches on this disk can rebuild."""
        parts = []
        for holder, record in on_disk:
            if self._tiers.disk.path(record.key, "patch", holder).exists():
                distance = record.buddy_distance or self._tiers.buddy.distance
                rank = (holder - distance) % record.ranks
                self.patch_holders[record.key, rank] = holder
                parts.append(Part(rank, record))
        return parts


def _holdings(tier: Tier, parts: list[Part]) -> list[Holding]:
    """One for each checkpoint, so that the offer of a shared folder stays small."""
    grouped = defaultdict(list)
    for rank, record in parts:
        grouped[record.key, record.run, record.launch, record.ranks].append(rank)
    holdings = []
    for (key, run, launch, world_size), ranks in grouped.items():
        holdings.append(Holding(tier, key, run, launch, world_size, ranks))
    return holdings
