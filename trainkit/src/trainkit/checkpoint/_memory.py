"""The memory tier: two files in /dev/shm, called slots.

They are written in turn, so that a crash during one copy leaves the other. A slot holds the
tensors, SLOT.skeleton the rest of the state, and SLOT.json, written last, the record.
"""

from __future__ import annotations

import mmap
import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch

from trainkit._machine import memory_bytes
from trainkit.checkpoint._page_lock import PageLock
from trainkit.checkpoint._records import Checks, Key, Part, Record, file_name, ranks_in, warn
from trainkit.checkpoint._run import Run
from trainkit.checkpoint._state import SavedState
from trainkit.checkpoint._tree import Flat, filled, unpacked

_ALIGNMENT = 64


class Placement(NamedTuple):
    """Where one tensor lies in a buffer."""

    dtype: str  # such as float32
    shape: list[int]
    offset: int  # bytes
    size: int  # bytes


Layout = list[Placement]


class Snapshot:
    """A copy of the state that no later step can change."""

    def __init__(self, live: Flat, layout: Layout, buffer: mmap.mmap, slot: Path | None) -> None:
        self.layout = layout
        self.slot = slot  # None if the buffer is private
        self._buffer = buffer
        self.flat = live._replace(tensors=_views(buffer, layout))
        for copy, tensor in zip(self.flat.tensors, live.tensors):
            copy.copy_(tensor, non_blocking=tensor.is_cuda)
        for device in _gpus_of(live):
            torch.cuda.current_stream(device).synchronize()

    def checksums(self) -> list[int]:
        return _checksums(self._buffer, self.layout)


class Memory:
    def __init__(self, folder: Path | None, rank: int, budget: float) -> None:
        """`budget` is this rank's share of the machine's memory."""
        self.folder = folder
        self._rank = rank
        self._budget = budget * memory_bytes()
        self._slots = _slots_of(folder, rank) if folder else []
        self._buffers: dict[Path | None, mmap.mmap] = {}  # by slot; None is the private one
        self._locks: dict[Path | None, PageLock] = {}

    @property
    def is_on(self) -> bool:
        return bool(self._slots)

    def copy(self, live: Flat) -> Snapshot:
        """With the tier off, the copy is private, and only serves the write to disk."""
        layout, size = _layout_of(live.tensors)
        slot = self._next_slot(size)
        if slot is None and self._capacity(None) < size:
            self._release(None)
            self._buffers[None] = mmap.mmap(-1, size)
        if slot not in self._locks:
            gpus = _gpus_of(live)
            if gpus:
                self._locks[slot] = PageLock(self._buffers[slot], gpus[0])
        return Snapshot(live, layout, self._buffers[slot], slot)

    def commit(
        self, snapshot: Snapshot, record: Record, skeleton: bytes, checksums: list[int]
    ) -> None:
        """From now on a restore finds the snapshot, unless it is private."""
        slot = snapshot.slot
        if slot is None:
            return
        checks = Checks(
            layout=snapshot.layout, crc32=checksums, skeleton_crc32=zlib.crc32(skeleton)
        )
        Path(f"{slot}.skeleton").write_bytes(skeleton)
        Path(f"{slot}.partial").write_bytes(record._replace(checks=checks).packed())
        os.replace(f"{slot}.partial", f"{slot}.json")

    def parts(self, ranks: Iterable[int]) -> list[Part]:
        parts = []
        for rank in ranks:
            for record in self._records(rank).values():
                parts.append(Part(rank, record))
        return parts

    def ranks_found(self) -> set[int]:
        """A host may have been another rank before."""
        if self.folder is None:
            return set()
        return ranks_in(self.folder)

    def load(self, key: Key, rank: int) -> SavedState | None:
        """None if no slot has it. Raises if the slot is damaged."""
        for slot, record in self._records(rank).items():
            if record.key == key:
                return _verified(slot, record.checks)
        return None

    def keep_only(self, key: Key | None) -> None:
        """The next copy then goes to the other slot."""
        records = self._records(self._rank)
        self._slots.sort(key=lambda slot: slot in records and records[slot].key == key)
        for slot, record in records.items():
            if record.key != key:
                os.unlink(f"{slot}.json")

    def free(self, ranks: Iterable[int], but: Key | None = None) -> None:
        """Frees the slots of ranks that have moved to another host."""
        if self.folder is None:
            return
        for rank in ranks:
            records = self._records(rank)
            for slot in _slots_of(self.folder, rank):
                if slot not in records or records[slot].key != but:
                    _remove(slot)

    def turn_off(self) -> None:
        self._release(None)
        for slot in self._slots:
            self._release(slot)
            _remove(slot)
        if self.folder:
            with suppress(OSError):  # other ranks' files are still in it
                self.folder.rmdir()
        self._slots = []

    def _records(self, rank: int) -> dict[Path, Record]:
        if self.folder is None:
            return {}
        return _records_of(self.folder, rank)

    def _capacity(self, slot: Path | None) -> int:
        return len(self._buffers.get(slot, b""))

    def _release(self, slot: Path | None) -> None:
        self._locks.pop(slot, None)
        self._buffers.pop(slot, None)

    def _next_slot(self, size: int) -> Path | None:
        """The older slot, mapped and without its record. None if the tier is off or full."""
        if not self._slots:
            return None
        self._slots.reverse()
        slot = self._slots[-1]
        try:
            if 2 * size > self._budget:
                needed_mib = (2 * size) >> 20
                allowed_mib = int(self._budget) >> 20
                raise OSError(
                    f"two copies need {needed_mib} MiB, and max_memory allows {allowed_mib}"
                )
            Path(f"{slot}.json").unlink(missing_ok=True)
            if self._capacity(slot) < size or not slot.exists():
                self._release(slot)
                self._buffers[slot] = _mapped_file(slot, size)
        except OSError as error:
            warn(f"Checkpoints in memory are off: {error}")
            self.turn_off()
            return None
        return slot


