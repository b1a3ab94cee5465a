"""What a run's earlier pauses and hangs mean for the present one."""

from __future__ import annotations

from ..journal import Attempt

_LEAST_LIMIT = 300  # seconds
PAUSES_IN_A_LIMIT = 3
_HANGS_THAT_KEEP_STACKS = 5


def longest_pause(attempts: list[Attempt]) -> float:
    return max((attempt.longest_pause for attempt in attempts), default=0)


def plain_limit(attempts: list[Attempt]) -> float:
    """The seconds beyond which a pause is unlike any that the run has survived."""
    return max(_LEAST_LIMIT, PAUSES_IN_A_LIMIT * longest_pause(attempts))


def default_limit(attempt: Attempt, earlier: list[Attempt], place: str) -> float:
    """The seconds for which the attempt may hang at this place."""
    limit = plain_limit([*earlier, attempt])
    for each in earlier:
        if each.cause != "stall":
            continue
        is_same_line = bool(place) and each.hang is not None and each.hang["place"] == place
        if is_same_line or each.last_step == attempt.last_step:
            limit *= 2  # ending it there may have been a wrong guess
    return limit


def hung_on(attempt: Attempt) -> str | None:
    """The host, if the attempt ended in a hang that was put down to one."""
    hang = attempt.hang
    if hang is None or hang["cleared"] or hang["host"] != attempt.host:
        return None
    return attempt.host


def wrongly_blamed(attempts: list[Attempt]) -> list[str]:
    """If the last attempt's hang has followed its rank, the hosts that it hung on before."""
    last = attempts[-1]
    host = hung_on(last)
    if host is None:
        return []
    node_rank = last.hosts.index(host)
    hosts = []
    for attempt in attempts[:-1]:
        other = hung_on(attempt)
        if other and other != host and attempt.hosts.index(other) == node_rank:
            hosts.append(other)
    return hosts


def is_named_again(attempts: list[Attempt]) -> bool:
    """Whether the last attempt's host has hung before, in a way that other hosts do not."""
    last = attempts[-1]
    if wrongly_blamed(attempts):
        return False
    here = 0
    elsewhere = 0
    for attempt in attempts:
        host = hung_on(attempt)
        if host == last.host:
            here += 1
        elif host and _place_of(attempt) == _place_of(last):
            elsewhere += 1
    return here >= 2 * (elsewhere + 1)


def forget_old_stacks(attempts: list[Attempt]) -> None:
    """The journal is written every second, so it must stay small."""
    hangs = [attempt.hang for attempt in attempts if attempt.hang]
    for hang in hangs[:-_HANGS_THAT_KEEP_STACKS]:
        hang["stacks"] = []
        hang["nccl_view"] = []


def _place_of(attempt: Attempt) -> str | None:
    return attempt.hang["place"] if attempt.hang else None
