"""One run's snapshots on one disk. They lie beside the folder, where the script does not see them.

.FOLDER.gpufleet/
    live/           a locked file for each agent that is using the folder
    disk-NONCE      names the first host that came, by which hosts know that they share the folder
    runs/RUN/
        chunks/     by SHA-256
        saves.json  a Record, so that the hosts know enough without the journal
        index.json  the folder as it was at the last snapshot
        captured.json  what a capture found beyond that, in case it is never committed
        incoming/   files on their way into the folder
    aside/          what a restore took out of the folder. Nothing here is ever deleted.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import secrets
import shutil
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, TypedDict

from ...._common import state
from ...._common.findings import FleetError
from ...._common.shapes import checked
from ...._common.text import size
from ..catalog import parts_in
from ..protocol import CHUNK_BYTES, EMPTY_PART, FORMAT, Part, Record
from .listing import STORE_SUFFIX

_TRIES_FOR_NAME = 50
_POLL = 0.02  # seconds
_START_OF_LIST = b'{"entries": {'  # of all that `packed` makes


class _PartList(TypedDict):
    format: int
    entries: Part


class _Chunks(TypedDict):
    chunks: list[str]


class _ListOfChunks(TypedDict):
    """No more of a _PartList than pruning reads, so that any release's passes for one."""

    entries: dict[str, _Chunks]


def root_for(folder: Path) -> Path:
    """On the folder's own file system, so that files can be renamed in and out."""
    inside = folder / STORE_SUFFIX
    beside = folder.with_name(f".{folder.name}{STORE_SUFFIX}")
    if not folder.exists() or beside.exists():
        return beside
    fits_beside = not os.path.ismount(folder) and os.access(folder.parent, os.W_OK)
    if fits_beside and not inside.exists():
        return beside
    return inside


