"""Gets the plan and the files for one node: from peers where it can, and else from the origin."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from .._common.findings import FleetError
from .._common.text import some
from .checksums import Checksum
from .download import shown
from .incoming import Incoming
from .meter import Meter
from .origins import is_archive, origin_of
from .peer_client import Peers
from .plan import Plan
from .protocol import Swarm
from .spec import Spec
from .store import Store

_STREAMS = 4  # requests to peers at once
_ROUNDS_OF_HOLDERS = 2  # one holder may be dead or wrong


class _PeerRequest(NamedTuple):
    peer: str
    paths: list[str]


class Fetcher:
    """Only `from_origin` fails for a file that does not come. With peers it just stays missing."""

    def __init__(self, spec: Spec, swarm: Swarm, store: Store, meter: Meter, peers: Peers) -> None:
        self._spec = spec
        self._swarm = swarm
        self._store = store
        self._peers = peers
        self._origin = origin_of(spec, store, meter)
        self.plan_is_from_origin = False
        # The digest that the user asks for. An archive's checksum is that of its file instead.
        self.pinned_digest: Checksum | None = None
        if spec["checksum"] and not is_archive(spec):
            self.pinned_digest = Checksum.parse(spec["checksum"])

    def plan(self) -> Plan:
        plan = self._plan_from_peers()
        if plan:
            return plan
        self.plan_is_from_origin = True
        return self._listing_from_inspection() or self._origin.plan()

    def from_upstream(self, paths: list[str], incoming: Incoming) -> None:
        """From the holders, and what they do not deliver from the origin."""
        # If no holder could give the plan, none is asked for files.
        if not self.plan_is_from_origin:
            self._from_holders(paths, incoming)
        self.from_origin(incoming.missing(paths), incoming)

    def from_other_owners(self, shares: dict[str, list[str]], incoming: Incoming) -> None:
        """Each node starts with the owner after it, so that none is asked by all at once."""
        me = self._swarm["me"]
        after_me = sorted(owner for owner in shares if owner > me)
        before_me = sorted(owner for owner in shares if owner < me)
        requests = [_PeerRequest(owner, shares[owner]) for owner in after_me + before_me]
        self._from_peers(requests, incoming)

    def from_origin(self, paths: list[str], incoming: Incoming) -> None:
        """Raises FleetError unless all of these files arrive as the plan has them."""
        if not paths:
            return
        is_pinned = self.pinned_digest is not None  # then the digest checks every file at the end
        arrived = self._origin.fetch(paths, incoming)
        incoming.accept_all(arrived, from_origin=True, skip_md5=is_pinned)

        wrong = incoming.missing(paths)
        if not wrong and not is_pinned:
            wrong = self._changed_since_listed(paths, incoming.plan)
            incoming.drop(wrong)
        if wrong:
            raise FleetError(
                "origin_changed",
                f"{shown(self._spec['src'])} changed during the copy, "
                f"or {some(map(repr, wrong), 3)} arrived damaged. Nothing was changed.",
                "Run again once it is at rest. "
                "If its bucket is encrypted with KMS, set s3.etag_is_md5 to false.",
            )

    def _plan_from_peers(self) -> Plan | None:
        for peer in self._swarm["planners"]:
            if peer == self._swarm["me"]:
                continue
            plan = self._peers.plan_from(peer)
            wanted_digest = self._swarm["digest"]
            if plan and (wanted_digest is None or plan.digest == wanted_digest):
                return plan
        return None

    def _listing_from_inspection(self) -> Plan | None:
        if self._swarm["listed_by"] != self._swarm["me"]:
            return None
        listing = Plan.stored_in(self._store.listing)
        if listing and listing.source == self._swarm["source"]:  # else a failed run left it
            return listing
        return None

    def _from_holders(self, paths: list[str], incoming: Incoming) -> None:
        """Each receiver starts at another holder, and each round moves on by one."""
        holders = self._swarm["holders"]
        my_number = self._swarm["receivers"].index(self._swarm["me"])
        for round_number in range(min(len(holders), _ROUNDS_OF_HOLDERS)):
            missing = incoming.missing(paths)
            requests = []
            for stream in range(_STREAMS):
                holder = holders[(my_number + round_number + stream) % len(holders)]
                requests.append(_PeerRequest(holder, missing[stream::_STREAMS]))
            self._from_peers(requests, incoming)

    def _from_peers(self, requests: list[_PeerRequest], incoming: Incoming) -> None:
        def fetch(request: _PeerRequest) -> None:
            self._peers.fetch(request.peer, incoming.missing(request.paths), incoming)

        with ThreadPoolExecutor(_STREAMS) as threads:
            list(threads.map(fetch, requests))  # `list` raises their errors

    def _changed_since_listed(self, paths: list[str], plan: Plan) -> list[str]:
        """A file without a hash could have been replaced by one of the same size."""
        unhashed = [path for path in paths if not plan.items[path].has_hash]
        if not unhashed:
            return []
        items_now = self._origin.plan().items
        return [path for path in unhashed if items_now.get(path) != plan.items[path]]
