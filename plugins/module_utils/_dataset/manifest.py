"""What a version of a dataset holds, and the digest that names it."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .._common.findings import FleetError

_HEX_DIGITS = {"md5": 32, "sha1": 40, "sha256": 64, "sha512": 128}


class Entry(NamedTuple):
    size: int
    sha256: str
    mtime_ns: (
        int  # with the size, this shows cheaply that the file is still the one that was hashed
    )
    tag: str = ""  # the origin's mark for it, see plan.Item


@dataclass(frozen=True)
class Manifest:
    digest: str
    source: str  # a fingerprint of what the version was made from
    entries: dict[str, Entry]
    access: list[int] | None = None  # the user, group and mode that we set

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.entries.values())


class Checksum(NamedTuple):
    algorithm: str
    value: str

    def __str__(self) -> str:
        return f"{self.algorithm}:{self.value}"

    @classmethod
    def parse(cls, text: str) -> Checksum:
        algorithm, _colon, value = text.strip().lower().rpartition(":")
        algorithm = algorithm or next(
            (name for name, digits in _HEX_DIGITS.items() if digits == len(value)), ""
        )
        if len(value) != _HEX_DIGITS.get(algorithm) or not re.fullmatch("[0-9a-f]+", value):
            fix = f"Write it as ALGORITHM:HEX, with one of {', '.join(_HEX_DIGITS)}."
            raise FleetError("bad_option", f"{text!r} is not a checksum.", fix)
        return cls(algorithm, value)

    def require(self, seen: str, what: str) -> None:
        if seen != self.value:
            raise FleetError(
                "checksum_mismatch",
                f"{what} has the checksum {self.algorithm}:{seen}, but {self} was expected. Nothing was changed.",
                "If the source changed on purpose, put its new checksum in the inventory; if not, repair the source.",
            )


def tree_digest(hashes: dict[str, str]) -> str:
    """The SHA-256 of what `sha256sum` prints for these files in bytewise order, so that anyone can recompute it."""
    digest = hashlib.sha256()
    for name, sha256 in sorted((os.fsencode(path), sha256) for path, sha256 in hashes.items()):
        escaped = name.replace(b"\\", b"\\\\").replace(b"\n", b"\\n").replace(b"\r", b"\\r")
        digest.update(b"%s%s  %s\n" % (b"\\" if escaped != name else b"", sha256.encode(), escaped))
    return f"sha256:{digest.hexdigest()}"


def file_hashes(path: str | Path, algorithms: tuple[str, ...] = ("sha256",)) -> list[str]:
    digests = [hashlib.new(algorithm, usedforsecurity=False) for algorithm in algorithms]
    with open(path, "rb", buffering=0) as file:
        while block := file.read(1 << 18):
            for digest in digests:
                digest.update(block)
    return [digest.hexdigest() for digest in digests]


def walk(root: str | Path, prefix: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Everything below `root` that is no folder, by relative path."""
    with os.scandir(root) as children:
        for child in children:
            if child.is_dir(follow_symlinks=False):
                yield from walk(child.path, f"{prefix}{child.name}/")
            else:
                yield prefix + child.name, child.stat(follow_symlinks=False)


def damaged(root: Path, manifest: Manifest, *, rehash: bool) -> list[str]:
    """The files that are missing or no longer what the manifest says."""
    found = dict(walk(root)) if root.is_dir() else {}

    def intact(path: str, entry: Entry) -> bool:
        if path not in found or found[path].st_size != entry.size:
            return False
        return (not rehash and found[path].st_mtime_ns == entry.mtime_ns) or file_hashes(
            root / path
        )[0] == entry.sha256

    if not rehash:
        return [path for path, entry in manifest.entries.items() if not intact(path, entry)]
    with ThreadPoolExecutor() as threads:
        verdicts = threads.map(intact, manifest.entries, manifest.entries.values())
        return [path for path, is_intact in zip(manifest.entries, verdicts) if not is_intact]
