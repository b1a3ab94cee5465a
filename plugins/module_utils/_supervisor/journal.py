"""A run's folder on the orchestrator. The journal is its whole history; a new supervisor carries on from it."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import asdict, dataclass, field

from .._common import state
from .._common.findings import FleetError, Json

FORMAT = 1
EXIT_CODES = {"done": 0, "stopped": 0, "nan": 2, "gave_up": 3}

# What makes a run this run. The other settings may change while it trains.
IDENTITY = ("hosts", "command", "nproc_per_node", "env", "chdir", "torchrun", "done_file")


@dataclass
class Attempt:
    number: int
    hosts: list[str]
    started: float
    ended: float | None = None
    cause: str | None = None
    host: str | None = None  # where the cause was seen
    evidence: str | None = None
    last_step: int | None = None
    logs: dict[str, str] = field(default_factory=dict)


@dataclass
class Journal:
    name: str
    id: str
    identity: dict[str, str]  # hashes, as the environment may hold secrets
    status: str = "running"
    reason: str | None = None  # why it has this status
    first_attempt: int = 1  # of those that count against max_restarts
    attempts: list[Attempt] = field(default_factory=list)

    @property
    def open_attempt(self) -> Attempt | None:
        return self.attempts[-1] if self.attempts and self.attempts[-1].ended is None else None

    def attempt_id(self, attempt: Attempt) -> str:
        return f"{self.id}-{attempt.number}"


def identity_of(run_id: str, settings: Json) -> dict[str, str]:
    texts = {key: run_id + json.dumps(settings[key], sort_keys=True) for key in IDENTITY}
    return {key: hashlib.sha256(text.encode()).hexdigest()[:16] for key, text in texts.items()}


class RunFolder:
    def __init__(self, name: str) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", name):
            fix = "Use up to 63 letters, digits, '.', '_' and '-'."
            raise FleetError("bad_option", f"{name!r} cannot be the name of a run.", fix)
        self.name = name
        self.path = state.state_home() / "runs" / name
        self.log = self.path / "supervisor.log"
        self.supervisor_lock = self.path / "supervisor.lock"
        self.control_lock = self.path / "control.lock"
        self.stop_request = self.path / "stop"
        # The one file that holds the run's environment. It is private, and is removed when the run ends.
        self._settings = self.path / "settings.json"

    def journal(self) -> Journal | None:
        stored = state.load(self.path / "journal.json", FORMAT)
        if stored is None:
            return None
        return Journal(**{**stored, "attempts": [Attempt(**each) for each in stored["attempts"]]})

    def write(self, journal: Journal) -> None:
        state.save(self.path / "journal.json", FORMAT, asdict(journal))
        if journal.status != "running":
            self._settings.unlink(missing_ok=True)
            self.stop_request.unlink(missing_ok=True)

    def settings(self) -> Json:
        return state.load(self._settings, FORMAT) or {}

    def write_settings(self, settings: Json) -> None:
        state.save(self._settings, FORMAT, settings)

    def is_supervised(self) -> bool:
        return state.is_locked(self.supervisor_lock)
