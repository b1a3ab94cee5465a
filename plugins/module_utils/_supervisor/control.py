"""Starts and stops a run, on the orchestrator. The module _run_control serves these functions."""

from __future__ import annotations

import asyncio
import os
import time
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace

from .._common import state
from .._common.findings import Finding, FleetError
from . import metrics_file, orphans, process
from .journal import Journal
from .request import ControlReply, Diff, Needs, StartRequest
from .run_folder import RunFolder, version_of
from .settings import Settings
from .starting import Starter
from .status import OneRun, describe, unknown
from .systemd import Unit

_POLL = 0.1  # seconds
_REWRITE_PATIENCE = 3  # seconds for a live supervisor to write its lost journal again


def start(settings: Settings, request: StartRequest, *, check_mode: bool) -> ControlReply:
    """Launches the run, or sees to it that the one which is running has a supervisor."""
    folder = RunFolder(settings["name"])
    if "ssh_key_missing" not in settings["ignore_preflight"]:
        os.environ.pop("SSH_AUTH_SOCK", None)  # the supervisor will outlive the user's SSH agent
    with _in_control(folder, check_mode):
        journal = _intact_journal(folder, check_mode)
        return Starter(folder, settings, request, check_mode=check_mode).start(journal)


def stop(name: str, *, check_mode: bool, settings: Settings | None = None) -> ControlReply:
    """Where no supervisor can do the stopping, the reply `needs` settings, for their routes."""
    folder = RunFolder(name)
    if not folder.path.exists():  # taking the lock would create it
        return _stop(folder, settings, check_mode)
    with _in_control(folder, check_mode):
        return _stop(folder, settings, check_mode)


def await_news(name: str, attempts: int, seconds: float) -> OneRun:
    """The run, once it has ended or has more than so many attempts, or after `seconds`.

    A supervisor that has died is replaced, once.
    """
    folder = RunFolder(name)
    deadline = time.monotonic() + seconds
    version_read = None
    was_replaced = False
    while time.monotonic() < deadline:
        version = version_of(folder.journal_file)
        if version is None or version != version_read:
            version_read = version
            if len(folder.existing_journal().attempts) != attempts:
                break
        if not folder.is_supervised():
            with _in_control(folder, check_mode=False):
                if folder.existing_journal().status != "running" or was_replaced:
                    break
                process.spawn_unless_supervised(folder)
                was_replaced = True
        time.sleep(_POLL)
    return describe(folder, folder.existing_journal(), "error")


def _in_control(folder: RunFolder, check_mode: bool) -> AbstractContextManager[None]:
    """Keeps out every other start and stop of this run."""
    if check_mode:
        return nullcontext()
    folder.create()
    return state.locked(folder.control_lock)


def _intact_journal(folder: RunFolder, check_mode: bool) -> Journal | None:
    """None also for one that is damaged. That is set aside, so that the hosts can be asked."""
    deadline = time.monotonic() + _REWRITE_PATIENCE
    journal = _readable_journal(folder)
    while journal is None and folder.is_supervised() and time.monotonic() <= deadline:
        time.sleep(_POLL)
        journal = _readable_journal(folder)
    if journal is None and not check_mode:
        process.dismiss(folder)
        with suppress(FileNotFoundError):
            folder.journal_file.rename(folder.path / "journal.damaged")
    return journal


def _readable_journal(folder: RunFolder) -> Journal | None:
    try:
        return folder.journal()
    except FleetError as error:
        if error.finding.code != "state_unreadable":
            raise
        return None


def _stop(folder: RunFolder, settings: Settings | None, check_mode: bool) -> ControlReply:
    journal = _intact_journal(folder, check_mode)
    hosts_used = []
    if journal:
        is_running = journal.status == "running"
        if is_running and process.can_supervise(folder):
            if not check_mode:
                process.stop_by_supervisor(folder)
            return _stopped(folder, folder.existing_journal(), changed=True, check_mode=check_mode)
        if not is_running and not journal.hosts_with_ranks_left():
            return _stopped(folder, journal, changed=False, check_mode=check_mode)
        hosts_used = journal.hosts_used()
    if settings is None:
        return ControlReply(changed=False, findings=[], needs=Needs(code=False, hosts=hosts_used))
    return _stop_without_supervisor(folder, journal, settings, check_mode)


def _stop_without_supervisor(
    folder: RunFolder, journal: Journal | None, settings: Settings, check_mode: bool
) -> ControlReply:
    silent: list[Finding] = []
    if journal is None:
        journal, silent = asyncio.run(orphans.journal_from_hosts(settings))
    if journal is None:
        warnings = [finding.as_warning() for finding in (unknown(folder).finding, *silent)]
        return ControlReply(changed=False, findings=warnings, status="absent")
    if check_mode:
        return _stopped(folder, journal, changed=True, check_mode=True)

    was_running = journal.status == "running"
    hosts = list(settings["routes"]) if was_running else journal.hosts_with_ranks_left()
    asyncio.run(orphans.stop_on_hosts(settings, journal, hosts))
    folder.create()
    Unit(folder).remove()
    folder.write(journal)
    metrics_file.write_end(folder, journal)
    changed = was_running or journal.unreleased != hosts
    return _stopped(folder, journal, changed=changed, check_mode=False)


def _stopped(
    folder: RunFolder, journal: Journal, *, changed: bool, check_mode: bool
) -> ControlReply:
    """A stop fails while the last attempt's ranks may be going on."""
    described = describe(folder, journal, "warning")
    findings = []
    for finding in described["findings"]:
        may_be_training = finding.code == "run_ranks_left" and finding.host in journal.last_hosts
        if may_be_training and not check_mode:
            findings.append(replace(finding, severity="error"))
        else:
            findings.append(finding)
    diff = Diff()
    if changed:
        diff = Diff(before={folder.name: "running"}, after={folder.name: "stopped"})
    return ControlReply(changed=changed, findings=findings, run=described["run"], diff=diff)
