"""Who waits for whom, across all process groups."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import NamedTuple

from .protocol import Collective, Group, members_of
from .stacks import call_to_peers, main_frames
from .work import Activity

_PEER = re.compile(r"(?:->|<-)(\d+)$")  # its place in the group
_OF_ONE_SHAPE = ("all_reduce", "broadcast", "reduce")  # the others may differ from rank to rank


class GroupId(NamedTuple):
    name: str
    backend: str
    ranks: tuple[tuple[int, ...], ...]


class Meeting(NamedTuple):
    """The collective of one number in one group, whatever each rank takes it to be."""

    group: GroupId
    number: int


class Waiting(NamedTuple):
    """What one rank waits in."""

    group: Group
    collective: Collective

    @property
    def meeting(self) -> Meeting:
        return Meeting(_id_of(self.group), self.collective["number"])

    @property
    def operation(self) -> str:
        """What all ranks of a meeting must agree on."""
        name = self.collective["name"]
        if name in _OF_ONE_SHAPE:
            return f"{name} {self.collective['sizes']}"
        return name


class Waits:
    def __init__(self, ranks: dict[int, Activity]) -> None:
        self.waiting: dict[int, Waiting] = {}  # by rank, the wait that holds up its others
        self.free: set[int] = set()  # the ranks that wait for nobody
        self.awaited: set[int] = set()  # those that have not arrived where another waits
        self._groups: dict[GroupId, dict[int, Group]] = defaultdict(dict)  # as each rank has it
        for rank, activity in ranks.items():
            for group in activity.seen["groups"]:
                self._groups[_id_of(group)][rank] = group

        self._missing: dict[Meeting, set[int]] = {}
        for rank, activity in ranks.items():
            self._note(rank, activity)

    def are_all_in(self, meeting: Meeting) -> bool:
        """Whether each member either waits there, or has come through."""
        groups = self._groups[meeting.group]
        for member in self._members(meeting.group):
            if member in groups and groups[member]["completed"] >= meeting.number:
                continue
            if member not in self.waiting or self.waiting[member].meeting != meeting:
                return False
        return True

    def waiting_for(self, culprits: set[int]) -> list[int]:
        """The ranks that wait for these themselves, and not through others."""
        ranks = []
        for rank, wait in self.waiting.items():
            missing = _peers_of(wait) if wait.collective["is_p2p"] else self._missing[wait.meeting]
            if not culprits.isdisjoint(missing):
                ranks.append(rank)
        return ranks

    def _note(self, rank: int, activity: Activity) -> None:
        waits = []
        for group in activity.seen["groups"]:
            if group["waits_in"]:
                waits.append(Waiting(group, group["waits_in"]))
        if activity.is_blocked or activity.is_in_empty_loop:
            self.free.add(rank)  # whatever it has enqueued, that is not what holds it
        elif waits:
            # A receive may have been posted long before it is needed.
            self.waiting[rank] = min(
                waits, key=lambda each: (each.collective["is_p2p"], -each.collective["age"])
            )
            for wait in waits:
                self._follow(wait)
        elif not call_to_peers(main_frames(activity.seen)):
            self.free.add(rank)

    def _follow(self, wait: Waiting) -> None:
        if wait.collective["is_p2p"]:
            self.awaited.update(_peers_of(wait))
            return
        meeting = wait.meeting
        if meeting in self._missing:
            return
        groups = self._groups[meeting.group]
        missing = set()
        for member in self._members(meeting.group):
            if member not in groups or groups[member]["enqueued"] < meeting.number:
                missing.add(member)
        self._missing[meeting] = missing
        self.awaited |= missing

    def _members(self, group_id: GroupId) -> list[int]:
        groups = self._groups[group_id]
        return members_of(next(iter(groups.values()))) or list(groups)


def _id_of(group: Group) -> GroupId:
    return GroupId(group["name"], group["backend"], tuple(map(tuple, group["ranks"])))


def _peers_of(wait: Waiting) -> list[int]:
    """Empty if the name does not tell, as for a batch of sends and receives."""
    named = _PEER.search(wait.collective["name"])
    if not named:
        return []
    place = int(named[1])
    return members_of(wait.group)[place : place + 1]
