"""A run's journal, and the folder on the orchestrator in which it lies.

The journal is the run's whole history. A new supervisor carries on from it.
"""

from __future__ import annotations

import hashlib
import json
import re
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, TypedDict

from .._common import state
from .._common.findings import Finding, FindingDict, FleetError, from_dicts
from .._common.shapes import ShapeError, checked_dataclass
from .checkpoints.catalog import Catalog, holders_of
from .hangs.record import Hang
from .moves.record import Holdup, Move
from .settings import Settings, StoredSettings, with_defaults

FORMAT = 2  # adds to 1, whose journals open with the defaults below
_SETTINGS_FORMAT = 1
_WARNINGS_KEPT = 5
_FINDINGS_KEPT = 20
RANKS_LEFT = "Ranks may be left on "  # how format 1 told of a host in `unreleased`

Status = Literal[
    "running",  # it trains, or is between two attempts; every other status is an end
    "done",  # the script came to its end
    "stopped",  # on request
    "nan",  # the loss is no longer a number, which no restart would mend
    "gave_up",  # it crashed too often, or waited too long for a host
]
# The supervisor's own, for each end.
EXIT_CODES: dict[Status, int] = {"done": 0, "stopped": 0, "nan": 2, "gave_up": 3}

# The settings that make a run this run. The others may change while it trains.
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
    """One training process."""

    rank: int
    host: str
    step: int | None  # None before its first
    collectives: int  # how many it has begun


@dataclass
class Attempt:
    """One launch of torchrun on all hosts. Moments are seconds since 1970, on the orchestrator."""

    number: int  # from 1, and never used twice in a run
    hosts: list[str]  # in the order of their node ranks
    started: float
    ended: float | None = None  # None while it runs
    cause: str | None = None  # of its end; "none" for a success, and None while it runs
    host: str | None = None  # where the cause was seen; None if no host stands out
    evidence: str | None = None  # of the cause, with secrets masked
    logs: dict[str, str] = field(default_factory=dict)  # by host, the path there
    launch: int = 1  # the number of the first attempt since the run was last started by request
    first_step: int | None = None  # None, as is last_step, until a step is seen
    last_step: int | None = None
    steps_wrapped: bool = False  # the counter fell, so it says nothing of how far the run has come
    first_progress: float | None = None  # the moment of its first step or heartbeat, if it had one
    last_progress: float | None = None
    code_digest: str | None = None  # None if no code was shipped
    observed: bool = False  # its steps were counted in the ranks, and not read from the log
    resumed_from: int | None = None  # the step at which it was seen to begin; None if in doubt
    log_shows_steps: bool | None = None  # the log's steps agree with those counted; None: unknown
    loss: float | None = None  # the last one that was logged
    steps_per_second: float | None = None  # over its last minute
    snapshot: int | None = None  # the number of the save that its hosts were given
    saved_step: int | None = None  # and that save's step, if it is known
    uses_trainkit: bool = False
    lost_progress: bool = False  # it began far behind what was saved, and that has been reported
    longest_pause: int = 0  # seconds without a step or a collective, after which it went on
    hang: Hang | None = None
    # What its monitors find now, or found at its end.
    findings: list[FindingDict] = field(default_factory=list)
    # The last save that trainkit made whole on every disk; None if none was seen.
    trainkit_saved_at: float | None = None
    trainkit_saved_step: int | None = None

    @property
    def seconds(self) -> float:
        """How long it lasted; 0 while it runs."""
        if not self.ended:
            return 0
        return self.ended - self.started


