"""One node's part in staging a dataset.

The nodes that need it split its files among them. Each fetches its share from upstream, which is
the nodes that have the dataset or else the origin, and the rest from each other. What is still
missing then comes from upstream too. Huge files are shared by ranges.
"""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from dataclasses import replace

from .._common.findings import FleetError
from . import disk
from .access import Access, access_of, set_access
from .download import shown
from .fetcher import Fetcher
from .holding import Holding
from .in_place import accept_in_place
from .incoming import Incoming
from .meter import Meter
from .names import left_out_warnings
from .nesting import require_no_dataset_inside
from .offer import Offer
from .origins import is_archive
from .peer_client import Peers
from .plan import Plan
from .protocol import Swarm, TransferResult
from .range_fetcher import RangeFetcher
from .shares import Shares
from .spec import Spec
from .split_file import SplitFile
from .store import Store


class Transfer:
    def __init__(
        self, spec: Spec, swarm: Swarm, store: Store, meter: Meter, peers: Peers, offer: Offer
    ) -> None:
        self._spec = spec
        self._swarm = swarm
        self._store = store
        self._meter = meter
        self._peers = peers
        self._offer = offer
        self._ranges_folder = store.incoming / "ranges"
        self._fetcher = Fetcher(spec, swarm, store, meter, peers, offer.spool)

    def run(self, known_damage: list[str]) -> TransferResult:
        """Returns once `dest` is the dataset. If it raises, `dest` is still whole or absent."""
        access = access_of(self._spec)
        before = Holding.of(self._store, known_damage=known_damage)
        if self._swarm["me"] in self._swarm["receivers"]:
            try:
                self._receive(before, access)
            finally:
                self._offer.spool.discard()
        elif before:
            self._offer.set_plan(Plan.of_manifest(before.manifest))
            self._offer.set_files(before.tree, before.manifest.entries)
        return self._clean_up(before, access)

    def _receive(self, before: Holding | None, access: Access) -> None:
        self._store.prune(self._spec["keep_versions"])  # first, to make room
        shutil.rmtree(self._store.spool, ignore_errors=True)  # that of a worker that was killed
        plan = self._fetcher.plan()
        self._offer.set_plan(plan)
        if self._store.is_foreign():
            self._offer.set_files(self._store.root, {})  # none, so that no peer waits for them
            self._offer.set_hashes({})
            accept_in_place(self._spec, self._store, plan, self._fetcher)
        else:
            self._stage(plan, before, access)
        self._store.clear_scratch()

    def _stage(self, plan: Plan, before: Holding | None, access: Access) -> None:
        """Puts the new version together, verifies it, and makes it the current one."""
        if before:
            require_no_dataset_inside(self._store, before.manifest.entries)
        is_pinned = self._fetcher.pinned_digest is not None
        incoming = Incoming(self._store.incoming, plan, is_pinned=is_pinned)
        incoming.resume()
        if before and before.tree != self._store.dest:
            self._reuse(before, incoming, access)
        with incoming.flushing():
            self._fetch_missing(incoming)
        self._require_pinned_digest(incoming)
        manifest = incoming.finish(access)

        if before and not before.damaged and manifest.digest == before.manifest.digest:
            self._keep_current_version(before, plan)
            return
        self._store.commit(incoming.root, manifest)
        if before and before.damaged:
            self._store.disown(before.tree)

    def _reuse(self, before: Holding, incoming: Incoming, access: Access) -> None:
        # Hard links cost no space, but share their owner and mode with the old version.
        must_copy = before.manifest.access != access
        if must_copy:
            self._require_room_for_missing(incoming, {})
        incoming.reuse(before, copy=must_copy)

    def _fetch_missing(self, incoming: Incoming) -> None:
        all_paths = list(incoming.plan.items)
        if self._fetcher.plan_is_from_origin and is_archive(self._spec):  # it is unpacked here
            self._fetcher.from_upstream(all_paths, incoming)
            self._offer.set_files(incoming.root, incoming.have)
            return

        self._fetcher.from_spool(incoming)
        shares = self._shares(incoming.plan)
        ranges = RangeFetcher(self._swarm, shares, self._fetcher, self._peers, incoming)
        ranges.resume(self._ranges_folder)
        missing_bytes = self._require_room_for_missing(incoming, ranges.files)
        self._meter.expected = self._meter.total + missing_bytes

        self._fetcher.from_upstream(shares.files.get(self._swarm["me"], []), incoming)
        self._offer.split_files = ranges.files
        self._offer.set_files(incoming.root, incoming.have)
        ranges.fetch()
        self._offer.set_hashes(ranges.verified_hashes())
        self._fetcher.from_other_owners(shares.files, incoming)
        self._fetcher.from_upstream(all_paths, incoming)

    def _shares(self, plan: Plan) -> Shares:
        """A node that is alone with the origin leaves it to the origin how a huge file comes."""
        is_alone = len(self._swarm["receivers"]) == 1 and not self._swarm["holders"]
        has_ranges_to_resume = self._ranges_folder.exists()
        shares = Shares.of(plan, self._swarm["owners"], split=has_ranges_to_resume or not is_alone)
        self._peers.owners = shares.owners
        return shares

    def _require_room_for_missing(self, incoming: Incoming, begun: Mapping[str, SplitFile]) -> int:
        """Returns how many bytes are missing."""
        items = incoming.plan.items
        sizes = {path: items[path].size for path in incoming.missing(items)}
        for path, file in begun.items():
            sizes[path] = file.bytes_missing
        needed = disk.with_folders(sizes)
        disk.require_room(self._store.root, needed, self._spec["min_free_percent"])
        return sum(sizes.values())

    def _require_pinned_digest(self, incoming: Incoming) -> None:
        pinned = self._fetcher.pinned_digest
        if pinned is None or incoming.digest() == str(pinned):
            return
        # Before the origin is blamed, it replaces the files that we took on trust.
        incoming.drop(incoming.unproven)
        self._fetcher.from_origin(incoming.missing(incoming.plan.items), incoming)
        pinned.require_of_tree(incoming.digest(), shown(self._spec["src"]))

    def _keep_current_version(self, current: Holding, plan: Plan) -> None:
        """The origin has changed, but not its content. So only the manifest is renewed."""
        entries = {}
        for path, entry in current.manifest.entries.items():
            entries[path] = entry._replace(tag=plan.items[path].tag)
        manifest = replace(
            current.manifest, source=plan.source, entries=entries, left_out=plan.left_out
        )
        self._store.record(current.tree, manifest)
        # Peers may still be asking, and the incoming tree is about to go.
        self._offer.set_files(current.tree, entries)

    def _clean_up(self, before: Holding | None, access: Access) -> TransferResult:
        """Sets the owner and the mode, and prunes old versions. A holder does this too."""
        store = self._store
        tree = store.tree()
        manifest = store.manifest(tree) if tree else None
        if tree is None or manifest is None:
            message = f"{store.dest} was removed while it was being staged."
            raise FleetError("dest_changed", message, "Run again.")

        is_ours = tree != store.dest
        is_new = is_ours and (before is None or before.tree != tree)
        access_differs = is_ours and manifest.access != access
        if access_differs:
            set_access(tree, access)
            store.record(tree, replace(manifest, access=access))
        pruned = store.prune(self._spec["keep_versions"])
        had_spool = store.spool.exists()  # that of a worker that was killed
        self._offer.spool.discard()
        return TransferResult(
            digest=manifest.digest,
            files=len(manifest.entries),
            bytes=manifest.size,
            path=str(tree),
            warnings=left_out_warnings(self._spec["dest"], manifest.left_out),
            changed=is_new or access_differs or bool(pruned) or had_spool,
        )
