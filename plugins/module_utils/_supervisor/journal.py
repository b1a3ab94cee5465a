"""A run's folder on the orchestrator. The journal is its whole history; a new supervisor carries on from it."""

from __future__ import annotations

import hashlib
import json
import re
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TypedDict

from .._common import state
from .._common.findings import Finding, FleetError, Json
from .checkpoints.catalog import Catalog, holders_of

FORMAT = 2  # adds to 1, whose journals open with the defaults below
_SETTINGS_FORMAT = 1
EXIT_CODES = {"done": 0, "stopped": 0, "nan": 2, "gave_up": 3}
_WARNINGS_KEPT = 5
_FINDINGS_KEPT = 20
RANKS_LEFT = "Ranks may be left on "  # how format 1 told of a host in `unreleased`

# What makes a run this run. The other settings may change while it trains.
IDENTITY = (
    "hosts",
    "command",
    "nproc_per_node",
    "env",
    "chdir",
    "torchrun",
    "wrapper",
    "done_file",
    "checkpoint_dir",
    "code",
)


class Rank(TypedDict):
    rank: int
    host: str
    step: int | None
    collectives: int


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
    code_digest: str | None = None
    observed: bool = False  # its steps were counted in the ranks, and not read from the log
    resumed_from: int | None = None  # the step at which it was seen to begin
    log_shows_steps: bool | None = None  # whether the log's steps agree with those counted
    loss: float | None = None
    steps_per_second: float | None = None
    snapshot: int | None = None  # the number of the save that its hosts were given
    saved_step: int | None = None  # and that save's step
    uses_trainkit: bool = False
    lost_progress: bool = False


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
    addresses: dict[str, str] = field(
        default_factory=dict
    )  # of its declared hosts, as two inventories may share names
    # What the hosts had at the start, and a stand-in must have too.
    gpus_per_node: int = 0
    inputs: list[str] = field(default_factory=list)
    datasets: dict[str, str] = field(default_factory=dict)
    tolerated_faults: list[str] = field(default_factory=list)
    suspects: dict[str, str] = field(
        default_factory=dict
    )  # hosts to be examined before they train again, and why
    waiting: str | None = None  # what keeps the next attempt from starting
    warnings: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    owner: str = ""  # tells this journal from one that was made anew for the same run
    comparable_from: int = 1  # the first attempt whose steps are those of the same training
    ranks: list[Rank] = field(default_factory=list)  # of the last attempt
    unreleased: list[str] = field(default_factory=list)  # hosts that were out of reach at the end
    checkpoints: Catalog | None = None

    @property
    def counted(self) -> list[Attempt]:
        """The attempts since the run was last started by request."""
        return [each for each in self.attempts if each.number >= self.first_attempt]

    @property
    def next_number(self) -> int:
        """A journal that was made anew lacks the attempts before the one that it adopted."""
        return self.attempts[-1].number + 1 if self.attempts else 1

    def before(self, attempt: Attempt) -> list[Attempt]:
        """The earlier attempts whose steps can be compared with its own."""
        return [
            each for each in self.attempts if self.comparable_from <= each.number < attempt.number
        ]

    @property
    def open_attempt(self) -> Attempt | None:
        return self.attempts[-1] if self.attempts and self.attempts[-1].ended is None else None

    def hosts_used(self) -> list[str]:
        """Those that may have ranks or saves of the run."""
        hosts = [host for attempt in self.counted for host in attempt.hosts]
        for save in self.checkpoints.saves if self.checkpoints else []:
            hosts += holders_of(save)
        return list(dict.fromkeys(hosts))

    def hosts_with_ranks_left(self) -> list[str]:
        """Those that the ended run could not be sure to have cleared."""
        if any(warning.startswith(RANKS_LEFT) for warning in self.warnings):
            return self.hosts_used()
        return self.unreleased

    def attempt_id(self, attempt: Attempt) -> str:
        return f"{self.id}-{attempt.number}"

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings = [*self.warnings, warning][-_WARNINGS_KEPT:]

    def note(self, finding: Finding) -> None:
        """Replaces the last finding of its code and host."""
        others = [
            each for each in self.findings if (each.code, each.host) != (finding.code, finding.host)
        ]
        self.findings = [*others, finding][-_FINDINGS_KEPT:]

    def clear(self, code: str) -> None:
        self.findings = [each for each in self.findings if each.code != code]

    def differences_from(self, settings: Json) -> list[str]:
        """The parts of its identity that these settings would change."""
        unset = identity_of(self.id, {})  # for what an earlier release did not have
        wanted = identity_of(self.id, settings)
        return [key for key in IDENTITY if self.identity.get(key, unset[key]) != wanted[key]]


