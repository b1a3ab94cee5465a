"""Starts and stops a run's supervisor on the orchestrator."""

from __future__ import annotations

import asyncio
import base64
import hashlib
import secrets
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from .._common import state
from .._common.findings import Finding, FleetError, Json
from .._common.text import last_line, some
from .agent import doubled
from .journal import IDENTITY, Journal, RunFolder, identity_of
from .nodes import Answers, Nodes
from .status import describe, unknown


def start(settings: Json, *, restart: bool, withheld: Json | None, check_mode: bool) -> Json:
    """`withheld` is a finding that forbids a launch. It does not touch a run that is under way or over."""
    folder = RunFolder(settings["name"])
    with _in_control(folder, check_mode):
        journal = folder.journal()
        if journal:
            wanted = identity_of(journal.id, settings)
            differing = [key for key in IDENTITY if journal.identity.get(key) != wanted[key]]
            if journal.status == "running" and not differing:
                return _keep_running(folder, journal, settings, check_mode)
            if not restart:
                return _leave(folder, journal, differing)
        before = journal.status if journal else "absent"
        if withheld:
            return _without_journal(folder.name, before, Finding(**withheld))
        diff = {"before": {folder.name: before}, "after": {folder.name: "running"}}
        if check_mode:
            return {**_without_journal(folder.name, before), "changed": True, "diff": diff}
        return {"diff": diff, **_launch(folder, journal, settings, restart)}


def stop(name: str, *, check_mode: bool) -> Json:
    folder = RunFolder(name)
    if folder.journal() is None:
        return _without_journal(name, "absent", replace(unknown(folder).finding, severity="warning"))
    with _in_control(folder, check_mode):
        running = _journal(folder).status == "running"
        if running and not check_mode:
            _stop(folder)
        diff = {"before": {name: "running"}, "after": {name: "stopped"}} if running else {}
        return {**describe(folder, _journal(folder), "warning"), "changed": running, "diff": diff}


def await_news(name: str, attempts: int, seconds: float) -> Json:
    """The run, once it has ended or begun another attempt, or after `seconds`."""
    folder, deadline = RunFolder(name), time.monotonic() + seconds
    while folder.is_supervised() and len(_journal(folder).attempts) == attempts and time.monotonic() < deadline:
        time.sleep(0.2)
    return describe(folder, _journal(folder), "error")


def _without_journal(name: str, status: str, *findings: Finding) -> Json:
    return {"changed": False, "name": name, "status": status, "attempts": [], "findings": list(findings)}


def _in_control(folder: RunFolder, check_mode: bool) -> AbstractContextManager[None]:
    if check_mode:
        return nullcontext()
    folder.path.mkdir(parents=True, exist_ok=True, mode=0o700)
    return state.locked(folder.control_lock)


def _keep_running(folder: RunFolder, journal: Journal, settings: Json, check_mode: bool) -> Json:
    stored = folder.settings()
    unsupervised = not folder.is_supervised()
    changed = unsupervised or stored.get("max_restarts") != settings["max_restarts"]
    if changed and not check_mode:
        folder.write_settings(settings)
        if unsupervised:
            _spawn(folder, until=folder.is_supervised)
    return {**describe(folder, journal, "warning"), "changed": changed}


def _leave(folder: RunFolder, journal: Journal, differing: list[str]) -> Json:
    result = describe(folder, journal, "error")
    if differing:
        message = f"The run {journal.name} is {journal.status}, and was started with another {some(differing)}."
        fix = "Run it as now declared with restart: true (-e gpufleet_restart=NAME), or rename it and its output."
        result["findings"].append(
            Finding("run_differs", message, fix, "error" if journal.status == "running" else "warning")
        )
    return result


def _launch(folder: RunFolder, journal: Journal | None, settings: Json, restart: bool) -> Json:
    found, problems = asyncio.run(_inspect(settings))
    for host, node in found.items():
        if node["running"] and not (journal and node["running"].startswith(journal.id)):
            problems.append(doubled(folder.name).finding.on(host))
    if problems:
        return {"changed": False, "name": folder.name, "findings": problems}
    if journal and journal.status == "running":
        _stop(folder)
        journal = _journal(folder)
    journal = journal or Journal(folder.name, secrets.token_hex(4), {})
    journal.identity = identity_of(journal.id, settings)
    if not restart and any(node["finished"] for node in found.values()):
        journal.status, journal.reason = "done", "The nodes show that it had finished before."
        folder.write(journal)
        return {**describe(folder, journal, "error"), "diff": {}}
    if done_on := [host for host, node in found.items() if node["done_file"]]:
        # Not recorded: the file may be another run's.
        message = f"{settings['done_file']} exists on {some(done_on)}, so the run {folder.name} was not launched."
        fix = "To train further, remove that file; to train anew, choose another output folder and done_file."
        finding = Finding("run_finished", message, fix, "error" if restart else "warning")
        return {**_without_journal(folder.name, "done", finding), "diff": {}}

    earlier = len(journal.attempts)
    journal.status, journal.reason, journal.first_attempt = "running", None, earlier + 1
    folder.write_settings(settings)
    folder.write(journal)
    _spawn(folder, until=lambda: any(each.logs or each.ended for each in _journal(folder).attempts[earlier:]))
    return {**describe(folder, _journal(folder), "error"), "changed": True}


async def _inspect(settings: Json) -> Answers:
    nodes = Nodes(settings)
    try:
        return await nodes.inspect(settings["hosts"], retry=False)
    finally:
        await nodes.close()


def _stop(folder: RunFolder) -> None:
    folder.stop_request.touch()
    while folder.is_supervised():
        time.sleep(0.1)
    if _journal(folder).status == "running":  # it had no supervisor, and only one can reach the ranks
        _spawn(folder, until=lambda: False)


def _spawn(folder: RunFolder, until: Callable[[], bool]) -> None:
    """Start a supervisor that outlives this task, and wait `until` it has come so far, or to its end."""
    bundle = base64.b64decode(folder.settings()["bundle"])
    program = folder.path / f"supervisor-{hashlib.sha256(bundle).hexdigest()[:16]}.pyz"
    state.write_atomically(program, bundle)
    with open(folder.log, "ab") as log:
        supervisor = subprocess.Popen(
            [sys.executable, "-I", str(program), "supervise", folder.name],
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    while not until() and supervisor.poll() is None:
        time.sleep(0.05)
    if supervisor.returncode is not None and _journal(folder).status == "running":
        message = f"The supervisor of {folder.name} died: {last_line(folder.log.read_text(errors='replace'))}"
        raise FleetError("supervisor_died", message, f"See {folder.log}.")


def _journal(folder: RunFolder) -> Journal:
    journal = folder.journal()
    assert journal
    return journal
