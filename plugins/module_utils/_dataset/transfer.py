"""One node's part in staging a dataset.

The nodes that need it split its files among them. Each fetches its share from upstream, which is the nodes that have
the dataset or else the origin, and the rest from each other. What is still missing then comes from upstream too.
"""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from .._common.findings import FleetError, Json
from .._common.text import count, some
from . import disk
from .download import shown
from .holding import Holding
from .incoming import Incoming
from .manifest import Checksum, Entry, Manifest, file_hashes, tree_digest, walk
from .meter import Meter
from .origins import is_archive, origin_of
from .peer_client import STREAMS, Peers
from .peer_server import Shelf
from .plan import Plan
from .store import Store


class Transfer:
    def __init__(
        self, spec: Json, swarm: Json, store: Store, meter: Meter, peers: Peers, shelf: Shelf
    ) -> None:
        self._spec, self._swarm, self._store, self._meter, self._peers, self._shelf = (
            spec,
            swarm,
            store,
            meter,
            peers,
            shelf,
        )
        self._origin = origin_of(spec, store, meter)
        # An archive's checksum is that of the file, and the origin checks it.
        self._pinned = (
            Checksum.parse(spec["checksum"]) if spec["checksum"] and not is_archive(spec) else None
        )
        self._plan_is_the_origins = False

    def run(self, known_damage: list[str]) -> Json:
        store, access = self._store, disk.access_of(self._spec)
        before = Holding.of(store, known_damage=known_damage)
        if self._swarm["me"] in self._swarm["needy"]:
            store.prune(self._spec["keep_versions"])
            plan = self._plan()
            self._shelf.offer_plan(plan)
            if store.is_foreign():
                self._accept_in_place(plan)
            else:
                self._stage(plan, before, access)
            store.clear_scratch()
        elif before:
            self._shelf.offer_plan(Plan.of_manifest(before.manifest))
            self._shelf.offer_files(before.tree, before.manifest.entries)
        return self._tidy(before, access)

    def _plan(self) -> Plan:
        for peer in self._swarm["planners"]:
            plan = self._peers.plan_from(peer) if peer != self._swarm["me"] else None
            if plan and self._swarm["digest"] in (None, plan.digest):
                return plan
        self._plan_is_the_origins = True
        if self._swarm["listed_by"] == self._swarm["me"] and self._store.listing.exists():
            listed = Plan.unpacked(self._store.listing.read_bytes())
            if listed.source == self._swarm["source"]:  # else a failed run left it
                return listed
        return self._origin.plan()

    def _stage(self, plan: Plan, before: Holding | None, access: list[int]) -> None:
        incoming = Incoming(self._store.incoming, plan)
        incoming.resume()
        if before and before.tree != self._store.dest:
            if copy := before.manifest.access != access:
                self._make_room(incoming)
            incoming.reuse(before.tree, before.manifest, before.damaged, copy=copy)
        with incoming.flushing():
            self._fill(incoming)
        if self._pinned and incoming.digest() != str(self._pinned) and incoming.unproven:
            incoming.drop(incoming.unproven)
            self._from_origin(incoming.missing(plan.items), incoming)
        self._require_pinned(incoming.digest())
        manifest = incoming.finish(access)
        if before and not before.damaged and manifest.digest == before.manifest.digest:
            entries = {
                path: entry._replace(tag=plan.items[path].tag)
                for path, entry in before.manifest.entries.items()
            }
            self._store.record(
                before.tree, replace(before.manifest, source=plan.source, entries=entries)
            )
            self._shelf.offer_files(
                before.tree, entries
            )  # peers may still be asking, and the incoming tree goes
        else:
            self._store.commit(incoming.root, manifest)
            if before and before.damaged:
                self._store.disown(before.tree)

    def _make_room(self, incoming: Incoming) -> int:
        """For the files that are missing. Returns their size."""
        sizes = {
            path: incoming.plan.items[path].size for path in incoming.missing(incoming.plan.items)
        }
        disk.require_room(
            self._store.root, disk.with_folders(sizes), self._spec["min_free_percent"]
        )
        return sum(sizes.values())

    def _fill(self, incoming: Incoming) -> None:
        items, me = incoming.plan.items, self._swarm["me"]
        if not (
            self._plan_is_the_origins and is_archive(self._spec)
        ):  # that is on the disk already
            self._meter.expected = self._make_room(incoming)
        shares = incoming.plan.shares(self._swarm["owners"])
        self._from_upstream(shares.get(me, []), incoming)
        self._shelf.offer_files(incoming.root, incoming.have)
        # Each node starts with the one after it, so that none is asked by all at once.
        others = sorted(
            (owner for owner in shares if owner != me), key=lambda owner: (owner < me, owner)
        )
        self._from_peers([(owner, shares[owner]) for owner in others], incoming)
        self._from_upstream(list(items), incoming)

    def _from_upstream(self, paths: list[str], incoming: Incoming) -> None:
        holders = [] if self._plan_is_the_origins else self._swarm["holders"]
        for turn in range(min(len(holders), 2)):  # one may be dead or wrong
            first = self._swarm["needy"].index(self._swarm["me"]) + turn
            missing = incoming.missing(paths)
            self._from_peers(
                [
                    (holders[(first + n) % len(holders)], missing[n::STREAMS])
                    for n in range(STREAMS)
                ],
                incoming,
            )
        self._from_origin(incoming.missing(paths), incoming)

    def _from_peers(self, requests: list[tuple[str, list[str]]], incoming: Incoming) -> None:
        with ThreadPoolExecutor(STREAMS) as threads:
            list(
                threads.map(
                    lambda each: self._peers.fetch(each[0], incoming.missing(each[1]), incoming),
                    requests,
                )
            )

    def _from_origin(self, paths: list[str], incoming: Incoming) -> None:
        if not paths:
            return
        incoming.accept_all(
            self._origin.fetch(paths, incoming), from_origin=True, skip_md5=bool(self._pinned)
        )
        items, wrong = incoming.plan.items, incoming.missing(paths)
        # A file without a hash could have been replaced by one of the same size.
        if (
            not wrong
            and not self._pinned
            and (blind := [p for p in paths if not (items[p].md5 or items[p].sha256)])
        ):
            now = self._origin.plan().items
            wrong = [path for path in blind if now.get(path) != items[path]]
            incoming.drop(wrong)
        if wrong:
            message = f"{shown(self._spec['src'])} changed during the copy, or {some(map(repr, wrong), 3)} arrived damaged."
            fix = "Run again once it is at rest. If its bucket is encrypted with KMS, set s3.etag_is_md5 to false."
            raise FleetError("origin_changed", f"{message} Nothing was changed.", fix)

    def _accept_in_place(self, plan: Plan) -> None:
        """Someone else's folder stays as it is. If it is the dataset, that is put on record."""
        dest = self._store.dest
        self._shelf.offer_files(self._store.root, {})
        found = dict(walk(dest)) if dest.is_dir() else {}
        if differing := sorted(
            path for path in {*found, *plan.items} if not _same_size(found, plan, path)
        ):
            raise self._store.not_ours(
                f"{count(len(differing), 'file')} missing, extra or different, as {differing[0]!r}"
            )
        blind = (
            []
            if self._pinned
            else [path for path, item in plan.items.items() if not (item.sha256 or item.md5)]
        )
        reference = Incoming(self._store.incoming, plan)
        disk.require_room(
            self._store.root,
            [plan.items[path].size for path in blind],
            self._spec["min_free_percent"],
        )
        self._from_origin(blind, reference)
        entries = {}
        for path, item in plan.items.items():
            sha256, md5 = file_hashes(dest / path, ("sha256", "md5"))
            expected = item.sha256 or (
                reference.have[path].sha256 if path in reference.have else sha256
            )
            if sha256 != expected or (item.md5 or md5) != md5:
                raise self._store.not_ours(f"{path!r} differs")
            entries[path] = Entry(item.size, sha256, found[path].st_mtime_ns, item.tag)
        digest = tree_digest({path: entry.sha256 for path, entry in entries.items()})
        if self._pinned and digest != str(self._pinned):
            raise self._store.not_ours(f"its digest is {digest}")
        self._store.record(dest, Manifest(digest, plan.source, entries))

    def _require_pinned(self, digest: str) -> None:
        if self._pinned:
            self._pinned.require(digest.partition(":")[2], shown(self._spec["src"]))

    def _tidy(self, before: Holding | None, access: list[int]) -> Json:
        store, tree = self._store, self._store.tree()
        manifest = store.manifest(tree) if tree else None
        if not tree or not manifest:
            raise FleetError(
                "dest_changed", f"{store.dest} was removed while it was being staged.", "Run again."
            )
        ours = tree != store.dest
        changed = ours and (before is None or before.tree != tree)
        if ours and manifest.access != access:
            disk.set_access(tree, access)
            store.record(tree, replace(manifest, access=access))
            changed = True
        pruned = store.prune(self._spec["keep_versions"])
        return {
            **Holding(tree, manifest, frozenset()).summary(),
            "changed": changed or bool(pruned),
        }


def _same_size(found: dict[str, os.stat_result], plan: Plan, path: str) -> bool:
    return path in found and path in plan.items and found[path].st_size == plan.items[path].size
