"""Puts slow ranks into findings: one for each host."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..._common.findings import Finding
from ..._common.text import duration, some
from .judging import SLOW, Straggler

_SIGNS_QUOTED = 3
_HOSTS_LISTED = 8
_GOES_ON = "The run goes on."


def findings_of(
    by_host: Mapping[str, Sequence[Straggler]], signs: Mapping[str, Sequence[str]]
) -> list[Finding]:
    """`signs` is what each host shows. It lacks a host that was not looked at."""
    if not _share_a_group(by_host):
        # The stages of a pipeline wait for each other in sends, which cannot be compared.
        roots = [host for host, late in by_host.items() if any(each.is_root for each in late)]
        if not roots:
            return [_one_of_these(by_host, signs)]
        by_host = {host: by_host[host] for host in roots}
    return [_on_host(host, late, signs.get(host)) for host, late in by_host.items()]


def _share_a_group(by_host: Mapping[str, Sequence[Straggler]]) -> bool:
    groups_by_host = []
    for late in by_host.values():
        groups_by_host.append(frozenset().union(*(each.groups for each in late)))
    return not groups_by_host or bool(frozenset.intersection(*groups_by_host))


def _on_host(host: str, late: Sequence[Straggler], signs: Sequence[str] | None) -> Finding:
    verb = "is" if len(late) == 1 else "are"
    message = f"{_ranks(late).capitalize()} on {host} {verb} steadily late. {_cost(late)}"
    fix = "Compare its data and its work with the other ranks'. If they are alike, check the host."
    if signs:
        message += f" On that host: {' '.join(signs[:_SIGNS_QUOTED])}"
        fix = "Mend what the host shows, or move the run off it."
    elif signs is not None:
        message += " The host shows nothing that would slow it."
    return Finding("rank_slow", message, f"{fix} {_GOES_ON}", "warning", host)


def _one_of_these(
    by_host: Mapping[str, Sequence[Straggler]], signs: Mapping[str, Sequence[str]]
) -> Finding:
    hosts = sorted(by_host, key=lambda host: not signs.get(host))[:_HOSTS_LISTED]
    places = [f"{_ranks(by_host[host])} on {host}" for host in hosts]
    if len(by_host) > len(hosts):
        places.append(f"ranks on {len(by_host) - len(hosts)} more hosts")
    worst = [max(late, key=lambda each: each.share) for late in by_host.values()]
    message = (
        f"These are steadily late, to different process groups: {'; '.join(places)}. "
        f"{_cost(worst)} One may be holding up the rest, as in a pipeline."
    )
    for host in hosts:
        if signs.get(host):
            message += f" On {host}: {signs[host][0]}"
    fix = f"Check these hosts, and compare their ranks' work with the others'. {_GOES_ON}"
    return Finding("rank_slow", message, fix, "warning")


def _cost(late: Sequence[Straggler]) -> str:
    worst = max(late, key=lambda each: each.share)
    waited = _duration(worst.share * worst.step_seconds)
    return (
        f"The others wait for about {waited}, which is {worst.share:.0%} of a step of "
        f"{_duration(worst.step_seconds)}; under {SLOW:.0%} is expected."
    )


def _ranks(late: Sequence[Straggler]) -> str:
    ranks = [each.rank for each in late]
    if len(ranks) == 1:
        return f"rank {ranks[0]}"
    if len(ranks) > 2 and ranks[-1] - ranks[0] == len(ranks) - 1:
        return f"ranks {ranks[0]} to {ranks[-1]}"
    return f"ranks {some(map(str, ranks))}"


def _duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return duration(seconds)
