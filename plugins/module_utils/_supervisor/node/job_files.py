"""Follows the job's done_file and heartbeat_file, which may lie on a mount that dies."""

from __future__ import annotations

from typing import NamedTuple

from ..._common.blocking import Background
from ..protocol import Job
from . import survey

_PATIENCE = 0.2  # seconds
_LAST_PATIENCE = 2  # seconds, twice; done_file then decides how the attempt has ended


class Seen(NamedTuple):
    """As in a Report."""

    heartbeat: int | None
    done_file: bool


class JobFiles:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._heartbeat = Background(self._last_beat)
        self._done_file = Background(lambda: survey.has_done_file(job))

    def look(self, job: Job, *, is_last: bool) -> Seen:
        """What was seen before, if the file system does not answer in time."""
        self._job = job  # a playbook may change heartbeat_file while the run trains
        if is_last:
            # A look that is under way may have begun before the file was made.
            self._done_file.wait(_LAST_PATIENCE)
        if self._heartbeat.start():
            self._heartbeat.wait(_PATIENCE)
        if self._done_file.start():
            self._done_file.wait(_LAST_PATIENCE if is_last else _PATIENCE)
        return Seen(self._heartbeat.latest, bool(self._done_file.latest))

    def _last_beat(self) -> int | None:
        return survey.modified(self._job, self._job["heartbeat_file"])
