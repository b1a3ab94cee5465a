"""The folder on the orchestrator that holds a run's journal, settings and program."""

from __future__ import annotations

import re
import sys
from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple, TypedDict

from .._common import state
from .._common.findings import Finding, FindingDict, FleetError, from_dicts
from .._common.shapes import ShapeError, checked_dataclass
from .journal import FORMAT, Journal, short_digest
from .settings import Settings, StoredSettings, with_defaults

_SETTINGS_FORMAT = 1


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
        return self.path / f"supervisor-{short_digest(bundle)}.pyz"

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
