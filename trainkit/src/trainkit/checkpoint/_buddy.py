"""Lets a rank on the next node rebuild this rank's checkpoint, should this node be lost.

Under DDP two ranks differ in little: random state, data position, some buffers. So the buddy keeps
only that patch. Patches travel through the job's rendezvous store, as a background thread must not
use the process group.
"""

from __future__ import annotations

import json
import os
import zlib
from datetime import timedelta
from typing import NamedTuple, TypedDict

import torch
import torch.distributed as dist

from trainkit.checkpoint._memory import Snapshot
from trainkit.checkpoint._ranks import Ranks
from trainkit.checkpoint._records import Key
from trainkit.checkpoint._state import SavedState
from trainkit.checkpoint._tree import Tree, filled, flatten, packed, unpacked

_LARGEST_PATCH = 4 << 20
_PATIENCE = timedelta(minutes=5)
_NO_PATCH = b"-"


class _Fingerprint(NamedTuple):
    """Tells whether two ranks have the same tensor."""

    dtype: str
    shape: list[int]
    crc32: int


class _PatchCore(TypedDict):
    key: list[int]
    skeleton: Tree
    tensors: dict[int, torch.Tensor]  # those that differ from the holder's, by index


class _Patch(_PatchCore, total=False):
    """The content of `rank-R.patch`: a torch.save, compressed with zlib."""

    rank: int  # whose part it rebuilds; absent in the patches of trainkit 0.1


class Buddy:
    def __init__(self, ranks: Ranks) -> None:
        self._me = ranks.me
        self.distance = ranks.most_on_a_node  # nodes may differ, and all must pair up alike
        self.exists = ranks.count > self.distance and "MASTER_ADDR" in os.environ
        self._holder = (ranks.me + self.distance) % ranks.count
        self._protected = (ranks.me - self.distance) % ranks.count
        self._store: dist.TCPStore | None = None  # until the first exchange

    def exchange(
        self, key: Key, topic: str, snapshot: Snapshot | None, checksums: list[int]
    ) -> bytes | None:
        """Gives this rank's patch to its holder, and returns the patch that this rank is to hold.

        A rank without a snapshot still answers.
        """
        store = self._connected_store()
        mine = []
        if snapshot:
            for placement, checksum in zip(snapshot.layout, checksums):
                mine.append(_Fingerprint(placement.dtype, placement.shape, checksum))
        store.set(f"{topic}/sums/{self._me}", zlib.compress(json.dumps(mine).encode()))
        listed = json.loads(zlib.decompress(self._take(f"{topic}/sums/{self._holder}")))
        holders = [_Fingerprint(*entry) for entry in listed]

        own_patch = _NO_PATCH
        if snapshot:
            own_patch = _patch(key, self._me, snapshot, _differing(mine, holders))
        store.set(f"{topic}/patch/{self._me}", own_patch)
        patch = self._take(f"{topic}/patch/{self._protected}")
        if patch == _NO_PATCH:
            return None
        return patch

    def _connected_store(self) -> dist.TCPStore:
        if self._store is None:
            address = os.environ["MASTER_ADDR"]
            port = int(os.environ["MASTER_PORT"])
            self._store = dist.TCPStore(address, port, timeout=_PATIENCE)
        return self._store

    def _take(self, name: str) -> bytes:
        store = self._connected_store()
        content = bytes(store.get(name))
        store.delete_key(name)
        return content


def rebuilt(key: Key, rank: int, holders_part: SavedState, patch: bytes) -> SavedState:
    """The part of `rank`. zlib's own checksum guards the patch."""
    stored: _Patch = unpacked(zlib.decompress(patch))
    if stored["key"] != list(key):
        raise ValueError("it is of another attempt")
    if stored.get("rank", rank) != rank:
        raise ValueError("it is of another rank")
    tensors = dict(enumerate(flatten(holders_part).tensors))
    tensors.update(stored["tensors"])
    saved: SavedState = filled(stored["skeleton"], tensors)
    return saved


def _differing(mine: list[_Fingerprint], holders: list[_Fingerprint]) -> list[int]:
    """The indices of the tensors that the holder does not have."""
    indices = []
    for index, fingerprint in enumerate(mine):
        if index >= len(holders) or holders[index] != fingerprint:
            indices.append(index)
    return indices


def _patch(key: Key, rank: int, snapshot: Snapshot, differing: list[int]) -> bytes:
    size = sum(snapshot.layout[index].size for index in differing)
    if size > _LARGEST_PATCH:
        return _NO_PATCH  # a sharded state; only S3 or a shared folder can replace it
    tensors = {index: snapshot.flat.tensors[index] for index in differing}
    patch = _Patch(key=list(key), rank=rank, skeleton=snapshot.flat.skeleton, tensors=tensors)
    return zlib.compress(packed(patch), 1)
