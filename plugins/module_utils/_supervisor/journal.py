"""A run's folder on the orchestrator. The journal is its whole history; a new supervisor carries on from it."""

from __future__ import annotations

import hashlib
import json
import re
import sys
from dataclasses import asdict, dataclass, field

from .._common import state
from .._common.findings import FleetError, Json

FORMAT = 1
EXIT_CODES = {"done": 0, "stopped": 0, "nan": 2, "gave_up": 3}
_WARNINGS_KEPT = 5

# What makes a run this run. The other settings may change while it trains.
IDENTITY = ("hosts", "command", "nproc_per_node", "env", "chdir", "torchrun", "wrapper", "done_file")


@dataclass
class Attempt:
    number: int
    hosts: list[str]
    started: float
    ended: float | None = None
    cause: str | None = None
    host: str | None = None  # where the cause was seen
    evidence: str | None = None
    logs: dict[str, str] = field(default_factory=dict)
    launch: int = 1  # the number of the first attempt since the run was last started by request
    first_step: int | None = None
    last_step: int | None = None
    steps_wrapped: bool = False  # the counter fell, so it says nothing of how far the run has come
    first_progress: float | None = None
    last_progress: float | None = None


@dataclass
class Journal:
    name: str
    id: str
    identity: dict[str, str]  # hashes, as the environment may hold secrets
    status: str = "running"
    reason: str | None = None  # why it has this status
    first_attempt: int = 1  # of those that count against max_restarts
    attempts: list[Attempt] = field(default_factory=list)
    gpus: int = 0  # that the run uses
    addresses: dict[str, str] = field(default_factory=dict)  # of its declared hosts, as two inventories may share names
    # What the hosts had at the start, and a stand-in must have too.
    gpus_per_node: int = 0
    inputs: list[str] = field(default_factory=list)
    datasets: dict[str, str] = field(default_factory=dict)
    tolerated_faults: list[str] = field(default_factory=list)
    suspects: dict[str, str] = field(default_factory=dict)  # hosts to be examined before they train again, and why
    waiting: str | None = None  # what keeps the next attempt from starting
    warnings: list[str] = field(default_factory=list)

    @property
    def counted(self) -> list[Attempt]:
        """The attempts since the run was last started by request."""
        return self.attempts[self.first_attempt - 1 :]

    @property
    def open_attempt(self) -> Attempt | None:
        return self.attempts[-1] if self.attempts and self.attempts[-1].ended is None else None

    def attempt_id(self, attempt: Attempt) -> str:
        return f"{self.id}-{attempt.number}"

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings = [*self.warnings, warning][-_WARNINGS_KEPT:]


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

    def settings_version(self) -> tuple[int, int]:
        stat = self._settings.stat()
        return stat.st_ino, stat.st_mtime_ns

    def command(self) -> list[str]:
        """What runs the supervisor."""
        return list((state.load(self.path / "command.json", FORMAT) or {}).get("command", []))

    def install(self, bundle: bytes) -> None:
        program = self.path / f"supervisor-{hashlib.sha256(bundle).hexdigest()[:16]}.pyz"
        state.write_atomically(program, bundle)
        command = [sys.executable, "-I", str(program), "supervise", self.name]
        state.save(self.path / "command.json", FORMAT, {"command": command})

    def is_supervised(self) -> bool:
        return state.is_locked(self.supervisor_lock)
