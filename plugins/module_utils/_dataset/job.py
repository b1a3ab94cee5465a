"""The files by which the controller's short calls and a node's detached worker talk.

They are not on the dataset's disk, which may be the very thing that is full.
"""

from __future__ import annotations

import hashlib
import time
from dataclasses import asdict
from pathlib import Path

from .._common import state
from .._common.findings import FleetError
from .._common.shapes import Shape
from .protocol import Orders, Status, has_outcome

FORMAT = 1
LEASE = 60  # seconds without a word from the controller, after which it is taken for dead

_REPORT_IS_RECENT = 10  # seconds; a worker reports every second until it has its outcome
_KEEP_OLD_FILES = 3600  # seconds


def is_any_under_way() -> bool:
    """Whether a worker on this node is still staging some dataset."""
    for path in (state.state_home() / "staging").glob("*/*.status"):
        if _age(path) < _REPORT_IS_RECENT and not has_outcome(_read(path, Status)):
            return True
    return False


class Job:
    """The folder of one `dest`. Each transfer has its own status and orders in it.

    If it is removed, the next report or order makes it anew, and the transfer goes on.
    """

    def __init__(self, dest: str) -> None:
        name = hashlib.sha256(dest.encode(errors="replace")).hexdigest()[:16]
        self.folder = state.state_home() / "staging" / name
        self.log = self.folder / "worker.log"

    def create(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)

    def status(self, transfer: str) -> Status | None:
        return _read(self.folder / f"{transfer}.status", Status)

    def report(self, transfer: str, status: Status) -> None:
        self.create()
        state.save(self.folder / f"{transfer}.status", FORMAT, status, durable=False)

    def orders(self, transfer: str) -> Orders:
        """If there are none, they are as old as can be."""
        return _read(self.folder / f"{transfer}.orders", Orders) or Orders(time=0)

    def order(self, transfer: str, orders: Orders) -> None:
        self.create()
        state.save(self.folder / f"{transfer}.orders", FORMAT, asdict(orders), durable=False)

    def forget_old_transfers(self) -> None:
        for path in [*self.folder.glob("*.status"), *self.folder.glob("*.orders")]:
            if _age(path) > _KEEP_OLD_FILES:
                path.unlink(missing_ok=True)


def _read(path: Path, shape: type[Shape]) -> Shape | None:
    """A damaged file counts as none, as its writer replaces it within seconds."""
    try:
        return state.load(path, FORMAT, shape)
    except FleetError:
        return None


def _age(path: Path) -> float:
    return time.time() - path.stat().st_mtime
