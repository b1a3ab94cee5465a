"""Finds the newest checkpoint that every rank can load, from whichever tier each has it in."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from trainkit.checkpoint import _choice
from trainkit.checkpoint._buddy import Buddy, rebuilt
from trainkit.checkpoint._disk import Disk
from trainkit.checkpoint._memory import Memory
from trainkit.checkpoint._ranks import Ranks
from trainkit.checkpoint._records import CheckpointError, Key, Record, warn
from trainkit.checkpoint._s3 import Bucket
from trainkit.checkpoint._tree import packed, unpacked


class Tiers(NamedTuple):
    memory: Memory
    disk: Disk
    buddy: Buddy
    bucket: Bucket | None


class Found(NamedTuple):
    key: Key
    tree: Any
    source: str
    is_a_new_branch: bool
    from_afar: bool  # some rank had no copy of its own


class Search:
    def __init__(self, tiers: Tiers, ranks: Ranks, launch: str | None) -> None:
        self._tiers, self._ranks = tiers, ranks
        self._in_s3: dict[Key, Record] = {}
        self.offers = ranks.gather(self._offer(launch))
        if problems := [offer["problem"] for offer in self.offers if offer["problem"]]:
            raise CheckpointError(problems[0])

    def newest(self, step: int | None, first_save: int) -> Found | None:
        to_carry_on, to_branch = _choice.candidates(self.offers, step)
        for key in dict.fromkeys([*to_carry_on, *to_branch]):
            if found := self._load(key, key not in to_carry_on):
                return found
        _choice.require_fresh_start(self.offers, step, first_save, self._tiers.disk.folder)
        return None

    def _offer(self, launch: str | None) -> _choice.Offer:
        memory, disk, buddy, bucket = self._tiers
        s3_failed = False
        try:
            try:
                self._in_s3 = {record.key: record for record in bucket.records()} if bucket else {}
            except CheckpointError:
                raise
            except Exception as error:  # boto3's and the network's errors share no base
                warn(f"The checkpoints in S3 cannot be listed: {error}")
                s3_failed = True
            tiers = {"memory": [*memory.records().values()], "disk": disk.records(), "s3": [*self._in_s3.values()]}
        except (CheckpointError, OSError) as error:  # every rank is to raise it
            return {"problem": str(error)}
        records = [record for each in tiers.values() for record in each]
        if others := {record.ranks for record in records} - {self._ranks.count}:
            return {"problem": f"{disk.folder} was written by {min(others)} ranks, not {self._ranks.count}"}
        return {
            **{tier: [record.key for record in each] for tier, each in tiers.items()},
            "patches": [record.key for record in tiers["disk"] if disk.path(record.key, "patch").exists()],
            "ward": buddy.ward,
            "this_launch": [record.key for record in records if launch and record.launch == launch],
            "s3_failed": s3_failed,
            "step_elsewhere": int(os.environ.get("GPUFLEET_STEP_ELSEWHERE", 0)),
            "problem": None,
        }

    def _load(self, key: Key, is_a_new_branch: bool) -> Found | None:
        memory, disk, buddy, bucket = self._tiers
        source, tree = "memory", _tried(lambda: memory.load(key), key, "in memory")
        if tree is None:
            source, tree = "disk", _tried(lambda: disk.load(key), key, f"in {disk.folder}")
        lacking = [rank for rank, has in enumerate(self._ranks.gather(tree is not None)) if not has]
        own = tree
        for rank in lacking if buddy.exists else []:  # all in one order, or two could wait for each other
            if rank == buddy.ward:
                self._ranks.send(self._for_the_ward(key, own), rank)
            elif rank == self._ranks.me and (content := self._ranks.receive(buddy.holder)):
                source, tree = f"rank {buddy.holder}", unpacked(content)
        if tree is None and bucket and key in self._in_s3:
            source, tree = "s3", _tried(lambda: bucket.load(self._in_s3[key], disk.folder), key, f"in {bucket.url}")
        (failed,) = self._ranks.any([tree is None])
        return None if failed else Found(key, tree, source, is_a_new_branch, bool(lacking))

    def _for_the_ward(self, key: Key, own: Any) -> memoryview:
        path = self._tiers.disk.path(key, "patch")
        if own is None or not path.exists():
            return memoryview(b"")
        tree = _tried(lambda: rebuilt(key, own, path.read_bytes()), key, f"in {path}")
        return memoryview(b"") if tree is None else packed(tree)


def _tried(load: Callable[[], Any], key: Key, where: str) -> Any:
    try:
        return load()
    except MemoryError:
        raise
    except Exception as error:  # damage shows in many ways
        warn(f"Skipping {key.folder} {where}: {str(error).strip().splitlines()[0] if str(error) else repr(error)}")
        return None
