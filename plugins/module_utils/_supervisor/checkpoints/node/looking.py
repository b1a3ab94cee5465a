"""Describes one host's folder and ranks, for the supervisor to judge with all the others."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

from ...._common import processes
from ...node import observed
from ...node.files import NodeFiles
from .. import judging
from ..merging import parents_of
from ..protocol import Amount, Look, Role, Shape
from . import listing
from .index import Index
from .listing import Listing, Stat
from .roles import Roles

_IDLE_HANDLE_SECONDS = 3  # of training without a write, after which an open file is not a save
_USUAL_LAG = 0.005  # of a file's time behind its last write
_MOST_PATTERNS = 200
_MOST_NAMED = 3


@dataclass(frozen=True)
class Activity:
    """What an attempt's ranks have been doing on this host. Times are on its clock."""

    attempt_id: str
    ranks: list[observed.ObservedRank]
    last_step_at: float | None  # of the slowest rank; None if no step is known
    alive_until: float  # the last sign of life
    has_exited: bool  # in good order

    @classmethod
    def of(cls, files: NodeFiles, attempt_id: str, logged_step_ago: float | None) -> Activity:
        """From the observer, or else from the log."""
        ranks = observed.ranks_of(attempt_id)
        last_steps = judging.without_none(rank.last_step_at for rank in ranks)
        last_step_at = min(last_steps, default=None)
        if last_step_at is None and logged_step_ago is not None:
            last_step_at = time.time() - logged_step_ago
        if ranks:
            alive_until = min(rank.alive_at for rank in ranks)
            has_exited = all(rank.has_exited for rank in ranks)
        else:
            log = listing.stat_of(files.log(attempt_id))
            alive_until = 0
            if log:
                alive_until = log.mtime_ns / 1e9
            has_exited = False
        latest = files.latest_if_readable()
        if latest.get("id") == attempt_id and latest.get("exit_code") == 0:
            has_exited = True
        return cls(attempt_id, ranks, last_step_at, alive_until, has_exited)

    def alive_ago(self, now: float) -> float | None:
        if self.has_exited:
            return None
        return now - self.alive_until

    def is_done_with(self, path: str, written_at: float) -> bool:
        """Whether a file that is open for writing is still no save in the making."""
        trained_since = (self.last_step_at or 0) - written_at
        return trained_since > _IDLE_HANDLE_SECONDS or path.endswith(".lock")

    def steps_until(self, moment: float) -> int | None:
        counts = [rank.steps_until(moment + _USUAL_LAG) for rank in self.ranks if rank.steps]
        return min(judging.without_none(counts), default=None)


