"""The hashes of files, the digest of a tree, and the checksums that users give."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, NamedTuple, Protocol

from .._common.findings import FleetError

_HEX_DIGITS = {"md5": 32, "sha1": 40, "sha256": 64, "sha512": 128}
_ALGORITHM_BY_DIGITS = {digits: algorithm for algorithm, digits in _HEX_DIGITS.items()}

BLOCK = 1 << 18  # bytes that are hashed at a time; they fit the processor's cache

Hashes = dict[str, str]  # in hex, by algorithm


class Checksum(NamedTuple):
    algorithm: str
    value: str  # in lower-case hex

    def __str__(self) -> str:
        return f"{self.algorithm}:{self.value}"

    @classmethod
    def parse(cls, text: str) -> Checksum:
        """From ALGORITHM:HEX, or from bare HEX, whose length tells the algorithm."""
        algorithm, _colon, value = text.strip().lower().rpartition(":")
        if not algorithm:
            algorithm = _ALGORITHM_BY_DIGITS.get(len(value), "")
        if len(value) != _HEX_DIGITS.get(algorithm) or not re.fullmatch("[0-9a-f]+", value):
            fix = f"Write it as ALGORITHM:HEX, with one of {', '.join(_HEX_DIGITS)}."
            raise FleetError("bad_option", f"{text!r} is not a checksum.", fix)
        return cls(algorithm, value)

    def require_of_file(self, path: Path, name: str) -> None:
        """Raises unless the file has this checksum. The message calls it `name`."""
        self._require(file_hashes(path, (self.algorithm,))[0], name)

    def require_of_tree(self, digest: str, name: str) -> None:
        self._require(hex_of(digest), name)

    def _require(self, seen: str, name: str) -> None:
        if seen != self.value:
            raise FleetError(
                "checksum_mismatch",
                f"{name} has the checksum {self.algorithm}:{seen}, but {self} was expected. "
                "Nothing was changed.",
                "If the source changed on purpose, put its new checksum in the inventory; "
                "if not, repair the source.",
            )


def tree_digest(sha256_by_path: Mapping[str, str]) -> str:
    """The SHA-256 of what `sha256sum` prints for these files, in bytewise order of their paths.

    So anyone can recompute it. It is returned as sha256:HEX.
    """
    digest = hashlib.sha256()
    for path in sorted(sha256_by_path, key=os.fsencode):
        name = os.fsencode(path)
        escaped = name.replace(b"\\", b"\\\\").replace(b"\n", b"\\n").replace(b"\r", b"\\r")
        if escaped != name:
            digest.update(b"\\")  # sha256sum marks such a line
        digest.update(b"%s  %s\n" % (sha256_by_path[path].encode(), escaped))
    return f"sha256:{digest.hexdigest()}"


def hex_of(digest: str) -> str:
    """Without the algorithm's name."""
    return digest.partition(":")[2]


class Digest(Protocol):
    def update(self, block: bytes | memoryview, /) -> None: ...

    def hexdigest(self) -> str: ...


class Writer(Protocol):
    def write(self, block: bytes, /) -> int: ...


class HashingWriter:
    """Hashes the bytes on their way into a file."""

    def __init__(self, file: IO[bytes], algorithms: Iterable[str]) -> None:
        self._file = file
        self._digests = {algorithm: new_hash(algorithm) for algorithm in algorithms}

    def write(self, block: bytes) -> int:
        for digest in self._digests.values():
            digest.update(block)
        return self._file.write(block)

    def hashes(self) -> Hashes:
        return {algorithm: digest.hexdigest() for algorithm, digest in self._digests.items()}


def new_hash(algorithm: str) -> Digest:
    return hashlib.new(algorithm, usedforsecurity=False)  # or FIPS mode refuses MD5


def file_hashes(path: str | Path, algorithms: tuple[str, ...] = ("sha256",)) -> list[str]:
    """One hash in hex for each algorithm, from one reading of the file."""
    digests = [new_hash(algorithm) for algorithm in algorithms]
    with open(path, "rb", buffering=0) as file:
        while block := file.read(BLOCK):
            for digest in digests:
                digest.update(block)
    return [digest.hexdigest() for digest in digests]


def sha256_of(path: str | Path) -> str:
    return file_hashes(path)[0]
