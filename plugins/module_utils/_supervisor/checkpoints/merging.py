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
    wanted: dict[str, Wanted] = {}
    for node_rank, part in enumerate(parts):
        is_own = node_rank in own_parts
        for path, entry in part.items():
            if entry["role"] == "log" and not is_own:
                continue
            candidate = Wanted(entry, borrowed=not is_own)
            if path not in wanted or _merit(candidate) > _merit(wanted[path]):
                wanted[path] = candidate
    return _without_children_of_files(wanted)


def without(wanted: dict[str, Wanted], paths: Collection[str]) -> dict[str, Wanted]:
    """Less these paths, and all that is below them."""
    unwanted = set(paths)
    kept = {}
    for path in wanted:
        if path not in unwanted and unwanted.isdisjoint(parents_of(path)):
            kept[path] = wanted[path]
    return kept


def entries_of(wanted: dict[str, Wanted]) -> Part:
    return {path: wanted[path].entry for path in wanted}


def _merit(candidate: Wanted) -> tuple[bool, bool]:
    """What a script wrote comes before what was only found, and then this host's own."""
    return candidate.entry["written"], not candidate.borrowed


def _without_children_of_files(wanted: dict[str, Wanted]) -> dict[str, Wanted]:
    """One host's file may have the name of another's folder."""
    files = {path for path in wanted if wanted[path].entry["kind"] != "folder"}
    kept = {}
    for path in wanted:
        if files.isdisjoint(parents_of(path)):
            kept[path] = wanted[path]
    return kept


def parents_of(path: str) -> Iterator[str]:
    """For "a/b/c", "a/b" and then "a"."""
    while path := path.rpartition("/")[0]:
        yield path
