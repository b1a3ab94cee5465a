"""Gives and takes trainkit's saves on one host. `CarryCalls` says what each call promises."""

from __future__ import annotations

import os
import secrets
import shutil
from contextlib import closing
from pathlib import Path

from ...._common import processes, state, text
from ...._common.findings import FleetError
from ...._common.network import own_address
from ...checkpoints.node import listing, restoring
from ...checkpoints.node.capture import Changed, Pulse, Reader
from ...checkpoints.node.index import extents_of
from ...checkpoints.node.peers import ChunkServer, Location, Peers
from ...node.files import NodeFiles, memory_folder
from ..protocol import CarryCalls, Offer, Shard
from . import trainkit_folder
from .trainkit_folder import RUN_MARK, SUFFIXES, branch_and_step


class CarryService(CarryCalls):
    def __init__(self, files: NodeFiles, run_id: str, chdir: str | None, pulse: Pulse) -> None:
        self._files = files
        self._run = files.run
        self._run_id = run_id
        self._chdir = Path(chdir or "").resolve()
        self._pulse = pulse
        self._server: ChunkServer | None = None

    def leases(self) -> dict[str, str]:
        attempt_id = self._files.latest().get("id")
        if attempt_id is None:
            return {}
        by_folder = {}
        for lease in trainkit_folder.leases_held(processes.members(attempt_id), self._run):
            folder = lease.parent
            if folder.is_relative_to(self._chdir):  # which may be another on the spare
                folder = folder.relative_to(self._chdir)
            by_folder[str(folder)] = lease.name
        return by_folder

    def shards(self, *, folder: str, whole_step: int | None) -> list[Shard]:
        shards = trainkit_folder.shards_of(self._run, self._chdir / folder)
        positions = map(branch_and_step, shards)
        whole = max((each for each in positions if each[1] == whole_step), default=(0, 0))
        return [shard for shard in shards if branch_and_step(shard) >= whole]

    def needs_copy(self, *, folder: str, lease: str, size: int) -> bool:
        if (self._chdir / folder / lease).exists():
            return False
        _require_room(self._chdir / folder, size)
        return True

    def lacking(self, *, folder: str, shards: list[Shard]) -> list[Shard]:
        place = self._chdir / folder
        present = trainkit_folder.shards_of(self._run, place)
        lacking = [shard for shard in shards if shard not in present]
        for shard in lacking:
            self._require_vacant(place, shard)
        needed = sum(sum(shard["sizes"].values()) for shard in lacking)
        left_by_last_try = listing.bytes_in(
            listing.scan(place / trainkit_folder.INCOMING, ignored=[])
        )
        _require_room(place, needed - left_by_last_try)
        return lacking

    def offer(self, *, folder: str, shards: list[Shard], address: str | None, secret: str) -> Offer:
        place = self._chdir / folder
        reader = Reader(place, None, self._pulse)
        files = {}
        try:
            for path in _paths_of(shards):
                stat = listing.stat_of(place / path)
                if stat is None:
                    raise Changed(path)
                files[path] = reader.read(path, stat, "save", written=True)
        except Changed as error:
            message = f"{place / str(error)} changed while it was read."
            raise FleetError("save_not_brought", message, "Leave the folder alone.") from error
        locations = {}
        for chunk, extent in extents_of(files):
            locations[chunk] = Location(place / extent.path, extent.offset, extent.length)

        if self._server is None:
            self._server = ChunkServer(address or own_address(), secret, locations.get)
        self._server.secret = secret
        self._server.locate = locations.get
        entries = {path: known.entry for path, known in files.items()}
        return Offer(endpoint=self._server.endpoint, files=entries)

    def receive(self, *, folder: str, shards: list[Shard], offer: Offer, secret: str) -> None:
        place = self._chdir / folder
        incoming = place / trainkit_folder.INCOMING
        shutil.rmtree(incoming, ignore_errors=True)
        _fetch(offer, secret, incoming, self._pulse)

        mark = place / f"{RUN_MARK}{self._run}"
        if not mark.exists():
            state.save(mark, 1, {}, mode=0o644)
        for shard in shards:
            self._require_vacant(place, shard)
            _set_aside(place, shard)
            (place / shard["step_folder"]).mkdir(exist_ok=True)
            for path in shard["sizes"]:  # the record first, which tells a second try whose they are
                os.rename(incoming / path, place / path)
            state.sync_folder(place / shard["step_folder"])
        shutil.rmtree(incoming)
        for each in (place, place.parent):
            state.sync_folder(each)

    def discard_stale(self, *, folder: str, shards: list[Shard]) -> None:
        place = self._chdir / folder
        oldest = min(map(branch_and_step, shards))
        for shard in trainkit_folder.shards_of(self._run, place):
            if shard not in shards and branch_and_step(shard) >= oldest:
                _set_aside(place, shard)
        shutil.rmtree(memory_folder(self._run_id), ignore_errors=True)

    def _require_vacant(self, place: Path, shard: Shard) -> None:
        files = _files_in_place_of(place, shard)
        record = place / shard["step_folder"] / f"{shard['name']}.json"
        if not files or trainkit_folder.writer_of(record) == self._run:
            return
        # Files without a record were cut short, and only the marks tell by whom.
        marks = [mark.name for mark in place.glob(f"{RUN_MARK}*")]
        if record.exists() or marks != [f"{RUN_MARK}{self._run}"]:
            message = f"{files[0]} is in the way, and is not of the run {self._run}."
            raise FleetError("save_not_brought", message, "Move it elsewhere.")


def _paths_of(shards: list[Shard]) -> list[str]:
    paths: list[str] = []
    for shard in shards:
        paths += shard["sizes"]
    return paths


def _fetch(offer: Offer, secret: str, incoming: Path, pulse: Pulse) -> None:
    endpoint = offer["endpoint"]

    def get(chunk: str) -> memoryview:
        pulse()
        content = peers.fetch(chunk, [endpoint])
        if content is None:
            message = f"No whole copy came from {endpoint['address']}."
            fix = "Let the hosts reach each other by TCP on any port, or set gpu_address."
            raise FleetError("checkpoint_unreachable", message, fix)
        return content

    with closing(Peers(secret)) as peers:
        restoring.write_files(offer["files"], incoming, get, durable=True)


def _files_in_place_of(place: Path, shard: Shard) -> list[Path]:
    paths = [place / shard["step_folder"] / f"{shard['name']}.{suffix}" for suffix in SUFFIXES]
    return [path for path in paths if os.path.lexists(path)]


def _set_aside(place: Path, shard: Shard) -> None:
    files = _files_in_place_of(place, shard)
    if not files:
        return
    name = f"{shard['step_folder']}-{shard['name']}-{secrets.token_hex(4)}"
    aside = place / trainkit_folder.ASIDE / name
    aside.mkdir(parents=True)
    for path in reversed(files):  # the record last
        path.rename(aside / path.name)
    state.sync_folder(place / shard["step_folder"])


def _require_room(place: Path, needed: int) -> None:
    if needed <= 0:
        return
    existing = next(each for each in (place, *place.parents) if each.exists())
    if not os.access(existing, os.W_OK):
        message = f"{existing} cannot be written to, so it cannot take the save."
        raise FleetError("os_error", message, f"Make the folder {place} for the run's user.")
    free = shutil.disk_usage(existing).free
    if needed > free:
        message = f"The save needs {text.size(needed)}, and {existing} has {text.size(free)} free."
        raise FleetError("checkpoint_disk_full", message, "Free some space.")
