"""The next version while it is put together.

Every file is hashed here before it counts, wherever it came from.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from .._common import state
from .access import Access, set_access
from .checksums import Hashes, HashingWriter, Writer, file_hashes
from .flusher import Flusher
from .holding import Holding
from .manifest import Entry, Manifest, digest_of, walk
from .partial_file import PartialFile
from .plan import Item, Plan
from .tree_files import arriving, copy_file, partial_name, remove_empty_folders

_HASHERS = min(os.cpu_count() or 1, 16)
_MOST_FOLLOWED = 64  # files, each with its threads; any more are hashed once they are whole

# Handing a small file to a thread costs as much as hashing it, so threads get batches.
_BATCH_FILES = 200
_BATCH_BYTES = 8 << 20


class Incoming:
    """A file is written to `place_for(path)`, and counts once `accept` has checked it.

    With `writing`, `partial` or `follow`, it is hashed on its way, and is not read again.
    """

    def __init__(self, folder: Path, plan: Plan, *, is_pinned: bool = False) -> None:
        """If it `is_pinned`, the caller checks the digest at the end, so MD5s prove no more."""
        self.plan = plan
        self.root = folder / "tree"
        self.is_pinned = is_pinned
        self.have: dict[str, Entry] = {}  # the files that count
        self.unproven: set[str] = set()  # those taken on the word of a peer or of an earlier run
        self._hashed: dict[str, Hashes] = {}  # on their way, and not yet accepted
        self._followed: dict[str, PartialFile] = {}
        self._plan_file = folder / "plan"
        self._flusher = Flusher(folder)
        self.root.mkdir(parents=True, exist_ok=True)

    def resume(self) -> None:
        """Accepts what an interrupted transfer left, where that can be trusted. The rest goes."""
        durable_before = self._flusher.durable_before()
        earlier_plan = Plan.stored_in(self._plan_file) or Plan("", {})

        kept = []
        for path, stat in list(walk(self.root)):
            item = self.plan.items.get(path)
            is_durable = stat.st_ctime < durable_before
            if item and _is_resumable(item, earlier_plan.items.get(path), is_durable=is_durable):
                kept.append(path)
            else:
                (self.root / path).unlink()
        self.accept_all(kept)
        remove_empty_folders(self.root)  # one may have the name of a file now

        state.write_atomically(self._plan_file, self.plan.packed())
        self._flusher.renew_mark(has_files=bool(kept))

    def reuse(self, current: Holding, *, copy: bool) -> None:
        """Takes unchanged files from the current version, as hard links unless `copy` is set."""
        for path in self.missing(self.plan.items):
            item = self.plan.items[path]
            entry = current.manifest.entries.get(path)
            if entry is None or path in current.damaged or not _is_same_file(item, entry):
                continue
            try:
                if copy:
                    copy_file(current.tree / path, self.place_for(path))
                else:
                    os.link(current.tree / path, self.place_for(path))
            except OSError:  # then it is fetched
                continue
            self.have[path] = entry._replace(tag=item.tag)
            if not item.has_hash:
                self.unproven.add(path)

    def missing(self, paths: Iterable[str]) -> list[str]:
        return [path for path in paths if path not in self.have]

    def place_for(self, path: str) -> Path:
        """Where to write this file. Its folder exists."""
        place = self.root / path
        place.parent.mkdir(parents=True, exist_ok=True)
        return place

    @contextmanager
    def writing(self, path: str, *, skip_md5: bool = False) -> Iterator[Writer]:
        """For a file that comes from front to back. `accept` is still to be called."""
        algorithms = self._algorithms(path, skip_md5=skip_md5 or self.is_pinned)
        with arriving(self.place_for(path)) as file:
            writer = HashingWriter(file, algorithms)
            yield writer
        self._hashed[path] = writer.hashes()

    @contextmanager
    def receiving(self, path: str, *, claimed: str, skip_md5: bool = False) -> Iterator[Writer]:
        """`writing` and then `accept`, for a file from a peer."""
        with self.writing(path, skip_md5=skip_md5) as writer:
            yield writer
        self.accept(path, claimed=claimed)

    def partial(self, path: str, place: Path | None = None) -> PartialFile:
        """For a file that comes in ranges. It has a hidden name, unless `place` gives one."""
        algorithms = self._algorithms(path, skip_md5=self.is_pinned)
        place = place or partial_name(self.place_for(path))
        return PartialFile(place, self.plan.items[path].size, algorithms)

    def follow(self, path: str) -> None:
        """Hashes what has been added to a file that another process writes from front to back."""
        if path not in self._followed and len(self._followed) < _MOST_FOLLOWED:
            self._followed[path] = self.partial(path, self.place_for(path))
        if path in self._followed:
            self._followed[path].add_growth()

    def put_in_place(self, path: str, file: PartialFile) -> bool:
        """Closes it. If it was whole, this is true, and `accept` is still to be called."""
        with file:
            hashes = file.hashes()
        if hashes is None:
            return False
        self.move_in(path, file.place, hashes)
        return True

    def move_in(self, path: str, file: Path, hashes: Hashes) -> None:
        """For a whole file that was hashed as it was written. `accept` is still to be called."""
        file.replace(self.place_for(path))
        self._hashed[path] = hashes

    def accept_partial(self, path: str, file: PartialFile) -> None:
        """`put_in_place` and then `accept`."""
        if self.put_in_place(path, file):
            self.accept(path)

    def accept(
        self,
        path: str,
        *,
        claimed: str | None = None,
        from_origin: bool = False,
        skip_md5: bool = False,
    ) -> None:
        """Checks a file that has arrived. If it is wrong, it is removed and stays missing.

        `claimed` is the SHA-256 that its sender gave, which counts only if the plan has none.
        """
        item = self.plan.items[path]
        place = os.path.join(self.root, path)
        hashes = self._hashes_on_the_way(path)
        try:
            stat = os.stat(place)
        except FileNotFoundError:
            return
        if hashes is None:
            algorithms = self._algorithms(path, skip_md5=skip_md5)
            hashes = dict(zip(algorithms, file_hashes(place, algorithms)))

        sha256 = hashes["sha256"]
        checks_md5 = bool(item.md5) and "md5" in hashes
        md5_differs = checks_md5 and hashes["md5"] != item.md5
        expected_sha256 = item.sha256 or claimed
        sha256_differs = bool(expected_sha256) and sha256 != expected_sha256
        if stat.st_size != item.size or sha256_differs or md5_differs:
            os.unlink(place)
            return

        self.have[path] = Entry(item.size, sha256, stat.st_mtime_ns, item.tag)
        if not (from_origin or item.sha256 or checks_md5):
            self.unproven.add(path)

    def accept_all(
        self, paths: Iterable[str], *, from_origin: bool = False, skip_md5: bool = False
    ) -> None:
        """Hashing keeps pace with `paths`, which may still be arriving."""

        def accept_batch(batch: list[str]) -> None:
            for path in batch:
                self.accept(path, from_origin=from_origin, skip_md5=skip_md5)

        try:
            with ThreadPoolExecutor(_HASHERS) as threads:
                list(threads.map(accept_batch, self._batches(paths)))  # `list` raises their errors
        finally:
            while self._followed:  # these never became whole
                self._followed.popitem()[1].close()

    def flushing(self) -> AbstractContextManager[None]:
        """Writes to disk meanwhile, so that a power cut loses little and the commit is quick."""
        return self._flusher.running()

    def drop(self, paths: Iterable[str]) -> None:
        """These files are missing again."""
        for path in list(paths):
            (self.root / path).unlink()
            del self.have[path]
            self.unproven.discard(path)

    def digest(self) -> str:
        return digest_of(self.have)

    def finish(self, access: Access) -> Manifest:
        """Leaves only the accepted files in the tree, with their owner and mode set."""
        for path, _stat in list(walk(self.root)):
            # A partial file, or one that came to the origin after it was listed.
            if path not in self.have:
                (self.root / path).unlink()
        remove_empty_folders(self.root)
        set_access(self.root, access)
        return Manifest(self.digest(), self.plan.source, self.have, access, self.plan.left_out)

    def _batches(self, paths: Iterable[str]) -> Iterator[list[str]]:
        batch = []
        size = 0
        for path in paths:
            batch.append(path)
            size += self.plan.items[path].size
            if len(batch) == _BATCH_FILES or size >= _BATCH_BYTES:
                yield batch
                batch = []
                size = 0
        yield batch

    def _hashes_on_the_way(self, path: str) -> Hashes | None:
        if path not in self._followed:
            return self._hashed.pop(path, None)
        with self._followed.pop(path) as file:
            file.add_growth()
            return file.hashes()

    def _algorithms(self, path: str, *, skip_md5: bool) -> tuple[str, ...]:
        """The manifest needs the SHA-256. An MD5 is taken only where it is the sole proof."""
        item = self.plan.items[path]
        if item.md5 and not item.sha256 and not skip_md5:
            return ("sha256", "md5")
        return ("sha256",)


def _is_resumable(item: Item, earlier: Item | None, *, is_durable: bool) -> bool:
    """A file with a hash will be checked. Any other must have had no chance to change."""
    if item.has_hash:
        return True
    if not item.tag or earlier is None:
        return False
    return is_durable and earlier.size == item.size and earlier.tag == item.tag


def _is_same_file(item: Item, entry: Entry) -> bool:
    if item.sha256:
        return item.sha256 == entry.sha256
    return item.size == entry.size and item.tag == entry.tag
