"""What the controller, a node and the node's worker say to each other.

1. `node.inspect` gives each node's Inspection.
2. The controller gives each node that has work a Role.
3. `node.start` starts a detached worker, and hands it an Assignment.
4. `node.poll` leaves the worker new Orders and returns its Status, until that has an outcome.

What workers say to each other is in peer_protocol.py.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypedDict

from .._common.findings import Finding, FindingDict
from .spec import Spec


class _Warned(TypedDict, total=False):
    warnings: list[FindingDict]  # about the dataset, and so the same on every node


class Version(_Warned):
    """One version of a dataset, on one node."""

    digest: str  # sha256:HEX, of the whole tree
    files: int
    bytes: int
    path: str  # its folder


class HeldVersion(Version):
    source: str  # the fingerprint of what it was made from
    damaged: list[str]  # the files that are missing, or differ from the manifest


class OriginState(_Warned):
    is_archive: bool
    source: str | None  # its fingerprint; None if a checksum made it needless to list the origin


class Inspection(TypedDict):
    """A node before the transfer."""

    held: HeldVersion | None  # what `dest` shows; None if that has no manifest
    foreign: bool  # `dest` exists, and we did not make it
    needs_cleanup: bool  # it has versions or a spool to remove, or an owner or mode to change
    has_rclone: bool  # also true if the origin needs none
    processor: str  # as `uname -m` prints it
    address: str  # where peers reach it, unless the inventory sets gpu_address
    machine_id: str  # empty if it has none
    origin: OriginState | None  # None unless this node has read the origin for all


class Role(TypedDict):
    """Who does what, as one node is told it. Each list has inventory names."""

    receivers: list[str]  # need the dataset; in a large fleet, only those that it deals with
    holders: list[str]  # have it, or will have it first, and stand in for the origin
    owners: list[str]  # the receivers that may each fetch a share and serve it; see shares.py
    planners: list[str]  # are asked in turn for the list of files, before the origin is
    chain: list[str]  # the node that unpacks, and those that pass its spool on; else empty
    digest: str | None  # that of the holders' version; None if no node has the dataset yet


class Swarm(Role):
    """A node's role, and what it needs to work with the others."""

    id: str  # names the transfer
    me: str
    addresses: dict[str, str]  # of the holders and the receivers
    port: int  # on which each of them serves
    secret: str  # a peer serves only those who have it
    source: str | None  # the origin's fingerprint; None if the origin was not listed
    listed_by: str | None  # the node that has read the origin, and may have kept the listing
    start_grace: int  # seconds that the controller may need to start all the workers


class Assignment(TypedDict):
    """What a worker reads from its stdin."""

    spec: Spec
    swarm: Swarm
    damaged: list[str]  # what the inspection found, which may have hashed every file


@dataclass(frozen=True)
class Orders:
    """The controller's latest word to a worker."""

    time: float  # when it was given, in seconds since the epoch on the node's clock
    grace: float = 0  # seconds that the next word may take, beyond the lease
    all_started: bool = False  # from now on, a peer that refuses connections will never come
    finish: bool = False  # every worker has its outcome, so stop serving


class BytesMoved(TypedDict):
    origin: int
    peers: int


class TransferResult(Version):
    changed: bool


class _Progress(TypedDict):
    expected: int  # bytes to fetch in all; 0 until that is known
    moved: BytesMoved
    serving: bool  # it listens for peers; with an outcome, that it stays for them


class Status(_Progress, total=False):
    """A worker's latest report. Its last one has an outcome, which is one of these two keys."""

    result: TransferResult
    failure: FindingDict


def has_outcome(status: Status | None) -> bool:
    return status is not None and ("result" in status or "failure" in status)


class NodeReply(TypedDict, total=False):
    """What any function of node.py may return. A busy or failed one lacks its usual keys."""

    busy: bool  # another run's transfer is under way, so nothing was done
    findings: list[Finding]


class InspectReply(NodeReply, total=False):
    inspection: Inspection
    lacks_dataset: bool  # beside an error: the node is known to have no whole copy


class RoomReply(NodeReply):
    upload: str  # the path to upload to


class WorkerReply(NodeReply, total=False):
    running: bool
    status: Status | None  # None until the worker's first report


class RemoveReply(NodeReply, total=False):
    changed: bool
