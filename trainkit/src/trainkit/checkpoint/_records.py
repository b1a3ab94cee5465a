"""What names a checkpoint, and the record that commits one rank's part of it."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict

FORMAT = 1

_FOLDER = re.compile(r"step-(\d+)(?:-branch-(\d+))?")
_FILE = re.compile(r"rank-(\d+)\.(?:pt|json|patch|[ab])(?:\.\w+)?")


class CheckpointError(RuntimeError):
    """Saving or resuming would be wrong."""


class AnotherRankFailed(CheckpointError):
    """Names the rank, and never repeats its error, so that a log tells whose fault it was."""


class NonFiniteError(ArithmeticError):
    """The state holds NaN or infinity, and was not saved."""


class Key(NamedTuple):
    """The greater is the newer."""

    branch: int  # goes up when a user goes back to an earlier step
    step: int
    attempt: int  # two attempts can each leave part of the same step

    @property
    def folder(self) -> str:
        name = f"step-{self.step:09d}"
        if self.branch:
            name += f"-branch-{self.branch}"
        return name

    @property
    def branch_and_step(self) -> tuple[int, int]:
        """What its folder's name holds. All attempts at one step share that folder."""
        return self.branch, self.step


class Checks(TypedDict, total=False):
    """What proves a part whole. Each tier writes its own keys."""

    sha256: str  # on disk and in S3: of the .pt file
    layout: Sequence[tuple[str, list[int], int, int]]  # in memory: each tensor's Placement
    crc32: list[int]  # in memory: of each tensor
    skeleton_crc32: int  # in memory: of all but the tensors


class Record(NamedTuple):
    """Stored as one flat JSON object, with the fields of `key` and `checks` beside the others."""

    key: Key
    ranks: int  # the world size
    # The same for all attempts since a supervised run was last started by request.
    # None without a supervisor.
    launch: str | None
    checks: Checks
    run: str | None = None  # None in the records of trainkit 0.1
    buddy_distance: int | None = None  # the patch beside it is that of the rank so far before

    def packed(self) -> bytes:
        fields = self._asdict()
        del fields["key"], fields["checks"]
        stored = {"format": FORMAT, **self.key._asdict(), **fields, **self.checks}
        return json.dumps(stored).encode()

    @classmethod
    def parsed(cls, content: bytes, where: object) -> Record | None:
        """None if it is damaged."""
        try:
            stored = json.loads(content)
            if stored.pop("format") > FORMAT:
                raise CheckpointError(f"A later trainkit wrote {where}")
            key = Key(*(int(stored.pop(name)) for name in Key._fields))
            return cls(
                key=key,
                ranks=int(stored.pop("ranks")),
                launch=stored.pop("launch"),
                run=stored.pop("run", None),
                buddy_distance=stored.pop("buddy_distance", None),
                checks=stored,
            )
        except (ValueError, KeyError, TypeError, AttributeError):
            return None

    @classmethod
    def unpacked(cls, content: bytes, where: object) -> Record | None:
        """As `parsed`, with a warning if it is damaged."""
        record = cls.parsed(content, where)
        if record is None:
            warn(f"Skipping {where}, which is damaged")
        return record


class Part(NamedTuple):
    """One rank's share of a checkpoint."""

    rank: int
    record: Record


def file_name(rank: int, suffix: str) -> str:
    return f"rank-{rank:05d}.{suffix}"


def ranks_in(folder: Path) -> set[int]:
    """The ranks that have a file there, whole or not."""
    try:
        names = os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return set()
    ranks = set()
    for name in names:
        if found := _FILE.fullmatch(name):
            ranks.add(int(found[1]))
    return ranks


def branch_and_step(folder: str) -> tuple[int, int]:
    found = _FOLDER.fullmatch(folder)
    if found is None:
        raise ValueError(f"{folder} is no checkpoint")
    return int(found[2] or 0), int(found[1])


def is_checkpoint(folder: str) -> bool:
    return bool(_FOLDER.fullmatch(folder))


def obsolete(folders: Iterable[str], whole: Iterable[Key], keep: int) -> list[str]:
    """The folders that `keep` whole ones have overtaken.

    A branch overtakes only the steps that it has reached.
    """
    kept = sorted({key.branch_and_step for key in whole})[-keep:]
    if len(kept) < keep:
        return []
    newest = kept[-1]
    _newest_branch, newest_step = newest
    overtaken = []
    for name in filter(is_checkpoint, folders):
        branch, step = branch_and_step(name)
        if (branch, step) in kept:
            continue
        if (branch, step) < newest and step <= newest_step:
            overtaken.append(name)
    return overtaken


def warn(message: str) -> None:
    """A supervisor passes on the lines that start like this."""
    sys.stderr.write(f"WARNING trainkit: {message}\n")
    sys.stderr.flush()
