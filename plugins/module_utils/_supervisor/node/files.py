"""What a run keeps on each of its nodes."""

from __future__ import annotations

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, TypedDict

from ..._common import state
from ..._common.findings import FleetError
from ..._kube.hold_signal import SIGNAL_FILE
from ..masking import Fingerprint
from ..protocol import Hold, NodeRecord

FORMAT = 1


class _Masks(TypedDict):
    fingerprints: list[Fingerprint]


class NodeFiles:
    def __init__(self, run: str) -> None:
        self.run = run
        self.folder = state.state_home() / "ranks" / run
        self.lock = self.folder / "lock"  # held by the keeper of the attempt that is running
        self.attempt = self.folder / "attempt.json"
        self.driver_links = self.folder / "driver"  # to the libraries in a driver container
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
        """Raises FleetError if the record is damaged, as it may have said that the run is done."""
        return state.load(self.attempt, FORMAT, NodeRecord) or NodeRecord()

    def latest_if_readable(self) -> NodeRecord:
        """For those who watch an attempt: a damaged record is as good as a deleted one."""
        try:
            return self.latest()
        except FleetError as error:
            if error.finding.code != "state_unreadable":
                raise
            return NodeRecord()

    def record(self, attempt: NodeRecord) -> None:
        self.make_folder()
        state.save(self.attempt, FORMAT, attempt)

    def note_interrupted(self, attempt_id: str) -> None:
        """A script may exit with 0 when it is told to end, and that is no sign that it finished."""
        with suppress(OSError):
            self._interrupted(attempt_id).touch()

    def was_interrupted(self, attempt_id: str) -> bool:
        return self._interrupted(attempt_id).exists()

    def fingerprints(self) -> list[Fingerprint]:
        """Of the secrets that the run's logs may hold."""
        stored = state.load(self.masks, FORMAT, _Masks)
        if stored is None:
            return []
        return stored["fingerprints"]

    def add_fingerprints(self, fingerprints: list[Fingerprint]) -> None:
        known = self.fingerprints()
        new = [fingerprint for fingerprint in fingerprints if fingerprint not in known]
        if new:
            state.save(self.masks, FORMAT, _Masks(fingerprints=[*known, *new]))

    def hold_state(self) -> Hold:
        held_at = _changed_at(self.hold)
        signalled_at = _changed_at(self.hold.with_name(SIGNAL_FILE))
        ago = None
        if signalled_at and signalled_at > (held_at or 0):
            ago = max(time.time() - signalled_at, 0)
        return Hold(is_held=held_at is not None, signalled_ago=ago)

    def is_kept(self) -> bool:
        """Whether a keeper is here, and so an attempt that may hold GPUs."""
        return state.is_locked(self.lock)

    def is_claimed(self) -> bool:
        """By a supervisor, which may be between two attempts."""
        return any(map(state.is_locked, self.folder.glob("claim-*")))

    def other_runs(self) -> list[str]:
        """Those that are training on this node."""
        names = []
        for lock in self.folder.parent.glob("*/lock"):
            if lock != self.lock and state.is_locked(lock):
                names.append(lock.parent.name)
        return sorted(names)

    def claim(self, run_id: str, owner: str = "") -> IO[str]:
        """Keeps another orchestrator away, also between attempts, until the file is closed.

        `owner` tells a journal from one that was made anew for the same run.
        """
        self.make_folder()
        with state.locked(self.folder / "claims.lock"):
            for path in self.folder.glob("claim-*"):
                if not state.is_locked(path):
                    path.unlink()
            self.require_unclaimed(run_id, owner)
            name = f"{_claim_prefix(run_id, owner)}{os.getpid()}"
            file = open(self.folder / name, "w")  # noqa: SIM115
            fcntl.flock(file, fcntl.LOCK_EX)
            return file

    def require_unclaimed(self, run_id: str, owner: str) -> None:
        """Raises FleetError if another orchestrator has a run of this name here."""
        is_doubled = self._has_attempt_of_another(run_id)
        for path in self.folder.glob("claim-*"):
            if state.is_locked(path) and not path.name.startswith(_claim_prefix(run_id, owner)):
                is_doubled = True
        if is_doubled:
            message = (
                f"A run named {self.run} is already here, "
                "started from another orchestrator or account."
            )
            fix = "Manage it from there, or give this run another name."
            raise FleetError("run_doubled", message, fix)

    def _has_attempt_of_another(self, run_id: str) -> bool:
        if not self.is_kept():
            return False
        attempt_id = self.latest_if_readable().get("id")
        return attempt_id is not None and not attempt_id.startswith(run_id)

    def _interrupted(self, attempt_id: str) -> Path:
        return self.folder / f"{attempt_id}.interrupted"


def _changed_at(path: Path) -> float | None:
    try:
        return path.stat().st_mtime
    except OSError:
        return None


def _claim_prefix(run_id: str, owner: str) -> str:
    if owner:
        return f"claim-{run_id}.{owner}-"
    return f"claim-{run_id}-"


def memory_folder(run_id: str) -> Path:
    """For checkpoints in memory. It outlives an attempt, and goes with the run."""
    return Path(f"/dev/shm/gpufleet-{run_id}")
