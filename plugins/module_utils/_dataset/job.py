"""The files by which the controller's short calls and a node's detached worker talk.

They are not on the dataset's disk, which may be the very thing that is full.
"""

from __future__ import annotations

import hashlib
import time

from .._common import state
from .._common.findings import Json

FORMAT = 1
LEASE = 60  # seconds without a word from the controller, after which it is taken for dead


def is_any_under_way() -> bool:
    """A worker reports every second until it has its outcome."""
    reports = (state.state_home() / "staging").glob("*/*.status")
    recent = (
        state.load(path, FORMAT, dict) or {}
        for path in reports
        if time.time() - path.stat().st_mtime < 10
    )
    return any(not {"result", "failure"} & status.keys() for status in recent)


class Job:
    def __init__(self, dest: str) -> None:
        self.folder = (
            state.state_home()
            / "staging"
            / hashlib.sha256(dest.encode(errors="replace")).hexdigest()[:16]
        )
        self.program = self.folder / "worker.pyz"
        self.log = self.folder / "worker.log"

    def status(self, transfer: str) -> Json:
        return state.load(self.folder / f"{transfer}.status", FORMAT, dict) or {}

    def report(self, transfer: str, status: Json) -> None:
        state.save(self.folder / f"{transfer}.status", FORMAT, status, durable=False)

    def orders(self, transfer: str) -> Json:
        return state.load(self.folder / f"{transfer}.orders", FORMAT, dict) or {}

    def order(self, transfer: str, **orders: object) -> None:
        state.save(
            self.folder / f"{transfer}.orders",
            FORMAT,
            {**orders, "time": time.time()},
            durable=False,
        )

    def forget_old_transfers(self) -> None:
        for path in [*self.folder.glob("*.status"), *self.folder.glob("*.orders")]:
            if time.time() - path.stat().st_mtime > 60 * LEASE:
                path.unlink(missing_ok=True)
