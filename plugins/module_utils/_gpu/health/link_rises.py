"""How the ports' error counters rose from one look to the next. Nothing here does anything."""

from __future__ import annotations

from typing import TypedDict

REMEMBERED_HOURS = 24  # for so long after it was seen, a rise is reported
HOUR = 3600

_SHORTEST_SPAN = 300  # seconds; rises within it are stored as one, which bounds their number


class Reading(TypedDict):
    """One counter of one port, at one look."""

    port: str  # as mlx5_0:1
    counter: str  # link_downed or symbol_error
    adapter: str  # differs after the adapter was swapped
    boot_id: str
    time: float
    value: int
    is_saturated: bool  # it has reached its highest value, and stays there


class Rise(TypedDict):
    """The counter rose at some time between two looks."""

    since: float
    until: float
    amount: int


class Series(TypedDict):
    last: Reading
    compared_since: float | None  # None if the last reading had no earlier one to go by
    rises: list[Rise]  # the oldest first


class Snapshot(TypedDict):
    time: float
    readings: list[Reading]


class Maintenance(TypedDict):
    """Stored by node_maintenance and repair. Each user's next look takes it in."""

    ended: Snapshot | None  # the last maintenance that has ended
    began: Snapshot | None  # the one that is under way


class Memory(TypedDict):
    """Stored by each look, for the next."""

    series: dict[str, Series]  # by key_of
    cleared_at: float | None  # the end of the last maintenance that was taken in


def key_of(port: str, counter: str) -> str:
    return f"{port} {counter}"


def after_look(memory: Memory, maintenance: Maintenance, readings: list[Reading]) -> Memory:
    """A counter that is not among the readings keeps its last one, as a pod may hide a port."""
    series = dict(memory["series"])
    cleared_at = memory["cleared_at"]

    ended = maintenance["ended"]
    if ended and ended["time"] != cleared_at:
        series = {}
        cleared_at = ended["time"]
        for reading in ended["readings"]:
            _add(series, reading, is_explained=True)

    began = maintenance["began"]
    if began:
        # What rose before the maintenance is not explained by it.
        for reading in began["readings"]:
            known = series.get(key_of(reading["port"], reading["counter"]))
            if known is None or known["last"]["adapter"] != reading["adapter"]:
                continue
            if known["last"]["time"] < reading["time"]:
                _add(series, reading, is_explained=False)

    for reading in readings:
        _add(series, reading, is_explained=began is not None)
    return Memory(series=series, cleared_at=cleared_at)


def joined(rises: list[Rise]) -> Rise:
    """`rises` is not empty, and has the oldest first."""
    amount = sum(rise["amount"] for rise in rises)
    return Rise(since=rises[0]["since"], until=rises[-1]["until"], amount=amount)


def latest_excess(rises: list[Rise], most_an_hour: int) -> Rise | None:
    """The latest span that must hold an hour with more than so many, wherever they fell in it.

    A span of under an hour counts as a whole one. So two errors in a second are no rate.
    """
    for last in reversed(range(len(rises))):
        amount = 0
        for first in reversed(range(last + 1)):
            amount += rises[first]["amount"]
            hours = (rises[last]["until"] - rises[first]["since"]) / HOUR
            if amount > most_an_hour * max(hours, 1):
                return joined(rises[first : last + 1])
    return None


def _add(series: dict[str, Series], reading: Reading, *, is_explained: bool) -> None:
    key = key_of(reading["port"], reading["counter"])
    known = series.get(key)
    if known is None or known["last"]["adapter"] != reading["adapter"]:
        series[key] = Series(last=reading, compared_since=None, rises=[])
        return

    now = reading["time"]
    last = known["last"]
    # A reboot mends no cable, so earlier rises outlast it.
    rises = [rise for rise in known["rises"] if now - rise["until"] < REMEMBERED_HOURS * HOUR]
    amount = reading["value"] - last["value"]
    # A reboot or a reset of the adapter takes the link down itself, and may count that.
    was_reset = amount < 0 or reading["boot_id"] != last["boot_id"]
    if was_reset or is_explained:
        series[key] = Series(last=reading, compared_since=None, rises=rises)
        return

    since = min(last["time"], now)  # the clock may have been set back
    if amount:
        rises.append(Rise(since=since, until=now, amount=amount))
        last_two = joined(rises[-2:])
        if 0 <= now - last_two["since"] <= _SHORTEST_SPAN:
            rises[-2:] = [last_two]
    series[key] = Series(last=reading, compared_since=since, rises=rises)
