"""Which hosts can give each part of a save. Nothing here does anything."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from .protocol import EMPTY_PART, Opened, Save

# After one relaunch every host has every part, and every host is told the sources of each.
_MOST_OFFERED = 16


class Sources(NamedTuple):
    """The hosts that have one part."""

    whole: list[str]
    stored: list[str]  # no write to their folders can spoil it

    def offered(self) -> list[str]:
        if len(self.whole) <= _MOST_OFFERED:
            return self.whole
        surest_first = dict.fromkeys([*self.stored, *self.whole])
        return list(surest_first)[:_MOST_OFFERED]


def sources_of(save: Save, opened: Mapping[str, Opened]) -> dict[str, Sources]:
    """By the id of each of its parts that is not empty."""
    sources = {part_id: Sources([], []) for part_id in save["parts"] if part_id != EMPTY_PART}
    for host, has in opened.items():
        for part_id in sources.keys() & has["parts"]:
            sources[part_id].whole.append(host)
        for part_id in sources.keys() & has["stored"]:
            sources[part_id].stored.append(host)
    return sources