@dataclass
class Journal:
    name: str
    id: str  # random, and tells this run from an earlier one of its name
    identity: dict[str, str]  # a hash for each of IDENTITY, as the environment may hold secrets
    status: Status = "running"
    reason: str | None = None  # why it has this status; None if that is running or done
    first_attempt: int = 1  # of those that count against max_restarts
    attempts: list[Attempt] = field(default_factory=list)  # the oldest first
    gpus: int = 0  # that the run uses
    # Of its declared hosts, as two inventories may share names.
    addresses: dict[str, str] = field(default_factory=dict)

    # What the hosts had at the start, and a spare must have too.
    gpus_per_node: int = 0
    inputs: list[str] = field(default_factory=list)  # paths
    datasets: dict[str, str] = field(default_factory=dict)  # by folder, the digest
    tolerated_faults: list[str] = field(default_factory=list)  # codes of health findings

    # The hosts to be examined before they train again, each with the cause.
    suspects: dict[str, str] = field(default_factory=dict)
    waiting: str | None = None  # what keeps the next attempt from starting
    warnings: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    owner: str = ""  # tells this journal from one that was made anew for the same run
    comparable_from: int = 1  # the first attempt whose steps are those of the same training
    ranks: list[Rank] = field(default_factory=list)  # of the last attempt
    unreleased: list[str] = field(default_factory=list)  # hosts that were out of reach at the end
    checkpoints: Catalog | None = None  # None without checkpoint_dir

    # The hosts and spares that take no launch, each with what completes "node3 is …".
    closed: dict[str, str] = field(default_factory=dict)
    # The hosts that no other run may take as a spare, each with its identity.
    claimed: dict[str, str] = field(default_factory=dict)
    move: Move | None = None  # from its beginning until the run trains again
    holdup: Holdup | None = None
    needs_own_disks: bool = False  # trainkit has said that no other host could fill a spare
    # Those on the hosts' own disks in which trainkit saves, as the last move found them.
    trainkit_folders: list[str] = field(default_factory=list)

    @property
    def counted(self) -> list[Attempt]:
        """The attempts since the run was last started by request."""
        return [each for each in self.attempts if each.number >= self.first_attempt]

    @property
    def failures(self) -> list[Attempt]:
        """Those of the counted attempts that have ended, and not for a planned move."""
        return [each for each in self.counted if each.cause not in (None, "moved")]

    @property
    def restarts(self) -> int:
        """Since the run was last started by request. A planned move is none."""
        return sum(each.cause != "moved" for each in self.counted[:-1])

    @property
    def comparable(self) -> list[Attempt]:
        """The attempts whose steps can be compared with each other's."""
        return [each for each in self.attempts if each.number >= self.comparable_from]

    def before(self, attempt: Attempt) -> list[Attempt]:
        """The earlier attempts whose steps can be compared with its own."""
        return [each for each in self.comparable if each.number < attempt.number]

    @property
    def next_number(self) -> int:
        """A journal that was made anew lacks the attempts before the one that it adopted."""
        if not self.attempts:
            return 1
        return self.attempts[-1].number + 1

    @property
    def open_attempt(self) -> Attempt | None:
        if self.attempts and self.attempts[-1].ended is None:
            return self.attempts[-1]
        return None

    @property
    def last_hosts(self) -> list[str]:
        """Those of the last attempt; none before the first."""
        if not self.attempts:
            return []
        return self.attempts[-1].hosts

    def hosts_now(self, settings: Settings | None) -> list[str]:
        """Those that have the node ranks, or that keep them for the next attempt."""
        if self.counted or settings is None:
            return self.last_hosts
        return settings["hosts"]

    def move_ending(self, attempt: Attempt) -> Move | None:
        """The move for which the attempt is ended, if it is."""
        if self.move and self.move["attempt"] == attempt.number:
            return self.move
        return None

    def hosts_used(self) -> list[str]:
        """Those that may have ranks or saves of the run."""
        hosts = hosts_of(self.counted)
        if self.checkpoints:
            for save in self.checkpoints.saves:
                hosts += holders_of(save)
        return list(dict.fromkeys(hosts))

    def hosts_with_ranks_left(self) -> list[str]:
        """Those that the ended run could not be sure to have cleared."""
        if any(warning.startswith(RANKS_LEFT) for warning in self.warnings):
            return self.hosts_used()
        return self.unreleased

    def attempt_id(self, attempt: Attempt) -> str:
        """What the hosts call the attempt."""
        return f"{self.id}-{attempt.number}"

    def end(self, status: Status, reason: str | None) -> None:
        self.status = status
        self.reason = reason
        self.waiting = None

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings = [*self.warnings, warning][-_WARNINGS_KEPT:]

    def note(self, finding: Finding) -> None:
        """Replaces the last finding of its code and host."""
        others = []
        for earlier in self.findings:
            if earlier.code != finding.code or earlier.host != finding.host:
                others.append(earlier)
        self.findings = [*others, finding][-_FINDINGS_KEPT:]

    def clear(self, code: str) -> None:
        self.findings = [each for each in self.findings if each.code != code]

    def differences_from(self, settings: Settings) -> list[str]:
        """The parts of its identity that these settings would change."""
        unset = identity_of(self.id, {})  # for what an earlier release did not have
        current = {**unset, **self.identity}
        wanted = identity_of(self.id, settings)
        return [name for name in IDENTITY if current[name] != wanted[name]]


def hosts_of(attempts: list[Attempt]) -> list[str]:
    """Each once, in the order in which they first took part."""
    hosts = []
    for attempt in attempts:
        hosts += attempt.hosts
    return list(dict.fromkeys(hosts))


def identity_of(run_id: str, settings: Mapping[str, object]) -> dict[str, str]:
    """A setting that is missing counts as None."""
    identity = {}
    for name in IDENTITY:
        salted = run_id + json.dumps(settings.get(name), sort_keys=True)
        identity[name] = _digest(salted.encode())
    return identity


class _JournalCore(TypedDict):
    attempts: list[object]  # without these, a supervisor would launch the run a second time


class _StoredJournal(_JournalCore, total=False):
    """What is asked of journal.json beyond the fields of Journal."""

    findings: list[FindingDict]  # may have a code that this release does not know


class _StoredCommand(TypedDict):
    command: list[str]


