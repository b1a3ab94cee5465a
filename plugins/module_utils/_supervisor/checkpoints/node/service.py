"""Serves one host's checkpoint folder. `CheckpointCalls` says what each call promises."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from ...._common.findings import FleetError
from ...._common.network import own_address
from ...node.files import NodeFiles
from ...node.places import checkpoint_folder, working_folder
from .. import judging, merging
from ..protocol import (
    EMPTY_PART,
    Captured,
    CheckpointCalls,
    Edits,
    Endpoint,
    Look,
    Opened,
    Part,
    Record,
    Restored,
    Save,
    Session,
    Unjudged,
)
from . import capture, listing, looking, restoring, store
from .capture import Pulse
from .index import CapturedPaths, Index, Known, this_boot
from .listing import Listing, Stat
from .looking import Activity, View
from .peers import ChunkServer
from .roles import Roles
from .sources import LocalChunks, Sources

_CLOCK_NOISE = 0.05  # seconds; a smaller difference is the tick of a local file system's clock


class CheckpointService(CheckpointCalls):
    def __init__(self, files: NodeFiles, run_id: str, session: Session, pulse: Pulse) -> None:
        self.session = session
        self._files = files
        self._run_id = run_id
        self._pulse = pulse
        chdir = working_folder(files.run, session["chdir"], has_code=session["has_code"])
        self._folder = checkpoint_folder(session["folder"], chdir)
        self._ignored = set()
        for path in session["ignored"]:
            self._ignored.add(os.path.relpath(Path(chdir or "", path).resolve(), self._folder))
        self._store = store.Store(self._folder, files.run)
        self._local = LocalChunks(self._folder, self._store)
        address = session["address"] or own_address()
        self._server = ChunkServer(address, session["secret"], self._local.locate)
        self._index_path = self._store.home / "index.json"
        self._load_index()
        self._captured_paths = CapturedPaths(self._store.home / "captured.json")
        self._clock_lead: float | None = None
        self._captured: dict[str, Known] = {}  # by the last capture, committed or not
        self._unflushed: set[str] = set()  # chunks that a power cut could still damage
        self._cut_at: float | None = None  # files that were added later are left out
        self._is_committed = True

    def open(self, *, with_record: bool) -> Opened:
        require_free(self._folder, self._files, self._run_id)
        self._store.open(self._run_id)
        disk = self._store.first_host_here(self.session["nonce"], self.session["host"])
        if listing.stat_of(self._index_path) != self._index_stat:  # by a host that shares it
            self._load_index()
        parts = self._store.part_ids().union(self._local.part_lists)
        return Opened(
            path=str(self._folder),
            disk=disk,
            endpoint=self._server.endpoint,
            record=self._store.record() if with_record else Record(saves=[]),
            parts=sorted(filter(self._local.has_whole, parts)),
            stored=sorted(filter(self._local.has_stored, parts)),
            other_runs=self._store.other_runs(),
            unjudged=self._unjudged(),
        )

    def endpoint(self) -> Endpoint:
        return self._server.endpoint

    def look(
        self,
        *,
        attempt_id: str,
        logged_step_ago: float | None,
        at_files: bool,
        up_to_last_step: bool,
        largest_file: int,
    ) -> Look:
        began = time.monotonic()
        activity = Activity.of(self._files, attempt_id, logged_step_ago)
        if not at_files:
            return looking.of_ranks_alone(activity)
        lead = self._file_systems_lead()
        last_step_at = None  # on the file system's clock
        self._cut_at = None
        if activity.last_step_at is not None:
            last_step_at = activity.last_step_at + lead
            if up_to_last_step:
                self._cut_at = last_step_at - judging.CLOCK_TICK
        view = self._view()
        self._roles.note_largest_file(largest_file)
        self._roles.watch(view.newer_than(self._index.baseline), time.time(), last_step_at)
        look = view.look(activity, lead)
        look["seconds"] = time.monotonic() - began
        return look

    def open_files(self, *, attempt_id: str) -> list[str]:
        activity = Activity.of(self._files, attempt_id, logged_step_ago=None)
        return looking.open_files(self._folder, activity, self._file_systems_lead())

    def waited_for(self, *, paths: list[str]) -> list[str]:
        view = self._view()
        changed = view.with_role("save", view.newer_than(self._index.stats()))
        return [path for path in paths if path in changed]

    def part_ids(self) -> list[str]:
        self._store.open(self._run_id)
        return sorted(self._store.part_ids())

    def capture(self, *, version: str | None, obsolete: list[str], written: bool) -> Captured:
        self._store.open(self._run_id)
        view = self._view()
        if version not in (None, view.version()):
            return Captured(part=None, no_room=None)
        with _unless_full():
            self._captured_paths.note(view.not_in_index())
        known, unread = self._sort_by_need(view)
        if not self._is_committed:  # the last capture came to nothing
            self._store.prune(obsolete, store.chunks_in(_own_part(known)))
        self._is_committed = False
        needed = listing.bytes_in(unread)
        no_room = self._store.lack_of_room(needed, reserve=needed)
        if no_room:
            reader = capture.Reader(self._folder, None, self._pulse)
        else:
            reader = capture.Reader(self._folder, self._store, self._pulse)
        try:
            for path, stat in unread.items():
                read = reader.read(path, stat, self._roles.of(path, stat), written=written)
                known[path] = _with_origin_of(self._index.files.get(path), read)
        except capture.Changed:
            return Captured(part=None, no_room=None)
        finally:
            self._captured = known
            self._unflushed |= reader.new_chunks
        if not no_room and not reader.is_storing:
            no_room = f"The disk of {self._store.root} is full."
        return Captured(part=self._keep_part_list(known), no_room=no_room)

    def commit(self, *, record: Record, captured: bool, confirmed: bool) -> None:
        if captured and not self._is_committed:
            self._index.files = self._captured
            self._index.boot = this_boot()
            self._local.note_files(self._captured)
            self._is_committed = True
        if confirmed:
            self._index.baseline = self._index.stats()
            self._roles.note_confirmed_save()
        with _unless_full():
            self._store.write_record(record)
        self._write_index()

    def tidy(self, *, record: Record, obsolete: list[str]) -> None:
        self._store.prune(obsolete)
        self._is_committed = True
        with _unless_full():
            self._store.write_record(record)
            self._store.flush(self._unflushed)
        self._unflushed = set()

    def keep_copy(
        self, *, part_id: str, endpoints: list[Endpoint], record: Record, obsolete: list[str]
    ) -> None:
        self._store.open(self._run_id)
        with closing(self._sources({part_id: endpoints})) as sources:
            part = sources.part(part_id)
            self._store.prune(obsolete, store.chunks_in(part))
            present = self._store.chunks()
            lacking = [chunk for chunk in store.chunks_in(part) if chunk not in present]
            needed = store.bytes_of(part, lacking)
            no_room = self._store.lack_of_room(needed, reserve=needed)
            if no_room:
                raise FleetError("checkpoint_disk_full", no_room, "Free some space.")

            def fetch(chunk: str) -> None:
                self._store.put(chunk, sources.chunk(chunk), durable=True)

            capture.in_threads(fetch, lacking)
            self._store.put(part_id, sources.part_lists[part_id], durable=True)
        self._store.write_record(record)

    def drop_damaged(self, *, part_id: str) -> None:
        for chunk in store.chunks_in(self._store.part(part_id) or {}):
            self._pulse()
            self._store.get(chunk)

    def note_end(self) -> None:
        self._cut_at = None
        if self._index.left is None:
            self._index.left = self._view().found
            self._write_index()

    def edits(self) -> Edits:
        self._cut_at = None
        left = self._index.left
        if left is None:
            return Edits(removed=[], written=[], emptied=False)
        view = self._view()
        logs = view.with_role("log", {**left, **view.found})
        written = []
        for path, stat in view.found.items():
            if path not in logs and not _is_as_left(stat, left.get(path)):
                written.append(path)
        # To remove the copy of another host's file is no wish to be rid of the original.
        borrowed = {path for path, known in self._index.files.items() if known.borrowed}
        removed = sorted(left.keys() - view.found.keys() - logs.keys() - borrowed)
        has_only_logs = listing.without_folders(view.found).keys() <= logs.keys()
        if removed and has_only_logs:
            return Edits(removed=[], written=[], emptied=True)
        return Edits(removed=removed, written=written, emptied=False)

    def restore(
        self,
        *,
        part_ids: list[str],
        own_parts: list[int],
        endpoints: dict[str, list[Endpoint]],
        leave_out: list[str],
        leave_alone: list[str],
    ) -> Restored:
        self._cut_at = None
        known = {}
        if self._index.boot == this_boot():
            known = self._index.files
        with closing(self._sources(endpoints)) as sources:
            parts = [sources.part(part_id) for part_id in part_ids]
            wanted = merging.without(merging.folder_for(parts, own_parts), leave_out)
            restore = restoring.Restore(self._view(), self._store, known, self._pulse)
            restored = restore.to(wanted, sources.chunk, leave_alone)
        self._local.part_lists = sources.part_lists
        self._remember(wanted)
        return restored

    def copy_aside(self, *, save: Save, endpoints: dict[str, list[Endpoint]]) -> str:
        place = self._store.new_aside(f"step-{save['step']}")
        with closing(self._sources(endpoints)) as sources:
            parts = [sources.part(part_id) for part_id in save["parts"]]
            wanted = merging.folder_for(parts, own_parts=[0])
            restoring.build(merging.entries_of(wanted), self._store, place, sources.chunk)
        return str(place)

    def close(self) -> None:
        self._store.close()

    def _unjudged(self) -> Unjudged | None:
        record = self._files.latest_if_readable()
        note = record.get("note")
        if "id" not in record or not note or note["checkpoint_folder"] != str(self._folder):
            return None
        if self._index.left is not None:  # its end was noted
            return None
        return Unjudged(attempt_id=record["id"], hosts=note["hosts"], started=note["started"])

    def _load_index(self) -> None:
        self._index_stat = listing.stat_of(self._index_path)
        self._index = Index.read(self._index_path)
        self._roles = Roles(self._folder, self._index.roles)
        self._local.note_files(self._index.files)

    def _write_index(self) -> None:
        with _unless_full():
            self._index.write(self._index_path)
        self._index_stat = listing.stat_of(self._index_path)

    def _view(self) -> View:
        found = listing.scan(self._folder, self._ignored)
        view = View(self._folder, found, self._index, self._roles)
        if self._cut_at is None:
            return view
        return view.without_new_since(self._cut_at, self._captured_paths.existing_at(self._cut_at))

    def _sources(self, endpoints: dict[str, list[Endpoint]]) -> Sources:
        return Sources(self._local, endpoints, self.session["secret"], self._pulse)

    def _sort_by_need(self, view: View) -> tuple[dict[str, Known], Listing]:
        """The files that need no reading, and those that do."""
        stored = self._store.chunks()
        known: dict[str, Known] = {}
        unread: Listing = {}
        for path, stat in view.found.items():
            role = self._roles.of(path, stat)
            if not capture.is_worth_keeping(stat, role):
                continue
            earlier = self._already_read(path, stat, stored)
            if earlier:
                known[path] = earlier._replace(entry={**earlier.entry, "role": role})
            else:
                unread[path] = stat
        return known, unread

    def _already_read(self, path: str, stat: Stat, stored: set[str]) -> Known | None:
        """If the file is unchanged, and its chunks are `stored` or are another host's to keep."""
        for earlier in (self._index.files.get(path), self._captured.get(path)):
            if earlier is None or earlier.stat != stat:
                continue
            if earlier.borrowed or stored.issuperset(earlier.entry["chunks"]):
                return earlier
        return None

    def _keep_part_list(self, files: dict[str, Known]) -> str:
        part = _own_part(files)
        if not part:
            return EMPTY_PART
        content = store.packed(part)
        part_id = store.digest_of(content)
        self._local.part_lists = {part_id: content}  # in case the disk is full
        with _unless_full():
            self._store.put(part_id, content, durable=False)
        self._unflushed.add(part_id)
        return part_id

    def _remember(self, wanted: dict[str, merging.Wanted]) -> None:
        """The folder now holds the save, and whatever differs later is the script's work."""
        self._index.files = {}
        for path, stat in listing.scan(self._folder, self._ignored).items():
            if path not in wanted:
                continue
            entry, borrowed = wanted[path]
            if entry["role"] != "save":
                self._index.roles[path] = entry["role"]
            if self._roles.of(path, stat) != "log":  # a log was left as it is
                self._index.files[path] = Known(stat, entry, borrowed)
        self._index.baseline = self._index.stats()
        self._index.left = None
        self._index.boot = this_boot()
        self._captured = {}
        self._captured_paths.forget()
        self._local.note_files(self._index.files)
        self._write_index()

    def _file_systems_lead(self) -> float:
        """A network file system stamps files by its server's clock."""
        if self._clock_lead is None:
            self._clock_lead = 0
            with suppress(OSError):
                os.utime(self._store.home)
                lead = self._store.home.stat().st_ctime - time.time()
                if abs(lead) > _CLOCK_NOISE:
                    self._clock_lead = lead
        return self._clock_lead


