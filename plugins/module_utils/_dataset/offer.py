"""What a node offers its peers. The transfer fills it, and the server reads it."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from .._common.findings import Finding
from .manifest import Entry
from .plan import Plan
from .split_file import SplitFile
from .spool import Spool


class Offer:
    def __init__(self, spool: Spool, receivers: Iterable[str] = ()) -> None:
        """`receivers` are the peers that may ask for it."""
        # These three events are also set when the transfer fails, so that nobody waits for it.
        self.plan_ready = threading.Event()
        self.files_ready = threading.Event()
        self.hashes_ready = threading.Event()
        self.spool = spool
        self.plan: Plan | None = None
        self.failure: Finding | None = None
        self.files: Mapping[str, Entry] = {}
        self.folder = -1  # a descriptor, which stays good when the tree is renamed into place
        self.split_files: dict[str, SplitFile] = {}  # by path; complete before `files_ready`
        self.hashes: dict[str, str] = {}  # by path, of the split files that are verified
        self.last_asked_at = time.monotonic()
        self.all_finished = threading.Event()
        self._unfinished = set(receivers)
        self._packed_plan = b""
        if not self._unfinished:
            self.all_finished.set()

    def set_plan(self, plan: Plan) -> None:
        self.plan = plan
        self.spool.end()
        self.plan_ready.set()

    def set_files(self, root: Path, files: Mapping[str, Entry]) -> None:
        """Only these are served, and those that are added to `files` later."""
        self.folder = os.open(root, os.O_RDONLY)
        self.files = files
        self.files_ready.set()

    def set_hashes(self, hashes: dict[str, str]) -> None:
        self.hashes = hashes
        self.hashes_ready.set()

    def give_up(self, failure: Finding) -> None:
        self.failure = failure
        self.spool.end()
        for file in self.split_files.values():
            file.end()
        self.plan_ready.set()
        self.files_ready.set()
        self.hashes_ready.set()

    def note_finished(self, peer: str) -> None:
        self._unfinished.discard(peer)
        if not self._unfinished:
            self.all_finished.set()

    def packed_plan(self) -> bytes:
        assert self.plan
        if not self._packed_plan:
            self._packed_plan = self.plan.packed()
        return self._packed_plan