def folder_for(run: Run, identity: str, legacy_writers: list[str]) -> Path:
    """For the run's copies of the disk folder `identity`. Another run's slots are left alone."""
    home = Path(os.environ.get("GPUFLEET_MEMORY") or f"/dev/shm/trainkit-{os.getuid()}")
    usual = home / identity
    apart = home / f"{identity}-{run.name}"
    if apart.exists():
        return apart
    for rank in ranks_in(usual):
        for record in _records_of(usual, rank).values():
            if not run.wrote_in_memory(record, legacy_writers):
                return apart
    return usual


def _slots_of(folder: Path, rank: int) -> list[Path]:
    return [folder / file_name(rank, "a"), folder / file_name(rank, "b")]


def _records_of(folder: Path, rank: int) -> dict[Path, Record]:
    found = {}
    for slot in _slots_of(folder, rank):
        with suppress(OSError):
            if record := Record.unpacked(Path(f"{slot}.json").read_bytes(), slot):
                found[slot] = record
    return found


def _verified(slot: Path, checks: Checks) -> SavedState:
    with open(slot, "rb") as file:
        buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    layout = [Placement(*entry) for entry in checks["layout"]]
    skeleton = Path(f"{slot}.skeleton").read_bytes()
    tensors_match = _checksums(buffer, layout) == checks["crc32"]
    skeleton_matches = zlib.crc32(skeleton) == checks["skeleton_crc32"]
    if not (tensors_match and skeleton_matches):
        raise ValueError("its checksum is wrong")
    tensors = [view.clone() for view in _views(buffer, layout)]
    saved: SavedState = filled(unpacked(skeleton), tensors)
    return saved


def _remove(slot: Path) -> None:
    for suffix in (".json", ".partial", ".skeleton", ""):
        Path(f"{slot}{suffix}").unlink(missing_ok=True)


def _gpus_of(flat: Flat) -> list[torch.device]:
    devices = [tensor.device for tensor in flat.tensors if tensor.is_cuda]
    return list(dict.fromkeys(devices))


def _mapped_file(path: Path, size: int) -> mmap.mmap:
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        os.posix_fallocate(descriptor, 0, size)  # or a full /dev/shm would be a SIGBUS
        return mmap.mmap(descriptor, size, mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0))
    finally:
        os.close(descriptor)


def _layout_of(tensors: list[torch.Tensor]) -> tuple[Layout, int]:
    """Also the bytes that they need together."""
    layout = []
    offset = 0
    for tensor in tensors:
        dtype = str(tensor.dtype).removeprefix("torch.")
        size = tensor.numel() * tensor.element_size()
        layout.append(Placement(dtype, list(tensor.shape), offset, size))
        padding = -size % _ALIGNMENT
        offset += size + padding
    return layout, offset


def _views(buffer: mmap.mmap, layout: Layout) -> list[torch.Tensor]:
    """Tensors that share the buffer's memory."""
    content = memoryview(buffer)
    views = []
    for name, shape, offset, size in layout:
        dtype = getattr(torch, name)
        if size:
            elements = torch.frombuffer(content[offset : offset + size], dtype=dtype)
        else:  # frombuffer refuses an empty buffer
            elements = torch.empty(0, dtype=dtype)
        views.append(elements.view(shape))
    return views


def _checksums(buffer: mmap.mmap, layout: Layout) -> list[int]:
    content = memoryview(buffer)
    checksums = []
    for _dtype, _shape, offset, size in layout:
        checksums.append(zlib.crc32(content[offset : offset + size]))
    return checksums
