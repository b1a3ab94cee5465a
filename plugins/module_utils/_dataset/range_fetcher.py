"""Gets the huge files of a plan for one node, in ranges.

The node fetches its own ranges from upstream, and meanwhile the others from their owners. A range
that its owner does not deliver is fetched from upstream by that owner's deputy, for all.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .checksums import file_hashes
from .fetcher import Fetcher
from .incoming import Incoming
from .peer_client import Peers
from .plan import Item
from .protocol import Swarm
from .shares import OwnedRange, Shares
from .split_file import SplitFile, name_for, remove_others

_STREAMS = 4  # ranges at once from upstream, and as many from the other owners


class RangeFetcher:
    """A file that it cannot complete or verify stays missing, and is then fetched whole."""

    def __init__(
        self, swarm: Swarm, shares: Shares, fetcher: Fetcher, peers: Peers, incoming: Incoming
    ) -> None:
        self._me = swarm["me"]
        self._position = swarm["receivers"].index(self._me)
        self._shares = shares
        self._fetcher = fetcher
        self._peers = peers
        self._incoming = incoming
        self.files: dict[str, SplitFile] = {}  # by path

    def resume(self, folder: Path) -> None:
        """Takes over the ranges that an earlier run left of these very files. The rest goes."""
        items = self._incoming.plan.items
        names = {}
        for path in self._incoming.missing(self._shares.split_files()):
            # The origin's tag comes first, as the nodes of a later run may know the SHA-256 too.
            version = items[path].tag or items[path].sha256
            names[path] = name_for(path, items[path].size, version)
        remove_others(folder, names.values())
        for path, name in names.items():
            self.files[path] = SplitFile(folder / name, items[path].size, self._algorithms(path))

    def fetch(self) -> None:
        """Raises FleetError if the origin fails, or has changed. The ranges stay if it fails."""
        own = [owned for owned in self._shares.ranges if owned.owner == self._me]
        in_turn = self._shares.ranges_in_turn(self._position)
        others = [owned for owned in in_turn if owned.owner != self._me]
        with ThreadPoolExecutor(1) as thread:
            fetching_own = thread.submit(self._for_each, own, self._from_upstream)
            self._for_each(others, self._from_owner)
            fetching_own.result()
        # In the same order on every node, so that no two deputies wait for each other.
        self._for_each(self._shares.ranges, self._from_deputy)
        self._verify()

    def verified_hashes(self) -> dict[str, str]:
        """The SHA-256 of each split file that this node has now."""
        have = self._incoming.have
        return {path: have[path].sha256 for path in self._shares.split_files() if path in have}

    def _for_each(self, ranges: list[OwnedRange], fetch: Callable[[OwnedRange], None]) -> None:
        def fetch_if_missing(owned: OwnedRange) -> None:
            try:
                if self._is_wanted(owned):
                    fetch(owned)
            except Exception:
                for file in self.files.values():
                    file.end()  # which stops the other threads, and the peers that wait
                raise

        with ThreadPoolExecutor(_STREAMS) as threads:
            list(threads.map(fetch_if_missing, ranges))  # `list` raises their errors

    def _is_wanted(self, owned: OwnedRange) -> bool:
        file = self.files.get(owned.path)
        return file is not None and not file.has_ended and not file.holds(owned.part)

    def _from_upstream(self, owned: OwnedRange) -> None:
        file = self.files[owned.path]
        self._fetcher.range_from_upstream(self._incoming.plan, owned.path, owned.part, file)
        if not file.holds(owned.part):
            file.end()

    def _from_owner(self, owned: OwnedRange) -> None:
        file = self.files[owned.path]
        self._peers.fetch_range(owned.owner, self._incoming.plan, owned.path, owned.part, file)

    def _from_deputy(self, owned: OwnedRange) -> None:
        deputy = self._shares.deputy_of(owned.owner)
        if deputy != self._me:
            self._from_owner(owned._replace(owner=deputy))
        if self._is_wanted(owned):
            self._from_upstream(owned)

    def _algorithms(self, path: str) -> tuple[str, ...]:
        """Only the node that listed the origin computes the MD5. The others compare with it."""
        fetcher = self._fetcher
        has_md5 = self._incoming.plan.items[path].md5 is not None
        if has_md5 and fetcher.plan_is_from_origin and not fetcher.pinned_digest:
            return ("sha256", "md5")
        return ("sha256",)

    def _verify(self) -> None:
        """Accepts the files that are whole and right, and discards the others."""
        items = self._incoming.plan.items
        unproven = []  # by the plan, and by the digest at the end
        if not self._fetcher.pinned_digest:
            unproven = [path for path in self.files if not items[path].sha256]
        planners_hashes = self._fetcher.hashes_from_planner() if unproven else {}

        doubtful = []
        for path in unproven:
            if path in planners_hashes:
                self.files[path].add_claim(planners_hashes[path])
            elif not self._has_the_origins_md5(path):
                doubtful.append(path)
        # All their ranges are here by now, so an origin that is still the same gave them all.
        changed = self._fetcher.changed_since_listed(doubtful, self._incoming.plan)

        for path, file in self.files.items():
            has_wrong_md5 = path in doubtful and items[path].md5 is not None
            if path not in changed and not has_wrong_md5 and _is_as_claimed(file, items[path]):
                self._incoming.accept_partial(path, file.partial)
            if path not in self._incoming.have:
                file.discard()
        if changed:
            raise self._fetcher.origin_changed(changed)

    def _has_the_origins_md5(self, path: str) -> bool:
        file = self.files[path]
        expected = self._incoming.plan.items[path].md5
        hashes = file.partial.hashes()
        if not expected or not hashes:
            return False
        if "md5" in hashes:
            return hashes["md5"] == expected
        return file_hashes(file.place, ("md5",)) == [expected]  # the planner has failed


def _is_as_claimed(file: SplitFile, item: Item) -> bool:
    """What peers claim counts only if the plan has no SHA-256."""
    claims = {item.sha256} if item.sha256 else file.claims
    hashes = file.partial.hashes()
    return hashes is not None and claims <= {hashes["sha256"]}
