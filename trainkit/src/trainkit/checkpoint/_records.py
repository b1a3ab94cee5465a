"""What names a checkpoint, and the record that commits one rank's part of it."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

FORMAT = 1

_FOLDER = re.compile(r"step-(\d+)(?:-branch-(\d+))?")


class CheckpointError(RuntimeError):
    """Saving or resuming would be wrong."""


class NonFiniteError(ArithmeticError):
    """The state holds NaN or infinity, and was not saved."""


class Key(NamedTuple):
    """The greater is the newer."""

    branch: int  # goes up when a user goes back to an earlier step
    step: int
    attempt: int  # two attempts can each leave part of the same step

    @property
    def folder(self) -> str:
        return f"step-{self.step:09d}" + (f"-branch-{self.branch}" if self.branch else "")


class Record(NamedTuple):
    key: Key
    ranks: int
    launch: str | None  # the same for all attempts since a supervised run was last started by request
    checks: dict[str, Any]

    def packed(self) -> bytes:
        head = {"format": FORMAT, **self.key._asdict(), "ranks": self.ranks, "launch": self.launch}
        return json.dumps({**head, **self.checks}).encode()

    @classmethod
    def unpacked(cls, content: bytes, where: object) -> Record | None:
        try:
            stored = json.loads(content)
            if stored.pop("format") > FORMAT:
                raise CheckpointError(f"A later trainkit wrote {where}")
            key = Key(*(int(stored.pop(name)) for name in Key._fields))
            return cls(key, stored.pop("ranks"), stored.pop("launch"), stored)
        except (ValueError, KeyError, TypeError, AttributeError):
            warn(f"Skipping {where}, which is damaged")
            return None


def file_name(rank: int, suffix: str) -> str:
    return f"rank-{rank:05d}.{suffix}"


def is_checkpoint(folder: str) -> bool:
    return bool(_FOLDER.fullmatch(folder))


def obsolete(folders: Iterable[str], whole: Iterable[Key], keep: int) -> list[str]:
    """The folders that `keep` whole ones have overtaken. A branch overtakes only the steps that it has reached."""
    kept = sorted({key[:2] for key in whole})[-keep:]
    places = {name: (int(found[2] or 0), int(found[1])) for name in folders if (found := _FOLDER.fullmatch(name))}
    if len(kept) < keep:
        return []
    return [name for name, at in places.items() if at < kept[-1] and at[1] <= kept[-1][1] and at not in kept]


def warn(message: str) -> None:
    """A supervisor passes on the lines that start like this."""
    sys.stderr.write(f"WARNING trainkit: {message}\n")
    sys.stderr.flush()
