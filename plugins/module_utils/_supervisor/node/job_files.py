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
        self._heartbeat = Background(lambda: survey.modified(job, job["heartbeat_file"]))
        self._done_file = Background(lambda: survey.has_done_file(job))

    def look(self, *, is_last: bool) -> Seen:
        """What was seen before, if the file system does not answer in time."""
        if is_last:
            self._done_file.wait(
                _LAST_PATIENCE
            )  # that look may have begun before the file was made
        if self._heartbeat.start():
            self._heartbeat.wait(_PATIENCE)
        if self._done_file.start():
            self._done_file.wait(_LAST_PATIENCE if is_last else _PATIENCE)
        return Seen(self._heartbeat.latest, bool(self._done_file.latest))
