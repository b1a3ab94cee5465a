"""The agent's side of the observer: puts it into the ranks, and reads what they have counted."""

from __future__ import annotations

import os
import time
from array import array
from contextlib import suppress
from pathlib import Path

from ..observer.gpufleet_observer import counters
from ..protocol import RankReport, Start

_IN_BUNDLE = "gpufleet_bundle/_supervisor/observer"
_STARTS: dict[int, Start] = {counters.START_FRESH: "fresh", counters.START_RESUMED: "resumed"}


def python_path(bundle: str) -> str:
    """The folder that starts the observer in any rank that has it on its PYTHONPATH."""
    return f"{bundle}/{_IN_BUNDLE}"


def folder_of(run_id: str) -> Path:
    return Path(f"/dev/shm/gpufleet-{run_id}-counters")


def variables(attempt_id: str) -> dict[str, str]:
    """Tell the observer where to count."""
    return {counters.PREFIX_VARIABLE: prefix_of(attempt_id)}


def prefix_of(attempt_id: str) -> str:
    """The path of a rank's counters, less the rank."""
    return f"{_folder_of_attempt(attempt_id)}/{attempt_id}.rank-"


def forget_earlier(attempt_id: str) -> None:
    """Removes the counts of all of the run's attempts."""
    for path in _folder_of_attempt(attempt_id).glob("*.rank-*"):
        path.unlink(missing_ok=True)


def ranks_of(attempt_id: str) -> list[ObservedRank]:
    """Those on this host. What they counted stays after their end, until the next launch."""
    ranks = []
    for path in _folder_of_attempt(attempt_id).glob(f"{attempt_id}.rank-*"):
        with suppress(OSError, ValueError):  # a rank that is just starting, or another user's
            ranks.append(ObservedRank(path))
    return sorted(ranks, key=lambda observed: observed.rank)


def _folder_of_attempt(attempt_id: str) -> Path:
    run_id = attempt_id.rpartition("-")[0]
    return folder_of(run_id)


class ObservedRank:
    """One rank's counters, as they were when this was made. Times are on this host's clock."""

    def __init__(self, path: Path) -> None:
        self.rank = int(path.name.rpartition("-")[2])
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
            content = file.read(counters.SIZE)
        if len(content) != counters.SIZE:
            raise ValueError(f"{path} is not whole")
        self._cells = array("q", content)
        self.steps = self._cells[counters.STEPS]
        self.has_exited = bool(self._cells[counters.EXITED])
        self.alive_at = self._cells[counters.ALIVE_AT] / 1e9

    @property
    def last_step_at(self) -> float | None:
        if not self.steps:
            return None
        return self._time_of(self.steps)

    def steps_until(self, moment: float) -> int | None:
        """How many it had taken by then. None if that is too long ago to tell."""
        step = self.steps
        oldest_known = self.steps - counters.RECENT_STEPS_KEPT + 1
        while step > 0 and self._time_of(step) > moment:
            step -= 1
            if step < oldest_known:
                return None
        return step

    def report(self) -> RankReport:
        now = time.time()
        first_step_ago = None
        last_step_ago = None
        if self.steps:
            first_step_ago = now - self._cells[counters.FIRST_STEP_AT] / 1e9
            last_step_ago = now - self._time_of(self.steps)
        report = RankReport(
            rank=self.rank,
            steps=self.steps,
            collectives=self._cells[counters.COLLECTIVES],
            start=_STARTS.get(self._cells[counters.START], "unknown"),
            start_step=self._cells[counters.START_STEP],
            first_step_ago=first_step_ago,
            last_step_ago=last_step_ago,
            uses_trainkit=bool(self._cells[counters.USES_TRAINKIT]),
            is_exiting=self.has_exited,
        )
        if self._cells[counters.SAVED_AT]:
            report["saved_step"] = self._cells[counters.SAVED_STEP]
            report["saved_ago"] = now - self._cells[counters.SAVED_AT] / 1e9
            report["needs_own_disk"] = bool(self._cells[counters.NEEDS_OWN_DISK])
        return report

    def _time_of(self, step: int) -> float:
        return self._cells[counters.cell_of_step(step)] / 1e9