def digest_of(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()


def packed(part: Part) -> bytes:
    return json.dumps(_PartList(format=FORMAT, entries=part), sort_keys=True).encode()


def unpacked(content: bytes) -> Part:
    """`content` has been checked against its SHA-256, so it is what `packed` made."""
    part_list: _PartList = json.loads(content)
    return part_list["entries"]


def chunks_in(part: Part) -> list[str]:
    """Each one once."""
    chunks = []
    for entry in part.values():
        chunks += entry["chunks"]
    return list(dict.fromkeys(chunks))


def bytes_of(part: Part, chunks: Iterable[str]) -> int:
    lengths = {}
    for entry in part.values():
        for position, chunk in enumerate(entry["chunks"]):
            lengths[chunk] = min(CHUNK_BYTES, entry["size"] - position * CHUNK_BYTES)
    return sum(lengths[chunk] for chunk in chunks)


def require_not_in_use(folder: Path, run: str, run_id: str, *, tidy: bool = True) -> None:
    """With `tidy`, it removes the locks that nobody holds any more."""
    for lock in (root_for(folder) / "live").glob("*"):
        other_run, other_id, _token = lock.name.rsplit("+", 2)
        with suppress(OSError):  # a file system without locks
            is_held = state.is_locked(lock)
            if is_held and (other_run, other_id) != (run, run_id):
                raise in_use(folder, other_run)
            if tidy and not is_held:
                lock.unlink()


def in_use(folder: Path, other_run: str) -> FleetError:
    message = (
        f"The run {other_run} is saving to {folder}, and two runs would spoil each other's saves."
    )
    fix = "Stop that run, or choose another checkpoint_dir."
    return FleetError("checkpoint_dir_busy", message, fix)


class Store:
    def __init__(self, folder: Path, run: str) -> None:
        self.root = root_for(folder)
        self.home = self.root / "runs" / run
        self.incoming = self.home / "incoming"
        self._run = run
        self._chunks = self.home / "chunks"
        self._lock: IO[str] | None = None
        self._part_ids: set[str] = set()  # that were found the last time

    def open(self, run_id: str) -> None:
        """Makes its folders, and keeps other runs out for as long as this process lives."""
        self.root.mkdir(parents=True, exist_ok=True)
        self.home.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._chunks.mkdir(exist_ok=True)
        if self._lock and os.path.exists(self._lock.name):
            return
        path = self.root / "live" / f"{self._run}+{run_id}+{secrets.token_hex(4)}"
        path.parent.mkdir(exist_ok=True)
        self._lock = open(path, "w")  # noqa: SIM115
        with suppress(OSError):  # a file system without locks
            fcntl.flock(self._lock, fcntl.LOCK_EX)

    def close(self) -> None:
        if self._lock:
            Path(self._lock.name).unlink(missing_ok=True)
            self._lock.close()
        self._lock = None

    def remove(self) -> None:
        """This run's snapshots, and the store if it then holds nothing of worth."""
        # On a shared folder, another host may be faster.
        shutil.rmtree(self.home, ignore_errors=True)
        with suppress(OSError):
            self.home.parent.rmdir()
            shutil.rmtree(self.root / "live", ignore_errors=True)
            for mark in self.root.glob("disk-*"):
                mark.unlink()
            self.root.rmdir()

    def first_host_here(self, nonce: str, host: str) -> str:
        """The same name for all hosts that see this very folder, whatever the file system is."""
        mark = self.root / f"disk-{nonce}"
        for earlier in self.root.glob("disk-*"):
            if earlier != mark:
                earlier.unlink(missing_ok=True)
        try:
            with open(mark, "x") as file:
                file.write(host)
        except FileExistsError:
            for _try in range(_TRIES_FOR_NAME):  # the first host may not have written its name yet
                first = mark.read_text()
                if first:
                    return first
                time.sleep(_POLL)
        except OSError:  # a full disk
            mark.unlink(missing_ok=True)
        return host

    def other_runs(self) -> list[str]:
        return sorted(each.name for each in self.home.parent.iterdir() if each != self.home)

    def record(self) -> Record:
        with suppress(FleetError):  # other hosts have it too
            stored = state.load(self.home / "saves.json", FORMAT, Record)
            if stored:
                return stored
        return Record(saves=[])

    def write_record(self, record: Record) -> None:
        state.save(self.home / "saves.json", FORMAT, record)

    def path_of(self, chunk: str) -> Path:
        return self._chunks / chunk

    def chunks(self) -> set[str]:
        return set(os.listdir(self._chunks))

    def put(self, chunk: str, content: bytes | memoryview, *, durable: bool) -> None:
        """A chunk that is not durable may be damaged by a power cut; every reader checks it."""
        state.write_atomically(self.path_of(chunk), content, durable=durable)

    def flush(self, chunks: Iterable[str]) -> None:
        for chunk in chunks:
            with suppress(FileNotFoundError), open(self.path_of(chunk), "rb") as file:
                os.fsync(file.fileno())
        state.sync_folder(self._chunks)

    def get(self, chunk: str) -> bytes | None:
        """None if it is missing or damaged. A damaged one is dropped, to be fetched again."""
        try:
            content = self.path_of(chunk).read_bytes()
        except FileNotFoundError:
            return None
        if digest_of(content) != chunk:
            self.path_of(chunk).unlink(missing_ok=True)
            return None
        return content

    def part(self, part_id: str) -> Part | None:
        if part_id == EMPTY_PART:
            return {}
        content = self.get(part_id)
        if content is None:
            return None
        return unpacked(content)

    def part_ids(self) -> set[str]:
        """Of the parts whose lists are here. It looks into the chunks that no known part has."""
        present = self.chunks()
        known = present & (self._part_ids | parts_in(self.record()["saves"]))
        unexplained = present - self._chunks_of(known)
        self._part_ids = known.union(filter(self._is_part_list, unexplained))
        return self._part_ids

    def prune(self, obsolete: Iterable[str], also_keep: Collection[str] = ()) -> None:
        """Removes these parts, and the chunks that no other part needs."""
        present = self.chunks()
        needed = self._chunks_of(self.part_ids().difference(obsolete))
        needed.update(also_keep)
        for chunk in present - needed:
            self.path_of(chunk).unlink(missing_ok=True)

    def lack_of_room(self, needed: int, reserve: int) -> str | None:
        """Why `needed` bytes cannot be written, if they would leave less than `reserve`."""
        free = shutil.disk_usage(self.root).free
        if not needed or needed + reserve <= free:
            return None
        reason = f"It needs {size(needed)}, {self.root} has {size(free)}"
        if reserve:
            reason += f", and {size(reserve)} must stay free for the next save"
        return f"{reason}."

    def new_aside(self, label: str) -> Path:
        moment = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        return self.root / "aside" / f"{moment}-{self._run}-{label}-{secrets.token_hex(2)}"

    def _chunks_of(self, part_ids: set[str]) -> set[str]:
        """With their lists."""
        chunks = set(part_ids)
        for part_id in part_ids:
            chunks.update(chunks_in(self.part(part_id) or {}))
        return chunks

    def _is_part_list(self, chunk: str) -> bool:
        """A piece of the script's own files may begin like one."""
        try:
            with open(self.path_of(chunk), "rb") as file:
                if file.read(len(_START_OF_LIST)) != _START_OF_LIST:
                    return False
                content = _START_OF_LIST + file.read()
            checked(json.loads(content), _ListOfChunks)
        except (FileNotFoundError, ValueError, RecursionError):
            return False
        return digest_of(content) == chunk
