"""Lets a rank on the next node rebuild this rank's checkpoint, should this node be lost.

Under DDP two ranks differ in little: random state, data position, some buffers. So the buddy keeps only that patch.
Patches travel through the job's rendezvous store, as a background thread must not use the process group.
"""

from __future__ import annotations

import json
import os
import zlib
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from trainkit.checkpoint._memory import Snapshot
from trainkit.checkpoint._ranks import Ranks
from trainkit.checkpoint._records import Key
from trainkit.checkpoint._tree import filled, flatten, packed, unpacked

_LARGEST_PATCH = 4 << 20
_PATIENCE = timedelta(minutes=5)


class Buddy:
    def __init__(self, ranks: Ranks) -> None:
        self._me = ranks.me
        self.distance = ranks.most_on_a_node  # nodes may differ, and all must pair up alike
        self.exists = ranks.count > self.distance and "MASTER_ADDR" in os.environ
        self._holder = (ranks.me + self.distance) % ranks.count
        self._protected = (ranks.me - self.distance) % ranks.count
        self._store: Any = None

    def exchange(
        self, key: Key, topic: str, snapshot: Snapshot | None, checksums: list[int]
    ) -> bytes | None:
        """Gives this rank's patch to its holder, and returns the patch that this rank is to hold.

        A rank without a snapshot still answers.
        """
        if self._store is None:
            self._store = dist.TCPStore(
                os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), timeout=_PATIENCE
            )
        mine = (
            [[*entry[:2], checksum] for entry, checksum in zip(snapshot.layout, checksums)]
            if snapshot
            else []
        )
        self._store.set(f"{topic}/sums/{self._me}", zlib.compress(json.dumps(mine).encode()))
        holders = json.loads(zlib.decompress(self._take(f"{topic}/sums/{self._holder}")))
        own_patch = _patch(key, self._me, snapshot, mine, holders) if snapshot else b"-"
        self._store.set(f"{topic}/patch/{self._me}", own_patch)
        patch = self._take(f"{topic}/patch/{self._protected}")
        return None if patch == b"-" else patch

    def _take(self, name: str) -> bytes:
        content = bytes(self._store.get(name))
        self._store.delete_key(name)
        return content


def rebuilt(key: Key, rank: int, holders_tree: Any, patch: bytes) -> Any:
    """The part of `rank`. zlib's own checksum guards the patch."""
    stored, flat = unpacked(zlib.decompress(patch)), flatten(holders_tree)
    if stored["key"] != list(key):
        raise ValueError("it is of another attempt")
    if stored.get("rank", rank) != rank:
        raise ValueError("it is of another rank")
    return filled(stored["skeleton"], {**dict(enumerate(flat.tensors)), **stored["tensors"]})


def _patch(key: Key, rank: int, snapshot: Snapshot, mine: list[Any], holders: list[Any]) -> bytes:
    differing = [index for index, entry in enumerate(mine) if holders[index : index + 1] != [entry]]
    if sum(snapshot.layout[index][3] for index in differing) > _LARGEST_PATCH:
        return b"-"  # a sharded state; only S3 or a shared folder can replace it
    tensors = {index: snapshot.flat.tensors[index] for index in differing}
    patch = {"key": list(key), "rank": rank, "skeleton": snapshot.flat.skeleton, "tensors": tensors}
    return zlib.compress(packed(patch), 1)
