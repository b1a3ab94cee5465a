"""The next version while it is put together. Every file is hashed here before it counts, wherever it came from."""

from __future__ import annotations

import os
import secrets
import shutil
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from .._common import state
from . import disk
from .manifest import Entry, Manifest, file_hashes, tree_digest, walk
from .plan import Item, Plan

_FORMAT = 1
_HASHERS = min(os.cpu_count() or 1, 16)
_FLUSH_PAUSE = 0.5
_BATCH_FILES, _BATCH_BYTES = (
    200,
    8 << 20,
)  # handing a small file to a thread costs as much as hashing it


class Incoming:
    def __init__(self, folder: Path, plan: Plan) -> None:
        self.plan, self.root = plan, folder / "tree"
        self.have: dict[str, Entry] = {}
        self.unproven: set[str] = set()  # taken on the word of a peer or of an earlier run
        self._folder = folder
        self.root.mkdir(parents=True, exist_ok=True)

    def resume(self) -> None:
        """Keep what an interrupted transfer left, if the origin has not changed it and no power cut can have."""
        earlier, mark = (
            dict[str, Item](),
            state.load(self._folder / "flushed.json", _FORMAT, dict) or {},
        )
        with suppress(FileNotFoundError):
            earlier = Plan.unpacked((self._folder / "plan").read_bytes()).items
        durable_before = float("inf") if mark.get("boot") == _boot_id() else mark.get("time", 0)
        kept = []
        for path, stat in list(walk(self.root)):
            item = self.plan.items.get(path)
            unchanged = item and item.tag and path in earlier and earlier[path][:2] == item[:2]
            if item and (item.sha256 or item.md5 or (unchanged and stat.st_ctime < durable_before)):
                kept.append(path)
            else:
                (self.root / path).unlink()
        self.accept_all(kept)
        _remove_empty_folders(self.root)  # one may have the name of a file now
        state.write_atomically(self._folder / "plan", self.plan.packed())
        self._mark(mark.get("time", 0) if kept else 0)

    def reuse(
        self, tree: Path, manifest: Manifest, damaged: Collection[str], *, copy: bool
    ) -> None:
        """Take unchanged files from the current version. Links cost no space, but share owner and mode."""
        take: Callable[[Path, Path], None] = _copy if copy else os.link
        for path in self.missing(self.plan.items):
            item, entry = self.plan.items[path], manifest.entries.get(path)
            if (
                entry
                and path not in damaged
                and (
                    item.sha256 == entry.sha256
                    if item.sha256
                    else item[:2] == (entry.size, entry.tag)
                )
            ):
                with suppress(OSError):  # then it is fetched
                    take(tree / path, self.place_for(path))
                    self.have[path] = entry._replace(tag=item.tag)
                    if not (item.sha256 or item.md5):
                        self.unproven.add(path)

    def missing(self, paths: Iterable[str]) -> list[str]:
        return [path for path in paths if path not in self.have]

    def place_for(self, path: str) -> Path:
        place = self.root / path
        place.parent.mkdir(parents=True, exist_ok=True)
        return place

    def accept(
        self,
        path: str,
        *,
        claimed: str | None = None,
        from_origin: bool = False,
        skip_md5: bool = False,
    ) -> bool:
        """Hash a file that has arrived, and remove it if it is not what the plan, or its sender, says."""
        item, place = self.plan.items[path], os.path.join(self.root, path)
        md5 = None if item.sha256 or skip_md5 else item.md5
        try:
            stat = os.stat(place)
        except FileNotFoundError:
            return False
        hashes = file_hashes(place, ("sha256", "md5") if md5 else ("sha256",))
        if (
            stat.st_size != item.size
            or hashes[0] != (item.sha256 or claimed or hashes[0])
            or (md5 and hashes[1] != md5)
        ):
            os.unlink(place)
            return False
        self.have[path] = Entry(item.size, hashes[0], stat.st_mtime_ns, item.tag)
        if not (from_origin or item.sha256 or md5):
            self.unproven.add(path)
        return True

    def accept_all(
        self, paths: Iterable[str], *, from_origin: bool = False, skip_md5: bool = False
    ) -> None:
        """Hashing keeps pace with `paths`, which may still be arriving."""

        def accept_each(batch: list[str]) -> None:
            for path in batch:
                self.accept(path, from_origin=from_origin, skip_md5=skip_md5)

        with ThreadPoolExecutor(_HASHERS) as threads:
            list(threads.map(accept_each, self._batches(paths)))

    @contextmanager
    def flushing(self) -> Iterator[None]:
        """Write to disk beside the transfer, so that a power cut loses little and the commit finds little to do."""
        ended = threading.Event()

        def flush_until_ended() -> None:
            while not ended.wait(_FLUSH_PAUSE):
                began = time.time()
                disk.flush(self.root)
                self._mark(began - 1)

        with ThreadPoolExecutor(1) as thread:
            flusher = thread.submit(flush_until_ended)
            try:
                yield
            finally:
                ended.set()
        flusher.result()  # the kernel reports a failed write only once

    def drop(self, paths: Iterable[str]) -> None:
        for path in list(paths):
            (self.root / path).unlink()
            del self.have[path]
            self.unproven.discard(path)

    def digest(self) -> str:
        return tree_digest({path: entry.sha256 for path, entry in self.have.items()})

    def finish(self, access: list[int]) -> Manifest:
        for path, _status in list(walk(self.root)):
            if (
                path not in self.have
            ):  # a partial file, or one that came to the origin after it was listed
                (self.root / path).unlink()
        _remove_empty_folders(self.root)
        disk.set_access(self.root, access)
        return Manifest(self.digest(), self.plan.source, self.have, access)

    def _batches(self, paths: Iterable[str]) -> Iterator[list[str]]:
        batch, size = [], 0
        for path in paths:
            batch.append(path)
            size += self.plan.items[path].size
            if len(batch) == _BATCH_FILES or size >= _BATCH_BYTES:
                yield batch
                batch, size = [], 0
        yield batch

    def _mark(self, durable_before: float) -> None:
        state.save(
            self._folder / "flushed.json", _FORMAT, {"boot": _boot_id(), "time": durable_before}
        )


@contextmanager
def arriving(place: Path) -> Iterator[IO[bytes]]:
    """A file gets its name only when it is whole."""
    partial = place.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with open(partial, "wb") as file:
            yield file
        partial.replace(place)
    finally:
        partial.unlink(missing_ok=True)


def _copy(source: Path, place: Path) -> None:
    with open(source, "rb") as original, arriving(place) as file:
        shutil.copyfileobj(original, file, 1 << 20)
    shutil.copystat(source, place)


def _remove_empty_folders(root: Path) -> None:
    for folder, _subfolders, files in os.walk(root, topdown=False):
        if not files and folder != str(root) and not os.listdir(folder):
            os.rmdir(folder)


def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text()