class View:
    """One listing of the folder, set against what the host remembers."""

    def __init__(self, folder: Path, found: Listing, index: Index, roles: Roles) -> None:
        self.folder = folder
        self.found = found
        self.roles = roles
        self._index = index

    def with_role(self, role: Role, files: Listing) -> Listing:
        return {path: stat for path, stat in files.items() if self.roles.of(path, stat) == role}

    def newer_than(self, earlier: Listing) -> Listing:
        newer = {}
        for path, stat in self.found.items():
            if not stat.is_same(earlier.get(path)):
                newer[path] = stat
        return newer

    def not_in_index(self) -> Listing:
        return {path: stat for path, stat in self.found.items() if path not in self._index.files}

    def version(self) -> str:
        waited_for: list[tuple[str, Stat | None]] = []
        for path, stat in sorted(self.with_role("save", self.found).items()):
            if stat.kind == "folder":  # which a log in it would change
                waited_for.append((path, None))
            else:
                waited_for.append((path, stat))
        return hashlib.sha256(ascii(waited_for).encode()).hexdigest()[:16]

    def without_new_since(self, moment: float, older: Container[str]) -> View:
        """As it would be if no file had been added after then.

        A file that changed later counts as added later, unless the index or `older` has it.
        """
        kept = {}
        for path, stat in self.found.items():
            is_late = stat.changed_at > moment and self.roles.of(path, stat) != "log"
            if path in self._index.files or path in older or not is_late:
                kept[path] = stat
        for path in self.with_role("save", kept):
            for parent in parents_of(path):
                kept[parent] = self.found[parent]
        in_kept_folders = {}
        for path, stat in kept.items():
            if kept.keys() >= set(parents_of(path)):
                in_kept_folders[path] = stat
        return View(self.folder, in_kept_folders, self._index, self.roles)

    def look(self, activity: Activity, clock_lead: float) -> Look:
        """`clock_lead` is how far the file system's clock is ahead of this host's."""
        snapshot = self._index.stats()
        changed = self.newer_than(snapshot)
        saved = self.with_role("save", changed)
        removed = self.with_role("save", snapshot).keys() - self.found.keys()
        unconfirmed = self.with_role("save", self.newer_than(self._index.baseline))
        files = listing.without_folders(unconfirmed)

        written_at = self._last_write(unconfirmed, has_removals=bool(removed))
        if written_at is not None:
            written_at -= clock_lead
        file_times = [stat.changed_at for stat in listing.without_folders(saved).values()]
        began_at = min(file_times, default=time.time()) - clock_lead
        late_from = (activity.last_step_at or 0) + clock_lead - judging.CLOCK_TICK
        late_files = {path: stat for path, stat in files.items() if stat.changed_at > late_from}

        unfinished = self._unfinished(saved, activity, clock_lead)
        version = self.version()
        changed_bytes = listing.bytes_in(saved)
        status_changed = bool(self.with_role("status", changed))
        shape = _shape_of(files)
        late_shape = _shape_of(late_files)
        sizes = [stat.size for stat in self.with_role("save", self.found).values()]
        largest_file = max(sizes, default=0)
        is_empty = not self._has_files()
        steps_at_save = activity.steps_until(began_at)
        newest_file = max(files, key=lambda path: files[path].ctime_ns, default=None)
        # Last of all, as the supervisor takes each age to be from the moment of the answer.
        now = time.time()
        return Look(
            version=version,
            changed=bool(saved or removed),
            changed_bytes=changed_bytes,
            status_changed=status_changed,
            shape=shape,
            written_ago=_age(written_at, now),
            late_shape=late_shape,
            largest_file=largest_file,
            is_empty=is_empty,
            stepped_ago=_age(activity.last_step_at, now),
            steps_at_save=steps_at_save,
            unfinished=unfinished[:_MOST_NAMED],
            newest_file=newest_file,
            alive_ago=activity.alive_ago(now),
            seconds=0,
        )

    def _has_files(self) -> bool:
        logs = self.with_role("log", self.found)
        return bool(listing.without_folders(self.found).keys() - logs.keys())

    def _last_write(self, unconfirmed: Listing, *, has_removals: bool) -> float | None:
        # A status file that is replaced by a rename changes its folder every time.
        restless = {path.rpartition("/")[0] for path in self.with_role("status", self.found)}
        written_at = _last_change(unconfirmed, but_for=restless)
        if written_at is not None or not has_removals:
            return written_at
        # Only its folder tells when a file was removed.
        folders = {path: stat for path, stat in self.found.items() if stat.kind == "folder"}
        top = listing.stat_of(self.folder)
        if top:
            folders[""] = top
        return _last_change(folders, but_for=restless)

    def _unfinished(self, saved: Listing, activity: Activity, clock_lead: float) -> list[str]:
        files = {path: stat for path, stat in saved.items() if stat.kind == "file"}
        if not files:
            return []
        pids = processes.members(activity.attempt_id)
        open_inodes = listing.open_for_writing(self.folder, pids)
        unfinished = []
        for path, stat in files.items():
            is_idle = activity.is_done_with(path, stat.changed_at - clock_lead)
            is_being_written = stat.inode in open_inodes and not is_idle
            if is_being_written or listing.is_cut_short(self.folder / path):
                unfinished.append(path)
        return unfinished


def of_ranks_alone(activity: Activity) -> Look:
    """For a host that shares the folder with another, which looks at the files for both."""
    return Look(
        version="",
        changed=False,
        changed_bytes=0,
        status_changed=False,
        shape={},
        written_ago=None,
        late_shape={},
        largest_file=0,
        is_empty=True,
        stepped_ago=_age(activity.last_step_at, time.time()),
        steps_at_save=None,
        unfinished=[],
        newest_file=None,
        alive_ago=activity.alive_ago(time.time()),
        seconds=0,
    )


def open_files(folder: Path, activity: Activity, clock_lead: float) -> list[str]:
    """Those that this host's ranks are writing. It does not list the folder."""
    paths = []
    pids = processes.members(activity.attempt_id)
    for name in listing.open_for_writing(folder, pids).values():
        path = os.path.relpath(name, folder)
        if path.startswith("../"):
            continue
        stat = listing.stat_of(folder / path)
        if stat and not activity.is_done_with(path, stat.changed_at - clock_lead):
            paths.append(path)
    return paths


def _last_change(found: Listing, but_for: set[str]) -> float | None:
    times = [stat.changed_at for path, stat in found.items() if path not in but_for]
    return max(times, default=None)


def _shape_of(files: Listing) -> Shape:
    shape: Shape = {}
    for path, stat in files.items():
        amount = shape.setdefault(judging.pattern_of(path), Amount(files=0, bytes=0))
        amount["files"] += 1
        amount["bytes"] += stat.size
    largest_first = sorted(shape, key=lambda pattern: -shape[pattern]["bytes"])
    return {pattern: shape[pattern] for pattern in largest_first[:_MOST_PATTERNS]}


def _age(moment: float | None, now: float) -> float | None:
    if moment is None:
        return None
    return now - moment
