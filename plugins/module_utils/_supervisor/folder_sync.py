"""Keeps a supervisor's memory and its run's folder in step: the journal out, the settings in."""

from __future__ import annotations

import time

from .._common.findings import FleetError
from .journal import Journal
from .run_folder import FileVersion, RunFolder, version_of

_WRITE_EVERY = 1  # seconds


class FolderSync:
    """`settings` is updated in place, so all who were given it see a playbook's changes."""

    def __init__(self, folder: RunFolder, journal: Journal) -> None:
        self._folder = folder
        self._journal = journal
        self._settings_version = folder.settings_version()
        self.settings = folder.settings()
        self._written_at = 0.0
        self._written_content: str | None = None
        self._written_version: FileVersion | None = None

    def refresh(self) -> None:
        """Cheap enough to be called several times a second."""
        version = self._folder.settings_version()
        if version != self._settings_version:
            self._settings_version = version
            self._read_settings()
        if time.monotonic() - self._written_at > _WRITE_EVERY:
            self.write_journal()

    def write_journal(self) -> bool:
        """Returns whether it is on disk. A file that was lost or changed is written again.

        It does not raise, as a full disk is no reason to leave the run unwatched.
        """
        self._written_at = time.monotonic()
        content = repr(self._journal)
        is_file_untouched = version_of(self._folder.journal_file) == self._written_version
        if content == self._written_content and is_file_untouched:
            return True
        try:
            self._folder.write(self._journal)
        except OSError:
            return False
        self._written_content = content
        self._written_version = version_of(self._folder.journal_file)
        return True

    def _read_settings(self) -> None:
        try:
            newer = self._folder.settings()
        except FleetError:
            return  # lost or damaged; the next playbook writes them again
        current = self.settings
        # The run may be using a spare that is no longer declared.
        newer["routes"] = {**current["routes"], **newer["routes"]}
        newer["health"] = {**current["health"], **newer["health"]}
        newer["identities"] = {**current["identities"], **newer["identities"]}
        newer["holds"] = {**current["holds"], **newer["holds"]}
        newer["bundle"] = current["bundle"]  # a supervisor speaks only to agents of its own release
        current.update(newer)
