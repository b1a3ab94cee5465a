"""What each host is asked, so that its folder holds a save. Nothing here does anything."""

from __future__ import annotations

from collections import defaultdict

from ..protocol import Call, call_to
from .folders import Folders
from .protocol import EMPTY_PART, CheckpointCalls, Edits, Endpoint, Restored, Save
from .sources import sources_of


class RestorePlan:
    def __init__(
        self, folders: Folders, hosts: list[str], save: Save, edits: dict[str, Edits]
    ) -> None:
        self._folders = folders
        self._edits = edits
        self._edited = paths_in(edits)
        sources = sources_of(save, folders.opened)
        self._offered = {part_id: sources[part_id].offered() for part_id in sources}
        self._part_ids: list[str] = []
        self._own_parts: defaultdict[str, list[int]] = defaultdict(list)  # by disk
        for position, part_id in enumerate(save["parts"]):
            if part_id == EMPTY_PART:
                continue
            # With fewer hosts than the save had, the first ones take over the parts that are left.
            owner = hosts[position % len(hosts)]
            self._own_parts[folders.disk_of(owner)].append(len(self._part_ids))
            self._part_ids.append(part_id)

    def call_for(self, host: str, helper: str | None) -> Call[CheckpointCalls, Restored]:
        """`helper` has been given the save, and is asked first."""
        endpoints: dict[str, list[Endpoint]] = {}
        for part_id, sources in self._offered.items():
            endpoints[part_id] = []
            for source in [helper, *sources]:
                if source and source != host:
                    endpoints[part_id].append(self._folders.opened[source]["endpoint"])
        leave_alone = []
        if host in self._edits:
            leave_alone = self._edits[host]["written"]
        return call_to(
            CheckpointCalls.restore,
            part_ids=self._part_ids,
            own_parts=self._own_parts[self._folders.disk_of(host)],
            endpoints=endpoints,
            leave_out=self._edited,
            leave_alone=leave_alone,
        )


def paths_in(edits: dict[str, Edits]) -> list[str]:
    """Each once, though it was changed on all hosts."""
    paths = []
    for edits_of_host in edits.values():
        paths += edits_of_host["removed"]
        paths += edits_of_host["written"]
    return list(dict.fromkeys(paths))
