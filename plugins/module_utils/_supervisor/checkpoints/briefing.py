"""What each host is told of the run's saves.

A save has an entry for each host. To send the saves to all would grow with the hosts' square.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..protocol import call_to
from .catalog import holders_of_first_part, parts_in
from .folders import Folders
from .protocol import CheckpointCalls, Pointer, Record

_RECORDERS = 32  # of the run's hosts, and as many spares


class Briefing:
    """It is good until a save is added to the catalog."""

    def __init__(self, folders: Folders) -> None:
        self._folders = folders
        self._saves = folders.catalog.saves
        self._wanted = parts_in(self._saves)
        self._pointer: Pointer | None = None
        settings = folders.nodes.settings
        self._recorders: set[str] = set()
        self._recording_disks: set[str] = set()
        self.add_recorders([*_spread(settings["hosts"]), *_spread(settings["spares"])])
        for save in self._saves:
            # No restore can do without one of these, so a save that can be had is also known.
            holders = holders_of_first_part(save)
            self.add_recorders(holders)
            if holders:
                self._pointer = Pointer(number=save["number"], hosts=holders)

    def add_recorders(self, hosts: Sequence[str]) -> None:
        self._recorders.update(hosts)
        self._recording_disks.update(map(self._folders.disk_of, hosts))

    def record_for(self, host: str) -> Record:
        if host in self._recorders or self._folders.disk_of(host) in self._recording_disks:
            return Record(saves=self._saves)
        return Record(saves=[], pointer=self._pointer)

    async def obsolete_on(self, host: str) -> list[str]:
        """The parts that it has, and that no save needs. Raises FleetError."""
        part_ids = await self._folders.ask(host, call_to(CheckpointCalls.part_ids))
        return [part_id for part_id in part_ids if part_id not in self._wanted]


def _spread(hosts: Sequence[str]) -> list[str]:
    """From all over the list, so that no one rack has them all."""
    count = min(len(hosts), _RECORDERS)
    return [hosts[index * len(hosts) // count] for index in range(count)]
