"""Who does what in a transfer, from what each node has."""

from __future__ import annotations

from ...module_utils._common.findings import Json


def is_current(found: Json, wanted: Json) -> bool:
    """`wanted` has the tree's `digest` where a checksum pins it, else the fingerprint of its `source`."""
    held, key = found["held"], "digest" if wanted.get("digest") else "source"
    return bool(held) and not held["damaged"] and held[key] == wanted[key]


def roles(nodes: dict[str, Json], wanted: Json, *, archive: bool, peers: bool) -> dict[str, Json]:
    """For each node that has work: who needs the dataset, who has it, who takes a share, and who knows the plan."""
    have = [host for host, found in nodes.items() if is_current(found, wanted)]
    needy = [host for host in nodes if host not in set(have)]
    work = {host: _alone(host, needs=False) for host in have if nodes[host]["untidy"]}
    if not peers or not needy:
        return {**work, **{host: _alone(host, needs=True) for host in needy}}

    holders = have[: max(len(needy), 4)]  # more would only cost time to start
    digest = nodes[holders[0]]["held"]["digest"] if holders else None
    owners = [host for host in needy if not nodes[host]["foreign"]]
    first = (owners or needy)[0]
    shared = {
        "needy": needy,
        "holders": holders,
        "owners": owners,
        "planners": holders[:2] or [first],
        "digest": digest,
    }
    if holders or not archive:
        return {**work, **dict.fromkeys([*holders, *needy], shared)}
    # An archive comes whole, so one node fetches it and is then upstream to the others.
    behind = {**shared, "holders": [first], "owners": [host for host in owners if host != first]}
    return {**work, **dict.fromkeys(needy, behind), first: {**shared, "owners": [first]}}


def members(role: Json) -> list[str]:
    return [*role["holders"], *role["needy"]]


def _alone(host: str, *, needs: bool) -> Json:
    me = [host] if needs else []
    return {"needy": me, "holders": [], "owners": me, "planners": [], "digest": None}
