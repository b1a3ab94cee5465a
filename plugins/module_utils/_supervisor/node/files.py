"""What a run keeps on each of its nodes."""

from __future__ import annotations

import fcntl
import os
from pathlib import Path
from typing import IO

from ..._common import state
from ..._common.findings import FleetError, Json

FORMAT = 1


class NodeFiles:
    def __init__(self, run: str) -> None:
        self.run = run
        self.folder = state.state_home() / "ranks" / run
        self.lock = self.folder / "lock"  # held by the keeper of the attempt that is running
        self.hold = state.state_home() / "holds" / run  # the placeholder pod lives while that folder has a file

    def log(self, attempt_id: str) -> Path:
        return self.folder / f"{attempt_id}.log"

    def latest(self) -> Json:
        """The last attempt that started here: `id`, `keeper`, and once it has ended, `exit_code`."""
        return state.load(self.folder / "attempt.json", FORMAT) or {}

    def record(self, attempt: Json) -> None:
        state.save(self.folder / "attempt.json", FORMAT, attempt)

    def is_kept(self) -> bool:
        return state.is_locked(self.lock)

    def is_claimed(self) -> bool:
        """By a supervisor, which may be between two attempts."""
        return any(map(state.is_locked, self.folder.glob("claim-*")))

    def other_runs(self) -> list[str]:
        """Those that are training on this node."""
        locks = self.folder.parent.glob("*/lock")
        return sorted(lock.parent.name for lock in locks if lock != self.lock and state.is_locked(lock))

    def claim(self, run_id: str) -> IO[str]:
        """Keeps another orchestrator's run of this name away, also between attempts, until the file is closed."""
        self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        with state.locked(self.folder / "claims.lock"):
            owners = [self.latest().get("id", run_id)] if self.is_kept() else []
            for path in self.folder.glob("claim-*"):
                if state.is_locked(path):
                    owners.append(path.name[len("claim-") :])
                else:
                    path.unlink()
            if any(not owner.startswith(run_id) for owner in owners):
                message = f"A run named {self.run} is already here, started from another orchestrator or account."
                raise FleetError("run_doubled", message, "Manage it from there, or give this run another name.")
            file = open(self.folder / f"claim-{run_id}-{os.getpid()}", "w")  # noqa: SIM115
            fcntl.flock(file, fcntl.LOCK_EX)
            return file


def memory_folder(run_id: str) -> Path:
    """For checkpoints in memory. It outlives an attempt, and goes with the run."""
    return Path(f"/dev/shm/gpufleet-{run_id}")
