"""Decides who does what in a transfer, from what each node has.

A large fleet is cut into groups, and the nodes of a group exchange their shares among themselves.
Only the first group fetches from the holders or the origin. In any other, a node gets its share
from the node that has the same share in the first. So no node deals with all the others.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ...module_utils._common.findings import FindingDict
from ...module_utils._dataset.protocol import HeldVersion, Inspection, Role

# As many holders serve as there are receivers, or this many if that is more. Others would only
# cost time to start.
_HOLDERS_FOR_A_FEW = 4
_PLANNERS = 2  # one may be dead
_GROUP = 32  # nodes at least, where there are several groups; and the most owners of one


@dataclass(frozen=True)
class Wanted:
    """The version that all nodes should have. It has a `digest`, a `source`, or both."""

    is_archive: bool
    source: str | None = None  # the origin's fingerprint
    digest: str | None = None  # of the tree, where a checksum pins it; then it alone counts
    warnings: list[FindingDict] = field(default_factory=list)  # from the origin's listing

    def matches(self, held: HeldVersion) -> bool:
        if self.digest:
            return held["digest"] == self.digest
        return held["source"] == self.source


def current_version(inspection: Inspection, wanted: Wanted) -> HeldVersion | None:
    """What the node holds, if that is whole and is what is wanted."""
    held = inspection["held"]
    if held is None or held["damaged"]:
        return None
    return held if wanted.matches(held) else None


def roles(nodes: Mapping[str, Inspection], wanted: Wanted, *, peers: bool) -> dict[str, Role]:
    """A role for each node that has work: to receive, to serve, or only to clean up."""
    digests = {}  # of the nodes that have the dataset
    receivers = []
    assigned = {}
    for host, inspection in nodes.items():
        version = current_version(inspection, wanted)
        if version is None:
            receivers.append(host)
            continue
        digests[host] = version["digest"]
        if inspection["needs_cleanup"]:
            assigned[host] = _without_peers(receivers=[])

    if peers and receivers:
        assigned.update(_with_peers(nodes, receivers, digests, wanted))
    else:
        for host in receivers:
            assigned[host] = _without_peers(receivers=[host])
    return assigned


def members(role: Role) -> list[str]:
    return [*role["holders"], *role["receivers"]]


def _without_peers(receivers: list[str]) -> Role:
    return Role(
        receivers=receivers, holders=[], owners=receivers, planners=[], chain=[], digest=None
    )


def _with_peers(
    nodes: Mapping[str, Inspection],
    receivers: list[str],
    digests: dict[str, str],
    wanted: Wanted,
) -> dict[str, Role]:
    # A node with someone else's folder at `dest` only compares, so it has no files to serve.
    foreign = {host for host in receivers if nodes[host]["foreign"]}
    receivers = sorted(receivers, key=lambda host: host in foreign)
    holders = list(digests)[: max(min(len(receivers), _GROUP), _HOLDERS_FOR_A_FEW)]
    digest = digests[holders[0]] if holders else None

    # One node unpacks an archive, and is then the holder for the others.
    unpacker = None
    if wanted.is_archive and not holders:
        unpacker = receivers.pop(0)
        holders = [unpacker]

    first_group, *other_groups = _groups(receivers, foreign)
    chain = []
    if unpacker:
        chain = [unpacker, *(host for host in first_group if host not in foreign)]
    shared = Role(
        receivers=first_group,
        holders=holders,
        owners=[host for host in first_group[:_GROUP] if host not in foreign],
        planners=holders[:_PLANNERS] or first_group[:1],
        chain=chain,
        digest=digest,
    )
    assigned = dict.fromkeys(members(shared), shared)
    if unpacker:
        assigned[unpacker] = Role(
            receivers=[unpacker, *first_group],
            holders=[],
            owners=[unpacker],
            planners=[unpacker],
            chain=chain,
            digest=None,
        )
    for group in other_groups:
        _attach(group, shared, assigned)
    return assigned


def _groups(receivers: list[str], foreign: set[str]) -> list[list[str]]:
    """At least one. Where there are several, each starts with _GROUP nodes that can be owners."""
    number = max((len(receivers) - len(foreign)) // _GROUP, 1)
    groups = [receivers[index * _GROUP : (index + 1) * _GROUP] for index in range(number)]
    for index, host in enumerate(receivers[number * _GROUP :]):
        groups[index % number].append(host)
    return groups


def _attach(group: list[str], first_group: Role, assigned: dict[str, Role]) -> None:
    """Gives each node of `group` its role, and makes it known to the node that feeds it."""
    feeders = first_group["owners"]
    for position, host in enumerate(group):
        feeder = feeders[position % len(feeders)]
        assigned[host] = Role(
            receivers=group,
            holders=[feeder],
            owners=group[: len(feeders)],
            planners=[group[0], feeder],
            chain=[],
            digest=first_group["digest"],
        )
        feeding = assigned[feeder].copy()
        feeding["receivers"] = [*feeding["receivers"], host]
        assigned[feeder] = feeding
