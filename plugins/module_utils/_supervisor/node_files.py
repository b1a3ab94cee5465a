"""What a run keeps on each of its nodes."""

from __future__ import annotations

from pathlib import Path

from .._common import state
from .._common.findings import Json

FORMAT = 1


class NodeFiles:
    def __init__(self, run: str) -> None:
        self.folder = state.state_home() / "ranks" / run
        self.lock = self.folder / "lock"  # held by the keeper of the attempt that is running

    def log(self, attempt_id: str) -> Path:
        return self.folder / f"{attempt_id}.log"

    def latest(self) -> Json:
        """The last attempt that started here: `id`, `keeper`, and once it has ended, `exit_code`."""
        return state.load(self.folder / "attempt.json", FORMAT) or {}

    def record(self, attempt: Json) -> None:
        state.save(self.folder / "attempt.json", FORMAT, attempt)

    def pinned_datasets(self, run_id: str) -> dict[str, str]:
        """The version of each dataset that the run began with."""
        stored = state.load(self.folder / "datasets.json", FORMAT) or {}
        return dict(stored["versions"]) if stored.get("run") == run_id else {}

    def pin_datasets(self, run_id: str, versions: dict[str, str]) -> None:
        state.save(self.folder / "datasets.json", FORMAT, {"run": run_id, "versions": versions})

    def is_kept(self) -> bool:
        return state.is_locked(self.lock)
