"""What a run keeps on each of its nodes."""

from __future__ import annotations

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

from ..._common import state
from ..._common.findings import FleetError
from ..masking import Fingerprint
from ..protocol import NodeRecord

FORMAT = 1


class NodeFiles:
    def __init__(self, run: str) -> None:
        self.run = run
        self.folder = state.state_home() / "ranks" / run
        self.lock = self.folder / "lock"  # held by the keeper of the attempt that is running
        self.attempt = self.folder / "attempt.json"
        self.masks = self.folder / "masks.json"
        # The placeholder pod lives while this folder has a file. The second spans a restart.
        self.hold = state.state_home() / "holds" / run
        self.restart_hold = self.hold.with_name(f"{run}+restart")

    def make_folder(self) -> None:
        """Somebody may delete it at any time, to free the space that the logs take."""
        self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)

    def log(self, attempt_id: str) -> Path:
        return self.folder / f"{attempt_id}.log"

    def latest(self) -> NodeRecord:
        return cast(NodeRecord, state.load(self.attempt, FORMAT, dict) or {})

    def record(self, attempt: NodeRecord) -> None:
        self.make_folder()
        state.save(self.attempt, FORMAT, dict(attempt))

    def note_interrupted(self, attempt_id: str) -> None:
        """A script may exit with 0 when it is told to end, and that is no sign that it finished."""
        with suppress(OSError):
            self._interrupted(attempt_id).touch()

    def was_interrupted(self, attempt_id: str) -> bool:
        return self._interrupted(attempt_id).exists()

    def fingerprints(self) -> list[Fingerprint]:
        """Of the secrets that the run's logs may hold."""
        stored = state.load(self.masks, FORMAT, dict) or {}
        return list(stored.get("fingerprints", []))

    def add_fingerprints(self, fingerprints: list[Fingerprint]) -> None:
        known = self.fingerprints()
        if new := [each for each in fingerprints if each not in known]:
            state.save(self.masks, FORMAT, {"fingerprints": [*known, *new]})

    def is_kept(self) -> bool:
        return state.is_locked(self.lock)

    def is_claimed(self) -> bool:
        """By a supervisor, which may be between two attempts."""
        return any(map(state.is_locked, self.folder.glob("claim-*")))

    def other_runs(self) -> list[str]:
        """Those that are training on this node."""
        locks = self.folder.parent.glob("*/lock")
        return sorted(
            lock.parent.name for lock in locks if lock != self.lock and state.is_locked(lock)
        )

    def claim(self, run_id: str, owner: str = "") -> IO[str]:
        """Keeps another orchestrator away, also between attempts, until the file is closed.

        `owner` tells a journal from one that was made anew for the same run.
        """
        self.make_folder()
        ours = f"claim-{run_id}{owner and f'.{owner}'}-"
        with state.locked(self.folder / "claims.lock"):
            is_doubled = self.is_kept() and not self.latest().get("id", run_id).startswith(run_id)
            for path in self.folder.glob("claim-*"):
                if not state.is_locked(path):
                    path.unlink()
                elif not path.name.startswith(ours):
                    is_doubled = True
            if is_doubled:
                message = f"A run named {self.run} is already here, started from another orchestrator or account."
                raise FleetError(
                    "run_doubled", message, "Manage it from there, or give this run another name."
                )
            file = open(self.folder / f"{ours}{os.getpid()}", "w")  # noqa: SIM115
            fcntl.flock(file, fcntl.LOCK_EX)
            return file

    def _interrupted(self, attempt_id: str) -> Path:
        return self.folder / f"{attempt_id}.interrupted"


def memory_folder(run_id: str) -> Path:
    """For checkpoints in memory. It outlives an attempt, and goes with the run."""
    return Path(f"/dev/shm/gpufleet-{run_id}")