def identity_of(run_id: str, settings: Json) -> dict[str, str]:
    texts = {key: run_id + json.dumps(settings.get(key), sort_keys=True) for key in IDENTITY}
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
        self.journal_file = self.path / "journal.json"
        # The one file that holds the run's environment. It is private, and is removed when the run ends.
        self._settings = self.path / "settings.json"

    def journal(self) -> Journal | None:
        try:
            stored = state.load(self.journal_file, FORMAT, dict)
            return None if stored is None else _journal_of(stored)
        except FleetError as error:
            if error.finding.code != "state_unreadable":
                raise
            message = error.finding.message
        except (KeyError, TypeError) as error:
            message = f"{self.journal_file} is damaged ({error})."
        fix = "Start the run as it was declared, or stop it: the hosts know enough for both."
        raise FleetError("state_unreadable", message, fix)

    def existing_journal(self) -> Journal:
        journal = self.journal()
        if journal is None:
            fix = "Start the run as it was declared, or stop it: the hosts know enough for both."
            raise FleetError("state_unreadable", f"{self.journal_file} is gone.", fix)
        return journal

    def write(self, journal: Journal) -> None:
        state.save(self.journal_file, FORMAT, asdict(journal))
        if journal.status != "running":
            self._settings.unlink(missing_ok=True)
            self.stop_request.unlink(missing_ok=True)

    def settings(self) -> Json:
        return state.load(self._settings, _SETTINGS_FORMAT, dict) or {}

    def write_settings(self, settings: Json) -> None:
        state.save(self._settings, _SETTINGS_FORMAT, settings)

    def settings_version(self) -> tuple[int, int, int] | None:
        return version_of(self._settings)

    def code_archive(self, digest: str) -> Path:
        return self.path / f"code-{digest}.tar.gz"

    def keep_only_code(self, digest: str | None) -> None:
        for archive in self.path.glob("code-*.tar.gz"):
            if archive != self.code_archive(digest or ""):
                archive.unlink()

    def command(self) -> list[str]:
        """What runs the supervisor."""
        return list(
            (state.load(self.path / "command.json", _SETTINGS_FORMAT, dict) or {}).get(
                "command", []
            )
        )

    def program_of(self, bundle: bytes) -> Path:
        return self.path / f"supervisor-{hashlib.sha256(bundle).hexdigest()[:16]}.pyz"

    def install(self, bundle: bytes) -> None:
        program = self.program_of(bundle)
        state.write_atomically(program, bundle)
        command = [sys.executable, "-I", str(program), "supervise", self.name]
        state.save(self.path / "command.json", _SETTINGS_FORMAT, {"command": command})

    def is_supervised(self) -> bool:
        return state.is_locked(self.supervisor_lock)


def version_of(path: Path) -> tuple[int, int, int] | None:
    """Changes whenever the file does."""
    try:
        stat = path.stat()
    except FileNotFoundError:
        return None
    return stat.st_ino, stat.st_mtime_ns, stat.st_size


def _journal_of(stored: Json) -> Journal:
    journal = Journal(**stored)
    journal.attempts = [Attempt(**each) for each in stored["attempts"]]
    journal.findings = [Finding(**each) for each in stored.get("findings", [])]
    if stored.get("checkpoints"):
        journal.checkpoints = Catalog(**stored["checkpoints"])
    return journal
