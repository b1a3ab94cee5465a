"""The files that a dataset should have."""

from __future__ import annotations

import hashlib
import json
import os
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from .._common.findings import FleetError
from .checksums import tree_digest
from .manifest import Manifest
from .names import described

MOST_FILES = 5_000_000  # each takes some 2 kB of the node's memory

_MD5_TAG = "md5:"
_UNSAFE_PARTS = frozenset(("", ".", ".."))


class Item(NamedTuple):
    """One file, as the origin or a peer describes it."""

    size: int
    tag: str  # changes when the origin's file does: an md5_tag, a time_tag, or empty in an archive
    sha256: str | None = None  # known once some node has had the file

    @property
    def md5(self) -> str | None:
        if self.tag.startswith(_MD5_TAG):
            return self.tag[len(_MD5_TAG) :]
        return None

    @property
    def has_hash(self) -> bool:
        """Whether a copy can be checked by its content."""
        return bool(self.sha256 or self.md5)


def md5_tag(md5: str) -> str:
    return _MD5_TAG + md5


def time_tag(modified: int | str, origin: str) -> str:
    """It names the origin, as size and time tell two states of one apart, but not two origins."""
    return f"time:{modified}@{zlib.crc32(os.fsencode(origin)):x}"


@dataclass(frozen=True)
class Plan:
    """No path in a plan leads outside the dataset's folder."""

    source: str  # a fingerprint of the origin, which changes when the origin does
    items: dict[str, Item]  # by relative path
    left_out: dict[str, str] = field(default_factory=dict)  # as in Manifest

    def __post_init__(self) -> None:
        for path in self.items:
            if "\0" in path or not _UNSAFE_PARTS.isdisjoint(path.split("/")):
                raise FleetError(
                    "unsafe_name",
                    f"The name {path!r} cannot be a file inside dest.",
                    "Rename it at the source, to a plain relative path.",
                )

    @classmethod
    def of_listing(
        cls, items: dict[str, Item], origin: str, left_out: dict[str, str] | None = None
    ) -> Plan:
        """Refuses a listing that is empty or too long. Messages call it `origin`."""
        left_out = left_out or {}
        if left_out and not items:
            message = f"No key in {origin} can be the name of a file: {described(left_out)}."
            raise FleetError("unsafe_name", message, "Check src, or rename them in the bucket.")
        if not items:
            fix = "Check src; it must name a whole folder."
            raise FleetError("origin_empty", f"{origin} holds no files.", fix)
        if len(items) > MOST_FILES:
            raise FleetError(
                "too_large",
                f"{origin} holds {len(items):,} files, and a dataset may have {MOST_FILES:,}.",
                "Pack it into shards, or stage its folders as several datasets.",
            )
        listing = hashlib.sha256()
        for path in sorted(items):
            item = items[path]
            listing.update(json.dumps([path, item.size, item.tag]).encode())
        for key in sorted(left_out):
            listing.update(json.dumps(key).encode())
        return cls(f"listing sha256:{listing.hexdigest()}", items, left_out)

    @classmethod
    def of_manifest(cls, manifest: Manifest) -> Plan:
        items = {}
        for path, entry in manifest.entries.items():
            items[path] = Item(entry.size, entry.tag, entry.sha256)
        return cls(manifest.source, items, manifest.left_out)

    def packed(self) -> bytes:
        """For a peer or a disk: compressed JSON of its fields. Earlier ones lack `left_out`."""
        return zlib.compress(json.dumps([self.source, self.items, self.left_out]).encode(), 1)

    @classmethod
    def unpacked(cls, packed: bytes) -> Plan:
        """Raises ValueError if this is not what `packed` makes."""
        try:
            source, rows, *rest = json.loads(zlib.decompress(packed))
            left_out = dict(*rest)
            items = {path: Item(*row) for path, row in rows.items()}
        except (AttributeError, TypeError, zlib.error) as error:
            raise ValueError("not a plan") from error
        return cls(source, items, left_out)

    @classmethod
    def stored_in(cls, path: Path) -> Plan | None:
        """None if the file is missing or damaged. A stored plan only ever saves work."""
        try:
            return cls.unpacked(path.read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    @property
    def digest(self) -> str | None:
        """That of the finished tree; None unless every file's SHA-256 is known."""
        hashes = {}
        for path, item in self.items.items():
            if not item.sha256:
                return None
            hashes[path] = item.sha256
        return tree_digest(hashes)
