"""Where a rank stands in each of its process groups, by the flight recorders' entries."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .pytorch import TorchObject

if TYPE_CHECKING:  # a rank has only this package
    from ...hangs.protocol import Collective, Group

_MOST_SIZES = 4


def groups_in(entries: list[TorchObject], members: dict[str, list[int]], now: int) -> list[Group]:
    """Those that it waits in come first. `now` is the time of day in nanoseconds."""
    by_group: dict[tuple[str, str], list[TorchObject]] = {}
    for entry in entries:
        backend = entry["profiling_name"].partition(":")[0]
        by_group.setdefault((entry["process_group"][0], backend), []).append(entry)

    found: list[Group] = []
    for (name, backend), its_entries in by_group.items():
        pending = [_collective_of(entry, now) for entry in _pending(its_entries)]
        enqueued = max(entry["collective_seq_id"] for entry in its_entries)
        before_pending = [each["number"] - 1 for each in pending if not each["is_p2p"]]
        description = its_entries[0]["process_group"][1]
        group: Group = {
            "name": name,
            "description": "" if description == "undefined" else description,
            "backend": backend,
            "ranks": as_ranges(members.get(name, [])),
            "enqueued": enqueued,
            "completed": min(before_pending, default=enqueued),
            "waits_in": pending[0] if pending else None,
        }
        found.append(group)
    return sorted(found, key=lambda group: group["waits_in"] is None)


def as_ranges(ranks: list[int]) -> list[list[int]]:
    """The start, stop and step of each. A group of a device mesh takes one, however large it is."""
    ranges: list[list[int]] = []
    for rank in sorted(ranks):
        if ranges:
            start, stop, step = ranges[-1]
            last = stop - 1
            if last == start or rank - last == step:
                ranges[-1] = [start, rank + 1, rank - last]
                continue
        ranges.append([rank, rank + 1, 1])
    return ranges


def _pending(entries: list[TorchObject]) -> list[TorchObject]:
    """NCCL's entries for one batch have the same numbers, and only the last learns of its end."""
    pending: dict[tuple[int, int], TorchObject] = {}
    for entry in entries:
        numbers = (entry["collective_seq_id"], entry["p2p_seq_id"])
        if entry["retired"] or entry["state"] == "completed":
            pending.pop(numbers, None)
        else:
            pending.setdefault(numbers, entry)
    return list(pending.values())


def _collective_of(entry: TorchObject, now: int) -> Collective:
    return {
        "name": entry["profiling_name"].partition(":")[2],
        "number": entry["p2p_seq_id"] if entry["is_p2p"] else entry["collective_seq_id"],
        "is_p2p": entry["is_p2p"],
        "sizes": entry["input_sizes"][:_MOST_SIZES],
        "age": round((now - entry["time_created_ns"]) / 1e9, 1),
    }