def require_free(folder: Path, files: NodeFiles, run_id: str, *, tidy: bool = True) -> None:
    """Refuses a folder that another live run saves to, with a supervisor or without one."""
    store.require_not_in_use(folder, files.run, run_id, tidy=tidy)
    for other_run in files.other_runs():
        note = NodeFiles(other_run).latest_if_readable().get("note")
        if note and note["checkpoint_folder"] == str(folder):
            raise store.in_use(folder, other_run)


def _is_as_left(now: Stat, before: Stat | None) -> bool:
    """Not by ctime or inode, which a chown or a new mount changes too."""
    if before is None:
        return False
    if now.kind == "folder":
        return True
    return now.kind == before.kind and now.size == before.size and now.mtime_ns == before.mtime_ns


def _with_origin_of(earlier: Known | None, read: Known) -> Known:
    """A chown or a chmod does not make another node rank's file this one's."""
    if earlier is None:
        return read
    before = earlier.entry
    now = read.entry
    is_untouched = before["mtime_ns"] == now["mtime_ns"] and before["chunks"] == now["chunks"]
    if not is_untouched and not read.stat.is_same(earlier.stat):
        return read
    borrowed = earlier.borrowed and now["kind"] != "folder"
    return Known(read.stat, {**now, "written": before["written"]}, borrowed)


def _own_part(files: dict[str, Known]) -> Part:
    return {path: known.entry for path, known in files.items() if not known.borrowed}


@contextmanager
def _unless_full() -> Iterator[None]:
    """On a full disk this process still remembers, and a second host can still take a copy."""
    try:
        yield
    except OSError as error:
        if error.errno not in capture.DISK_FULL:
            raise
