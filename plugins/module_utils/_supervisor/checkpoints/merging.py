"""Joins a save's parts into the folder that one host is to have. Nothing here does anything."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from .protocol import Entry, Part


class Wanted(NamedTuple):
    entry: Entry
    borrowed: bool  # another node rank wrote it, and will keep it safe


def folder_for(parts: Sequence[Part], own_parts: Collection[int]) -> dict[str, Wanted]:
    """Every rank's files, and the logs of this host's own parts.

    Where several node ranks wrote one path, each gets its own back, and the others get the first.
    """
    best: dict[str, tuple[tuple[bool, bool], Wanted]] = {}
    for writer, part in enumerate(parts):
        is_own = writer in own_parts
        for path, entry in part.items():
            if entry["role"] == "log" and not is_own:
                continue
            merit = (entry["written"], is_own)
            if path not in best or merit > best[path][0]:
                best[path] = (merit, Wanted(entry, borrowed=not is_own))
    wanted = {path: choice for path, (_merit, choice) in best.items()}
    # One host's file may have the name of another's folder.
    not_folders = {path for path, each in wanted.items() if each.entry["kind"] != "folder"}
    return {path: each for path, each in wanted.items() if not_folders.isdisjoint(parents_of(path))}


def without(wanted: dict[str, Wanted], paths: Collection[str]) -> dict[str, Wanted]:
    """Less these paths, and all that is below them."""
    unwanted = set(paths)
    return {
        path: each
        for path, each in wanted.items()
        if path not in unwanted and unwanted.isdisjoint(parents_of(path))
    }


def parents_of(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path
