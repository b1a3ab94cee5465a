"""The files that a dataset should have, and which node fetches which."""

from __future__ import annotations

import hashlib
import heapq
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .._common.findings import FleetError
from .manifest import Manifest, tree_digest

_FILE_COST = 64 << 10  # a request costs about as much as this many bytes

MOST_FILES = 5_000_000  # each takes some 2 kB of the node's memory


class Item(NamedTuple):
    size: int
    tag: str  # changes when the origin's file does: `md5:HEX`, or else `time:STAMP`
    sha256: str | None = None  # known once some node has had the file

    @property
    def md5(self) -> str | None:
        return self.tag[4:] if self.tag.startswith("md5:") else None


@dataclass(frozen=True)
class Plan:
    source: str
    items: dict[str, Item]

    def __post_init__(self) -> None:
        for path in self.items:
            if "\0" in path or not {"", ".", ".."}.isdisjoint(path.split("/")):
                message = f"The name {path!r} cannot be a file inside dest."
                raise FleetError(
                    "unsafe_name", message, "Rename it at the source, to a plain relative path."
                )

    @classmethod
    def of_listing(cls, items: dict[str, Item], origin: str) -> Plan:
        if not items:
            raise FleetError(
                "origin_empty",
                f"{origin} holds no files.",
                "Check src; it must name a whole folder.",
            )
        if len(items) > MOST_FILES:
            message = f"{origin} holds {len(items):,} files, and a dataset may have {MOST_FILES:,}."
            raise FleetError(
                "too_large",
                message,
                "Pack it into shards, or stage its folders as several datasets.",
            )
        listing = hashlib.sha256()
        for path in sorted(items):
            listing.update(json.dumps([path, items[path].size, items[path].tag]).encode())
        return cls(f"listing sha256:{listing.hexdigest()}", items)

    @classmethod
    def of_manifest(cls, manifest: Manifest) -> Plan:
        return cls(
            manifest.source,
            {
                path: Item(each.size, each.tag, each.sha256)
                for path, each in manifest.entries.items()
            },
        )

    @classmethod
    def unpacked(cls, packed: bytes) -> Plan:
        source, items = json.loads(zlib.decompress(packed))
        return cls(source, {path: Item(*item) for path, item in items.items()})

    def packed(self) -> bytes:
        return zlib.compress(json.dumps([self.source, self.items]).encode(), 1)

    @property
    def digest(self) -> str | None:
        hashes = {path: item.sha256 for path, item in self.items.items() if item.sha256}
        return tree_digest(hashes) if len(hashes) == len(self.items) else None

    def shares(self, owners: Sequence[str]) -> dict[str, list[str]]:
        """Every node works out the same even split by itself: the largest file left goes to the least loaded."""
        shares: dict[str, list[str]] = {owner: [] for owner in owners}
        loads = [(0, owner) for owner in sorted(owners)]
        for path in (
            sorted(self.items, key=lambda path: (-self.items[path].size, path)) if owners else []
        ):
            load, owner = loads[0]
            shares[owner].append(path)
            heapq.heapreplace(loads, (load + self.items[path].size + _FILE_COST, owner))
        return shares