class RunFolder:
    def __init__(self, name: str) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", name):
            fix = "Use up to 63 letters, digits, '.', '_' and '-'."
            raise FleetError("bad_option", f"{name!r} cannot be the name of a run.", fix)
        self.name = name
        self.path = state.state_home() / "runs" / name
        self.log = self.path / "supervisor.log"
        self.supervisor_lock = self.path / "supervisor.lock"  # held while a supervisor lives
        self.control_lock = self.path / "control.lock"  # held during a start or a stop
        self.stop_request = self.path / "stop"
        self.journal_file = self.path / "journal.json"
        self._command_file = self.path / "command.json"
        # The one file that holds the run's environment. It is private, and goes when the run ends.
        self._settings_file = self.path / "settings.json"

    def create(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True, mode=0o700)

    def journal(self) -> Journal | None:
        """None if there is none. Raises FleetError, with state_unreadable if it is damaged."""
        try:
            stored = state.load(self.journal_file, FORMAT, _StoredJournal)
            if stored is None:
                return None
            findings = stored.pop("findings", [])
            journal = checked_dataclass(stored, Journal)
        except ShapeError as error:
            raise _journal_lost(f"{self.journal_file} is damaged ({error}).") from error
        except FleetError as error:
            if error.finding.code != "state_unreadable":
                raise
            raise _journal_lost(error.finding.message) from error
        journal.findings = from_dicts(findings)
        return journal

    def existing_journal(self) -> Journal:
        journal = self.journal()
        if journal is None:
            raise _journal_lost(f"{self.journal_file} is gone.")
        return journal

    def write(self, journal: Journal) -> None:
        """With the journal of a run that has ended, the run's settings are forgotten."""
        state.save(self.journal_file, FORMAT, asdict(journal))
        if journal.status != "running":
            self._settings_file.unlink(missing_ok=True)
            self.stop_request.unlink(missing_ok=True)

    def settings(self) -> Settings:
        """Raises FleetError if they are gone or damaged."""
        stored = state.load(self._settings_file, _SETTINGS_FORMAT, StoredSettings)
        if stored is None:
            fix = "Start the run as it was declared, which writes them again."
            raise FleetError("state_unreadable", f"{self._settings_file} is gone.", fix)
        return with_defaults(stored)

    def write_settings(self, settings: Settings) -> None:
        state.save(self._settings_file, _SETTINGS_FORMAT, settings)

    def settings_version(self) -> FileVersion | None:
        return version_of(self._settings_file)

    def code_archive(self, digest: str) -> Path:
        return self.path / f"code-{digest}.tar.gz"

    def keep_only_code(self, digest: str | None) -> None:
        for archive in self.path.glob("code-*.tar.gz"):
            if archive != self.code_archive(digest or ""):
                archive.unlink()

    def command(self) -> list[str]:
        """What runs the supervisor; empty if none is installed, or the record of it is damaged."""
        try:
            stored = state.load(self._command_file, _SETTINGS_FORMAT, _StoredCommand)
        except FleetError as error:
            if error.finding.code != "state_unreadable":
                raise
            return []  # the next start installs it again
        if stored is None:
            return []
        return stored["command"]

    def program_of(self, bundle: bytes) -> Path:
        return self.path / f"supervisor-{_digest(bundle)}.pyz"

    def install(self, bundle: bytes) -> None:
        """Makes this bundle the one that `command` runs."""
        program = self.program_of(bundle)
        state.write_atomically(program, bundle)
        command = [sys.executable, "-I", str(program), "supervise", self.name]
        state.save(self._command_file, _SETTINGS_FORMAT, _StoredCommand(command=command))

    def is_supervised(self) -> bool:
        return state.is_locked(self.supervisor_lock)


def locked_across_runs() -> AbstractContextManager[None]:
    """Guards what the runs share: their claims on spares, and the list of hosts that are out."""
    runs = state.state_home() / "runs"
    runs.mkdir(parents=True, exist_ok=True)
    return state.locked(runs / ".lock")


def running_journals() -> tuple[list[Journal], list[Finding]]:
    """By name, those of the runs that have not ended; and a warning for each that is unreadable."""
    journals = []
    unreadable = []
    for path in sorted((state.state_home() / "runs").glob("*/journal.json")):
        try:
            journal = RunFolder(path.parent.name).journal()
        except FleetError as error:
            unreadable.append(error.finding.as_warning())
            continue
        if journal and journal.status == "running":
            journals.append(journal)
    return journals, unreadable


class FileVersion(NamedTuple):
    """Changes whenever the file does."""

    inode: int
    modified_ns: int
    size: int


def version_of(path: Path) -> FileVersion | None:
    """None if there is no such file."""
    try:
        stat = path.stat()
    except FileNotFoundError:
        return None
    return FileVersion(stat.st_ino, stat.st_mtime_ns, stat.st_size)


def _journal_lost(message: str) -> FleetError:
    fix = "Start the run as it was declared, or stop it: the hosts know enough for both."
    return FleetError("state_unreadable", message, fix)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
