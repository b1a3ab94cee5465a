"""Keeps a run's file in metrics_dir current, for node_exporter's textfile collector."""

from __future__ import annotations

import logging
import math
import time
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from .._common import prometheus, state
from .._common.blocking import Background
from .._common.findings import Finding, FleetError, as_dicts
from .journal import Journal
from .run_folder import RunFolder
from .run_metrics import add_run
from .settings import Settings
from .status import RunStatus, describe

_FORMAT = 1
_WRITE_EVERY = 5  # seconds, as is the next
_LAST_PATIENCE = 2
_OPEN_TO_ALL = 0o755

log = logging.getLogger("supervisor")


class _Place(TypedDict):
    """metrics.json in the run's folder. It outlasts the settings, so the file can be removed."""

    metrics_dir: str


class MetricsFile:
    """No method raises. The folder may be a dead mount, so only a thread touches it."""

    def __init__(self, folder: RunFolder, journal: Journal, settings: Settings) -> None:
        self._folder = folder
        self._journal = journal
        self._settings = settings
        self._text = ""
        self._writer = Background(self._write)
        self._started_at = -math.inf

    def refresh(self) -> None:
        """Never waits, and is cheap enough to be called several times a second."""
        if time.monotonic() - self._started_at >= _WRITE_EVERY:
            self._started_at = time.monotonic()
            self._start(self._journal)

    def finish(self, ended: Journal) -> None:
        """`ended` stands in for the run's journal, which does not yet show the run's end."""
        self._writer.wait(_LAST_PATIENCE)
        if self._start(ended):
            self._writer.wait(_LAST_PATIENCE)
            self._tell(self._writer.latest)

    def _start(self, journal: Journal) -> bool:
        """Tells how the last write went. Returns whether the next has begun."""
        try:
            if self._settings["metrics_dir"]:
                self._text = _text_of(self._folder, journal)
            elif not _place_file(self._folder).exists():
                self._tell(None)
                return False
            problem = self._writer.latest
            has_begun = self._writer.start()
        except Exception as error:
            self._tell(repr(error))
            return False
        self._tell(problem if has_begun else "the last write has not returned")
        return has_begun

    def _write(self) -> str | None:
        """Returns what went wrong."""
        try:
            _keep_in(self._settings["metrics_dir"], self._folder, self._text)
        except OSError as error:
            return error.strerror  # without the temporary file's name, which differs each time
        except Exception as error:
            return repr(error)
        return None

    def _tell(self, problem: str | None) -> None:
        if problem is None:
            self._journal.clear("metrics_unwritten")
            return
        place = self._settings["metrics_dir"]
        message = f"The metrics of {self._folder.name} cannot be written to {place}: {problem}."
        fix = "Make metrics_dir a folder on the orchestrator to which this user may write."
        finding = Finding("metrics_unwritten", message, fix, "warning")
        if finding not in self._journal.findings:
            log.warning("%s", finding)
            self._journal.note(finding)


def path_of(folder: RunFolder) -> Path | None:
    """Where the run's file was last written; None if it has none."""
    try:
        place = state.load(_place_file(folder), _FORMAT, _Place)
    except FleetError:
        return None  # the next write records it again
    if place is None:
        return None
    return _path_in(place["metrics_dir"], folder)


def remove(folder: RunFolder) -> None:
    """Removes the run's file, if it has one. Raises OSError."""
    path = path_of(folder)
    if path:
        path.unlink(missing_ok=True)
    _place_file(folder).unlink(missing_ok=True)


def write_end(folder: RunFolder, journal: Journal) -> None:
    """For a run that was ended without a supervisor, whose file would say "running" for ever."""
    path = path_of(folder)
    if path:
        text = _text_of(folder, journal)
        writer = Background(lambda: _write_if_possible(path, text))
        writer.start()
        writer.wait(_LAST_PATIENCE)


def _write_if_possible(path: Path, text: str) -> None:
    with suppress(OSError):
        prometheus.write(path, text)


def _text_of(folder: RunFolder, journal: Journal) -> str:
    found = describe(folder, journal, "warning")
    run: RunStatus = {**found["run"], "changed": False, "findings": as_dicts(found["findings"])}
    samples = prometheus.Samples()
    add_run(samples, run, "supervisor", time.time())
    return samples.text()


def _keep_in(metrics_dir: str | None, folder: RunFolder, text: str) -> None:
    """A file in an earlier metrics_dir goes, as it would never change again."""
    if not metrics_dir:
        remove(folder)
        return
    path = _path_in(metrics_dir, folder)
    if path_of(folder) != path:
        with suppress(OSError):  # a bad folder must not keep the file out of a good one
            remove(folder)
        state.save(_place_file(folder), _FORMAT, _Place(metrics_dir=metrics_dir))
    _create(path.parent)
    prometheus.write(path, text)


def _create(directory: Path) -> None:
    """node_exporter must be able to enter what we make, whatever the umask."""
    if not directory.exists():
        _create(directory.parent)
        directory.mkdir(exist_ok=True)
        directory.chmod(_OPEN_TO_ALL)


def _path_in(metrics_dir: str, folder: RunFolder) -> Path:
    return Path(metrics_dir) / f"gpufleet-run-{folder.name}.prom"


def _place_file(folder: RunFolder) -> Path:
    return folder.path / "metrics.json"
