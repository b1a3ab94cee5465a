"""Gets the plan and the files for one node: from peers where it can, and else from the origin."""

from __future__ import annotations

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from .._common.findings import FleetError
from .._common.text import some
from . import disk
from .checksums import Checksum
from .download import shown
from .incoming import Incoming
from .meter import Meter
from .origins import is_archive, origin_of
from .partial_file import Range
from .peer_client import Peers
from .plan import Plan
from .protocol import Swarm
from .spec import Spec
from .split_download import SplitDownload
from .split_file import SplitFile
from .spool import Spool
from .store import Store

_STREAMS = 4  # requests to peers at once
_ROUNDS_OF_HOLDERS = 2  # one holder may be dead or wrong


class _PeerRequest(NamedTuple):
    peer: str
    paths: list[str]


class Fetcher:
    """Only `from_origin` fails for a file that does not come. With peers it just stays missing."""

    def __init__(
        self, spec: Spec, swarm: Swarm, store: Store, meter: Meter, peers: Peers, spool: Spool
    ) -> None:
        self._spec = spec
        self._swarm = swarm
        self._store = store
        self._peers = peers
        self._spool = spool
        split_download = SplitDownload(spec, swarm, store, meter, peers, spool)
        in_ranges = split_download.fetch if split_download.is_of_use() else None
        self._origin = origin_of(spec, store, meter, in_ranges=in_ranges)
        self._planner: str | None = None  # the peer that gave the plan
        self.plan_is_from_origin = False
        # The digest that the user asks for. An archive's checksum is that of its file instead.
        self.pinned_digest: Checksum | None = None
        if spec["checksum"] and not is_archive(spec):
            self.pinned_digest = Checksum.parse(spec["checksum"])

    def plan(self) -> Plan:
        """Until an archive's plan is known, this fills the spool."""
        if self._swarm["me"] in self._swarm["chain"][1:]:
            self._follow_chain()
        plan = self._plan_from_peers()
        if plan:
            return plan
        if self._spool.has_ended:  # the node that unpacks has failed, and this one needs the room
            self._spool.discard()
        self.plan_is_from_origin = True
        return self._listing_from_inspection() or self._origin.plan()

    def from_spool(self, incoming: Incoming) -> None:
        """Takes the files that the plan proves right, if the whole dataset fits. The others go."""
        spooled = defaultdict(list)  # by SHA-256
        for file in self._spool.files:
            spooled[file.sha256].append(file)
        proven = {}
        lacking = {}  # their sizes
        for path in incoming.missing(incoming.plan.items):
            item = incoming.plan.items[path]
            if item.sha256 and spooled.get(item.sha256):
                proven[path] = spooled[item.sha256].pop()
            else:
                lacking[path] = item.size

        if proven:
            self._spool.keep_only(file.place for file in proven.values())
            needed = disk.with_folders(lacking, moved=proven)
            disk.require_room(self._store.root, needed, self._spec["min_free_percent"])
        for path, file in proven.items():
            incoming.move_in(path, file.place, {"sha256": file.sha256})
            incoming.accept(path)
        self._spool.discard()

    def from_upstream(self, paths: list[str], incoming: Incoming) -> None:
        """From the holders, and what they do not deliver from the origin."""
        # If no holder could give the plan, none is asked for files.
        if not self.plan_is_from_origin:
            self._from_holders(paths, incoming)
        self.from_origin(incoming.missing(paths), incoming)

    def range_from_upstream(self, plan: Plan, path: str, part: Range, file: SplitFile) -> None:
        """As `from_upstream`, but a range that the origin no longer has just stays missing."""
        holders = [] if self.plan_is_from_origin else self._swarm["holders"]
        turn = self._position() + part.start // part.size
        for round_number in range(min(len(holders), _ROUNDS_OF_HOLDERS)):
            holder = holders[(turn + round_number) % len(holders)]
            self._peers.fetch_range(holder, plan, path, part, file)
            if file.holds(part):
                return
        self._origin.fetch_ranges(path, [part], file.partial)
        file.count_if_written(part)

    def from_other_owners(self, shares: dict[str, list[str]], incoming: Incoming) -> None:
        """Each node starts with the owner after it, so that none is asked by all at once."""
        owners = list(shares)
        requests = []
        for step in range(len(owners)):
            owner = owners[(self._position() + 1 + step) % len(owners)]
            if owner != self._swarm["me"]:
                requests.append(_PeerRequest(owner, shares[owner]))
        self._from_peers(requests, incoming)

    def hashes_from_planner(self) -> dict[str, str]:
        """The SHA-256 of each split file that the peer who gave the plan has verified."""
        if self._planner is None:
            return {}
        return self._peers.hashes_from(self._planner)

    def from_origin(self, paths: list[str], incoming: Incoming) -> None:
        """Raises FleetError unless all of these files arrive as the plan has them."""
        if not paths:
            return
        is_pinned = self.pinned_digest is not None  # then the digest checks every file at the end
        arrived = self._origin.fetch(paths, incoming)
        incoming.accept_all(arrived, from_origin=True, skip_md5=is_pinned)

        wrong = incoming.missing(paths)
        if not wrong and not is_pinned:
            # A file without a hash could have been replaced by one of the same size.
            unhashed = [path for path in paths if not incoming.plan.items[path].has_hash]
            wrong = self.changed_since_listed(unhashed, incoming.plan)
            incoming.drop(wrong)
        if wrong:
            raise self.origin_changed(wrong)

    def changed_since_listed(self, paths: list[str], plan: Plan) -> list[str]:
        if not paths:
            return []
        if not any(plan.items[path].md5 for path in paths):
            return self._origin.changed(paths, plan)  # which looks up no MD5s
        items_now = self._origin.plan().items
        return [path for path in paths if items_now.get(path) != plan.items[path]]

    def origin_changed(self, paths: list[str]) -> FleetError:
        return FleetError(
            "origin_changed",
            f"{shown(self._spec['src'])} changed during the copy, "
            f"or {some(map(repr, paths), 3)} arrived damaged. Nothing was changed.",
            "Run again once it is at rest. "
            "If its bucket is encrypted with KMS, set s3.etag_is_md5 to false.",
        )

    def _position(self) -> int:
        return self._swarm["receivers"].index(self._swarm["me"])

    def _follow_chain(self) -> None:
        """A node with files of its own waits for the plan, so as to fetch only what it lacks."""
        has_files = self._store.tree() is not None or self._store.incoming.exists()
        if not has_files:
            self._peers.follow_chain(self._spool)
        self._spool.end()

    def _plan_from_peers(self) -> Plan | None:
        for peer in self._swarm["planners"]:
            if peer == self._swarm["me"]:
                continue
            plan = self._peers.plan_from(peer)
            wanted_digest = self._swarm["digest"]
            if plan and (wanted_digest is None or plan.digest == wanted_digest):
                self._planner = peer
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
        my_number = self._position()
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
