"""Why no rank moves, and whose fault that is. Nothing here does anything."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable
from typing import Literal, NamedTuple

from .stacks import lines_of, main_frames
from .waits import Meeting, Waits
from .work import Activity

Kind = Literal[
    "stuck",  # the culprits wait for nobody
    "gone",  # they have exited, and others wait for them
    "idle",  # no rank waits for another, and none stands out
    "different",  # all wait, in collectives that cannot meet; the culprits are the odd ones
    "same",  # the culprits have all arrived in a collective, which does not complete
]


class Working(NamedTuple):
    rank: int
    how: str


class Diagnosis(NamedTuple):
    kind: Kind
    culprits: list[int]  # in order; empty if none stands out


def who_works(ranks: dict[int, Activity], waits: Waits) -> Working | None:
    """One working rank is enough, as the others may well be waiting for it in ways of their own."""
    for rank, activity in ranks.items():
        how = None
        if rank in waits.free:
            how = activity.work()
        elif activity.roams:
            how = "computes"
        elif not waits.free:
            how = activity.bulk_work()  # a gather of a whole checkpoint, say
        if how:
            return Working(rank, how)
    return None


def diagnosis_of(ranks: dict[int, Activity], waits: Waits, exited: Collection[int]) -> Diagnosis:
    """For ranks of which none works."""
    at_the_end_of_a_chain = waits.free & waits.awaited
    if at_the_end_of_a_chain:
        return Diagnosis("stuck", _likeliest(at_the_end_of_a_chain, ranks))
    gone = waits.awaited.intersection(exited)
    if gone:
        return Diagnosis("gone", sorted(gone))
    unfinished = _unfinished_collectives(waits)
    if unfinished:
        return unfinished
    if not waits.free:
        odd = _odd_ones(ranks, lambda rank: _wait_of(rank, ranks, waits))
        return Diagnosis("different", odd)

    culprits = _likeliest(waits.free, ranks)
    if len(culprits) == len(ranks) > 1:
        return Diagnosis("idle", [])
    return Diagnosis("stuck", culprits)


def _likeliest(candidates: set[int], ranks: dict[int, Activity]) -> list[int]:
    """Of ranks that wait for nobody that we know of, some may still wait for the others."""
    trapped = [rank for rank in sorted(candidates) if _is_trapped(ranks[rank])]
    if trapped:
        return trapped
    odd = _odd_ones(candidates, lambda rank: lines_of(main_frames(ranks[rank].seen)))
    if odd and len(candidates) == len(ranks):
        return odd
    return sorted(candidates)


def _is_trapped(activity: Activity) -> bool:
    return activity.is_blocked or activity.holds_gil or activity.is_in_empty_loop


def _unfinished_collectives(waits: Waits) -> Diagnosis | None:
    """Those that lack no member."""
    meetings: dict[Meeting, list[int]] = defaultdict(list)
    for rank, wait in sorted(waits.waiting.items()):
        if not wait.collective["is_p2p"]:
            meetings[wait.meeting].append(rank)

    arrived = []
    for meeting, members in meetings.items():
        if not waits.are_all_in(meeting):
            continue
        if len({waits.waiting[rank].operation for rank in members}) > 1:
            odd = _odd_ones(members, lambda rank: waits.waiting[rank].operation)
            return Diagnosis("different", odd)
        arrived += members
    if not arrived:
        return None
    return Diagnosis("same", sorted(arrived))


def _wait_of(rank: int, ranks: dict[int, Activity], waits: Waits) -> Hashable:
    if rank in waits.waiting:
        return waits.waiting[rank].meeting
    return lines_of(main_frames(ranks[rank].seen))


def _odd_ones(ranks: Collection[int], trait: Callable[[int], Hashable]) -> list[int]:
    """Those that differ from the majority. Empty if there is no majority."""
    alike = defaultdict(set)
    for rank in ranks:
        alike[trait(rank)].add(rank)
    usual = max(alike.values(), key=len)
    if len(usual) <= len(ranks) / 2:
        return []
    return sorted(set(ranks) - usual)
